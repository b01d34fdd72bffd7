"""`python -m tests.accounting.history.released_schemas` saves a small database of the current schema version.

Run it once for each release that adds a migration. A file that has been released is never written again.
"""

import lzma
import tempfile
from pathlib import Path
from zoneinfo import ZoneInfo

from gputally_accounting.history.backups import back_up
from gputally_accounting.history.importing import import_samples
from gputally_accounting.store.schema import MIGRATIONS
from gputally_runtime.settings import Settings
from tests.accounting.history.sampled_files import Machine, poll_of, write
from tests.accounting.history.sites import at, node, record_prod, recording

FOLDER = Path(__file__).parent / "databases"


def saved(version):
    return FOLDER / f"schema-{version}.duckdb.xz"


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        record_prod(folder)
        rows = [row for n in range(8) for row in poll_of(Machine("old"), at(n / 4), ["ann", "~bob"])]
        import_samples(Settings(data_dir=folder), "pool", [write(folder / "a.parquet", rows)], zone=ZoneInfo("UTC"))
        with recording(folder, "open") as past:
            past.see(70, node("running"))
            past.vouch(70, 71)
        back_up(folder, Settings(), folder / "copy")
        FOLDER.mkdir(exist_ok=True)
        saved(len(MIGRATIONS)).write_bytes(lzma.compress((folder / "copy").read_bytes()))


if __name__ == "__main__":
    main()
