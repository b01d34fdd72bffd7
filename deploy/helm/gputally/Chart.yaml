apiVersion: v2
name: gputally
description: Which GPUs can be had now, why the others cannot, and how they were used
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
