"""What every ingest shares: reading dumps, and publishing inventory events."""
