"""The checks of `gputally doctor`, except those of sources, which each scheduler has."""
