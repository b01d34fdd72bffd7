"""From slot ads to facts about each machine."""
