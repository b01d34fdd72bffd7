"""The figures of a report. `gputally_query.reporting` writes them out."""
