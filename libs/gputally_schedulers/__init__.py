"""What a scheduler's package provides, the one table of schedulers, and the answers about jobs that span them."""
