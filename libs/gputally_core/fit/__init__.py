"""Whether and where a job can start now."""
