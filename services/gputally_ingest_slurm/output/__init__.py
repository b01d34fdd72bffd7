"""What Slurm prints, as JSON or text, turned into one set of records."""
