"""The audit against a real control plane and a real pool, for faults of the schedulers and of containers."""
