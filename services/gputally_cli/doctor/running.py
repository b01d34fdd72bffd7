"""Checks a running stack from outside, through its query service."""

from collections.abc import Iterator
from dataclasses import replace

from gputally import HttpClient
from gputally.availability import Availability
from gputally.base import utc_now
from gputally.errors import GputallyError
from gputally.jetstream import NOT_WORKING
from gputally_cli.doctor.broker import RESTART_NATS
from gputally_cli.doctor.machine import compare_clock
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings


def check_stack(settings: Settings, only: str | None) -> Iterator[Check]:
    client = HttpClient(settings.query_url, settings.http.token_text, timeout=15)
    try:
        asked = utc_now()
        availability = client.read(Availability, "/v1/availability", {"source": only})
        answered = utc_now()
    except GputallyError as error:
        remedy = RESTART_NATS if NOT_WORKING in str(error) else "Check the URL and the token, and read its log."
        yield Check("query service", False, str(error), remedy)
        return
    yield Check("query service", True, f"answers at {client.url}")
    yield compare_clock("the query service", availability.as_of, asked, answered)
    link = _answers(client, "its link to NATS", "/readyz", "Start NATS; the services reconnect by themselves.")
    yield replace(link, remedy=RESTART_NATS) if NOT_WORKING in link.detail else link
    remedy = "Accounting has stopped, or its disk is full. Run `gputally doctor` without --url where it runs."
    yield _answers(client, "history", "/v1/usage", remedy if link.ok else "Fix the link to NATS first.")
    if not availability.sources:
        yield Check("sources", False, "none has reported", "Give ingest a source, and read its log.")
    for source in availability.sources:
        stale = [f.message for f in availability.findings if f.source == source.name and f.code == "stale_source"]
        remedy = "Run `gputally doctor` without --url where its ingest runs." if source.status != "fresh" else ""
        yield Check(source.name, source.status == "fresh", stale[0] if stale else source.status, remedy)


def _answers(client: HttpClient, name: str, path: str, remedy: str) -> Check:
    try:
        client.get(path)
    except GputallyError as error:
        return Check(name, False, str(error), remedy)
    return Check(name, True, "works")
