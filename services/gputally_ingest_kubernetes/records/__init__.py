"""Reduces each object to a small record."""
