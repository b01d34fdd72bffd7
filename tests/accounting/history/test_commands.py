"""The commands, as an administrator runs them, beside one stack that has no live source."""

import csv
import io
import json
import shutil
from email import message_from_bytes, policy
from html.parser import HTMLParser

import duckdb
import pytest
from aiosmtpd.controller import Controller

from tests.accounting.history.asking import hours
from tests.accounting.history.sampled_files import Machine, poll_of, write
from tests.accounting.history.sites import HOSTILE_IN_CSV, at
from tests.harness import Stack, free_port, gputally

DAY = ("--start", "2026-03-07", "--end", "2026-03-08")


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """Two hours from midnight in Chicago."""
    rows = [row for n in range(8) for row in poll_of(Machine("old"), at(n / 4), ["cy", "~bob", None])]
    return write(tmp_path_factory.mktemp("samples") / "gpu_state_2026-03.parquet", rows)


@pytest.fixture(scope="module")
def stack(recorded_prod, samples, tmp_path_factory):
    data = shutil.copytree(recorded_prod, tmp_path_factory.mktemp("stack") / "data")
    done = gputally("import", "--data-dir", data, "--source", "pool", "--timezone", "America/Chicago", samples)
    assert "3 GPUs on 1 machine\n  from 2026-03-07 06:00 to 2026-03-07 08:00 UTC" in done.stdout, done.stderr
    (config := data.parent / "gputally.yaml").write_text(
        "prices: {rates: [{source: prod, model: A100, per_hour: 2.50, from: 2026-03-01}]}"
    )
    with Stack("--config", config, data_dir=data) as stack:
        yield stack


def report(stack, *arguments, **options):
    done = gputally("report", "--url", stack.url, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_imported_history_is_served_and_reported_as_json(stack):
    answer = json.loads(report(stack, "--source", "pool", "--by", "state,day", "--format", "json"))
    assert (answer["start"], answer["end"]) == ("2026-03-07T06:00:00Z", "2026-03-07T08:00:00Z")
    assert answer["rows"] == stack.get("/v1/usage", source="pool", by="state,day")["rows"]
    assert answer["rows"] == [
        {"kind": "whole", "state": state, "day": "2026-03-07", "gpu_hours": 2, "cost": None, "unpriced_hours": 2}
        for state in ("free", "allocated", "backfill")
    ]
    assert answer["sections"]["inactive_gpus"]["entries"][0]["detail"] == "GPU-00000002"


def test_names_stay_text_in_csv_and_on_a_terminal(stack):
    rows = list(csv.DictReader(io.StringIO(report(stack, *DAY, "--by", "user", "--format", "csv"))))
    assert rows[0] == {
        "kind": "whole",
        "user": HOSTILE_IN_CSV,
        "gpu_hours": "48.0",
        "cost": "120.0",
        "unpriced_hours": "0.0",
    }
    text = report(stack, *DAY)
    assert "42.8% of whole GPUs were in use: 208 of 486 known GPU-hours" in text
    assert "--\\x1b[31m" in text


def test_a_project_gets_its_statement_and_a_focus_file(stack):
    assert "The GPUs that jobs held cost 360.00 USD" in report(stack, *DAY, "--project", "vision")
    done = gputally("report", "--url", stack.url, *DAY, "--user", "ann", "--format", "focus")
    assert [(row["x_User"], row["BilledCost"]) for row in csv.DictReader(io.StringIO(done.stdout))] == [
        ("ann", "360.0")
    ]
    assert "leaves out 48 hours of GPU partitions" in done.stderr


def test_a_report_is_mailed_as_text_and_as_a_page_that_needs_nothing_else(stack):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    inbox, port = Inbox(), free_port()
    smtp = {"GPUTALLY_HISTORY_SMTP_HOST": "127.0.0.1", "GPUTALLY_HISTORY_SMTP_PORT": str(port)}
    server = Controller(inbox, hostname="127.0.0.1", port=port, server_hostname="localhost", ready_timeout=60)
    server.start()
    try:
        recipients = ("--email", "a@example.org, Bé <b@example.org>", "--subject", "Usage\r\nBcc: c@example.org")
        page = report(stack, *DAY, *recipients, "--format", "html", env=smtp)
    finally:
        server.stop()
    [envelope] = inbox
    message = message_from_bytes(envelope.content, policy=policy.default)
    assert (envelope.rcpt_tos, message["Bcc"]) == (["a@example.org", "b@example.org"], None)
    assert "TOP USERS" in message.get_body(["plain"]).get_content()
    for html in (Page(page), Page(message.get_body(["html"]).get_content())):
        assert "<script>x</script>" in html.text
        assert "Whole GPUs by state" in html.text
        assert not html.tags & {"script", "link", "img", "svg"}
        assert not html.attributes & {"src", "href"}

    for env, address, complaint in [
        (smtp, "a@example.org", f"cannot send through 127.0.0.1:{port}"),
        (smtp, "a@example.org\nBcc: c@example.org", "is not an e-mail address"),
        ({}, "a@example.org", "history.smtp.host"),
    ]:
        done = gputally("report", "--url", stack.url, *DAY, "--email", address, env=env)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


def test_a_running_database_is_backed_up_and_refuses_import_and_restore(stack, samples, tmp_path):
    running, backup = ("--data-dir", stack.data_dir), tmp_path / "backup.duckdb"
    assert gputally("backup", *running, backup).returncode == 0
    for refused in (gputally("import", *running, "--source", "pool", samples), gputally("restore", *running, backup)):
        assert (refused.returncode, "is locked" in refused.stderr) == (2, True)
    assert gputally("restore", "--data-dir", tmp_path / "restored", backup).returncode == 0
    served = stack.get("/v1/usage", by="source,state", kind="whole")["rows"]
    assert hours(tmp_path / "restored", "source", "state", kind="whole") == {
        (row["source"], row["state"]): row["gpu_hours"] for row in served
    }


def test_exported_tables_hold_the_hours_that_are_served(stack, tmp_path):
    served = {row["state"]: row["gpu_hours"] for row in stack.get("/v1/usage", by="state", kind="whole")["rows"]}
    hidden = {"GPUTALLY_HIDE_NAMES": "true"}
    assert gputally("export", "--data-dir", stack.data_dir, tmp_path, env=hidden).returncode == 0
    assert gputally("export", "--data-dir", stack.data_dir, tmp_path, "--format", "csv").returncode == 0
    with duckdb.connect() as connection:
        for name in ("state_intervals.parquet", "state_intervals.csv"):
            sql = f"SELECT state, sum(gpu_hours) FROM '{tmp_path / name}' WHERE kind = 'whole' GROUP BY ALL"
            assert dict(connection.execute(sql).fetchall()) == served
        for name in ("holder_intervals.parquet", "daily_holders.parquet"):
            assert "ann" not in str(
                connection.execute(f"SELECT COLUMNS(*)::VARCHAR FROM '{tmp_path / name}'").fetchall()
            )
    with (tmp_path / "holder_intervals.csv").open() as file:
        assert HOSTILE_IN_CSV in {row["user"] for row in csv.DictReader(file)}


def test_an_import_names_a_data_directory_that_it_cannot_enter(tmp_path):
    """Root cannot be kept out of a folder, so the name is too long instead."""
    done = gputally("import", "--data-dir", tmp_path / ("d" * 300), "--source", "pool", tmp_path / "samples.parquet")
    assert done.returncode == 2
    assert done.stderr.startswith("gputally: the import failed: ")
