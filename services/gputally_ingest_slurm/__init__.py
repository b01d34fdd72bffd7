"""Reads Slurm clusters: through scontrol and squeue, through slurmrestd, or from their saved output."""
