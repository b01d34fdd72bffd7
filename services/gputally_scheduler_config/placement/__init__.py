"""Job descriptions that land on the right GPUs."""
