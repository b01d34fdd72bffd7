"""Loads the sampled history that HTCondor sites already hold: one row for each slot, GPU and poll."""

from gputally_accounting.history.importing.steps import Imported, import_samples

__all__ = ["Imported", "import_samples"]
