"""The two ways to ask a running cluster."""
