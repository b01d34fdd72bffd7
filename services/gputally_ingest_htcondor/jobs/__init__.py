"""From job ads to waiting jobs."""
