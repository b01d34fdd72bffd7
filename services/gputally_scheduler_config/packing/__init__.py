"""Generates, previews and verifies bin packing for Kubernetes."""
