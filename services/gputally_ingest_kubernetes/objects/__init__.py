"""The fields of Kubernetes objects, and the scheduler's rules for taints and requests."""
