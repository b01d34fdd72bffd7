"""Follows findings on NATS, and tells people about them through Apprise."""
