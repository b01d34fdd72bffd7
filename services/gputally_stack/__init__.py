"""Runs NATS and all the services as processes on one machine, for `gputally run`."""
