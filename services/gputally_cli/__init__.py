"""The gputally command: the one place that wires the services together."""
