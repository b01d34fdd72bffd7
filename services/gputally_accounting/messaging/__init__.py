"""Reads inventory events from JetStream."""
