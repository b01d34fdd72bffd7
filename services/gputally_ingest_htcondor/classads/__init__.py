"""Reads and evaluates ClassAds."""
