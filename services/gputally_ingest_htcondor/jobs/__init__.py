"""The jobs in a schedd's queue: their names, and what the waiting ones need."""
