"""Puts a cluster's records together as facts about each node."""
