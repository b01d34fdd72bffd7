"""Sends reports by e-mail."""
