"""Reads a user's job file into the pods that it would make."""
