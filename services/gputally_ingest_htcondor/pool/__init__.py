"""Talks to a live pool's collectors and schedds."""
