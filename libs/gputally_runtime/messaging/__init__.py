"""The connection to NATS, and what the services may send over it."""
