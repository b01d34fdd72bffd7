"""Starts the services: one by one for `serve`, and all together for `run`."""
