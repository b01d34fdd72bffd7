"""Matches a job with a pool's slots as the negotiator and the startds would, and says what stops it."""
