"""Reads from Prometheus how much jobs use their GPUs, and which cards are broken. It works for any scheduler."""
