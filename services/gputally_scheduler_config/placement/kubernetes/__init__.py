"""Pods, Jobs and Snakemake profiles, and the dry run that checks them."""
