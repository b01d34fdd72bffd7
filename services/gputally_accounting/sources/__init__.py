"""The current state of one source, built from its events."""
