"""What the commands print or send."""
