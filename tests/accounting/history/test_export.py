"""A script that reads each month's export finds the same files and columns every time."""

import duckdb
import pytest

from gputally_accounting.history.export import Selection, export
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import job, node, recording

EVERYTHING = Selection(0, 2**60)


def columns(files):
    with duckdb.connect() as connection:
        return {file.name: connection.sql(f"FROM '{file}'").columns for file in files}


@pytest.mark.parametrize("file_format", ["parquet", "csv"])
def test_a_period_or_a_database_without_records_still_gives_every_table(tmp_path, file_format):
    with recording(tmp_path / "data", "prod") as past:
        past.see(0, node("a", job("ann")))
        past.vouch(0, 1)
    with recording(tmp_path / "new", "prod"):
        pass
    used, new = Settings(data_dir=tmp_path / "data"), Settings(data_dir=tmp_path / "new")
    full = export(used, tmp_path / "full", file_format, EVERYTHING)
    assert len(full) == 10

    before = export(used, tmp_path / "before", file_format, Selection(0, 1))
    nothing = export(new, tmp_path / "nothing", file_format, EVERYTHING)
    for empty in (before, nothing):
        assert columns(empty) == columns(full)
        assert not any(empty.values())
