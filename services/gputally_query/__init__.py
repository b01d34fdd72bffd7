"""Serves availability, history, metrics and the dashboard over HTTP."""
