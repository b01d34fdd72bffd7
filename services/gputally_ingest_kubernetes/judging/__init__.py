"""Whether a job would start: the stages that Kubernetes applies to it, in their order."""
