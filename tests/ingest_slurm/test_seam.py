"""A scheduler is one package."""

from tests.harness.tools import ROOT

OWN = {"gputally_ingest_slurm", "gputally_demo"}


def test_few_other_files_mention_slurm():
    files = [path for folder in ("libs", "services") for path in (ROOT / folder).rglob("*.py")]
    naming = [path.name for path in files if OWN.isdisjoint(path.parts) and "slurm" in path.read_text("utf-8").lower()]
    assert "table.py" in naming and len(naming) <= 8, "mend the seam: see docs/add-a-scheduler.md"
