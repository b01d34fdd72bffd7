"""Which jobs wait and why, and whether a batch script would start now."""
