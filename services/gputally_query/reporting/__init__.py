"""Writes a report as text or as a web page, for the API and for `gputally report`."""
