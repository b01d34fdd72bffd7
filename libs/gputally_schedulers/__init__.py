"""What a scheduler's package provides, and the one table of schedulers."""
