"""Turns a Kubernetes cluster into facts about its GPU nodes."""
