"""The checks of `gputally doctor`, but for those of sources, which each ingest brings."""
