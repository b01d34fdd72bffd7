"""Generates bin-packing configuration and job descriptions from the observed inventory."""
