"""Talks to an API server: credentials, lists and watches."""
