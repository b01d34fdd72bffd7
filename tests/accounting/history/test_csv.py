"""Every CSV outlet keeps a name from being run by a spreadsheet or obeyed by a terminal."""

import csv
import io

import pytest

from gputally_accounting.history.export import Selection, export
from gputally_core.csv_text import csv_text
from gputally_runtime.settings import Settings
from tests.accounting.history.sites import job, node, recording

WRITTEN = {
    "ann": "ann",
    "a-b;c": "a-b;c",
    "=1+1": "'=1+1",
    " \uff20sum": "' \uff20sum",
    "a;=1+1": "a;'=1+1",
    'b;"@x;-1': "b;'\"@x;'-1",
    "\x1b[2J\x07\x00": r"\x1b[2J\x07\x00",
    "é\x9b\u202e": r"é\x9b\u202e",
}


@pytest.fixture(params=["answer", "export"])
def text(request, tmp_path):
    if request.param == "answer":
        return csv_text([["kind", "user", "hours"], *(["whole", name, 1.5] for name in WRITTEN)])
    with recording(tmp_path / "data", "prod") as past:
        past.see(0, node("a", *map(job, WRITTEN)))
        past.vouch(0, 1)
    export(Settings(data_dir=tmp_path / "data"), tmp_path, "csv", Selection(0, 2**60))
    return (tmp_path / "holder_intervals.csv").read_text()


def test_names_stay_text_whichever_separator_is_used(text):
    assert {row["user"] for row in csv.DictReader(io.StringIO(text))} == set(WRITTEN.values())
    assert '"a;\'=1+1"' in text
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=";") for cell in row]
    assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]
