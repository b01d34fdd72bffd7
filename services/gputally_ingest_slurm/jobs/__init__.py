"""Whether a batch script would start now, and why a job waits."""
