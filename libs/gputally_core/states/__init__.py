"""From one node's facts to its counts and findings."""
