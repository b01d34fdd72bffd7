"""What a source with a Prometheus publishes, as its nodes and its readings change."""

import asyncio

import pytest

from gputally.errors import UnreachableError
from gputally.facts import Device, Holder, NodeFacts
from gputally.inventory import SourceReport
from gputally.stopping import stop
from gputally_ingest.publisher import Publisher
from gputally_ingest.telemetry import publisher as publishing
from gputally_ingest.telemetry.readings import CardErrors, Exporter, Readings
from gputally_runtime.settings import Settings
from gputally_runtime.settings.telemetry import PrometheusAddress

NOW = 1_800_000_000


def node(name, *jobs):
    holders = [Holder(id=job, workload=job, units={"gpu": 1}) for job in jobs]
    return NodeFacts(name=name, devices=[Device(id="gpu", count=2)], holders=holders)


@pytest.fixture
def source(monkeypatch):
    """`sent` has the last facts of each node, and `poll` takes the readings or the error to give."""
    sent, publisher = {}, publishing.MeasuredPublisher("prod", "any", Settings(), PrometheusAddress(url="http://p"))
    monkeypatch.setattr(Publisher, "put_node", lambda _, facts: sent.update({facts.name: facts}))

    async def poll(answer):
        async def read(*_):
            if isinstance(answer, Exception):
                raise answer
            return answer

        monkeypatch.setattr(publishing, "read", read)
        publisher.heartbeat(SourceReport(), 60)
        await publisher.poll()

    return publisher, sent, poll


def idle(sent):
    return sorted(name for name, facts in sent.items() if any(holder.idle_since for holder in facts.holders))


async def test_an_idle_job_that_grows_is_no_longer_idle_on_any_node(source):
    publisher, sent, poll = source
    for name in "ab":
        publisher.put_node(node(name, "7"))
    readings = Readings(NOW, {"7": 0}, {"7": 2}, {"7": 2})
    await poll(readings)
    assert idle(sent) == ["a", "b"]
    publisher.put_node(node("c", "7"))
    await poll(readings)
    assert idle(sent) == []


async def test_an_idle_job_keeps_its_time_and_its_mark_while_its_node_changes(source):
    publisher, sent, poll = source
    publisher.put_node(node("a", "7"))
    await poll(Readings(NOW, {"7": 0}, {"7": 1}, {"7": 1}))
    await poll(Readings(NOW + 60, {"7": 0.01}, {"7": 1}, {"7": 1}))
    publisher.put_node(node("a", "7", "8"))
    assert [holder.idle_since and holder.idle_since.timestamp() for holder in sent["a"].holders] == [NOW - 1800, None]


async def test_a_broken_card_is_not_free_when_its_job_ends_even_with_prometheus_down(source):
    publisher, sent, poll = source
    publisher.put_node(node("a", "7"))
    await poll(Readings(NOW, errors=[CardErrors(Exporter(("a",)), "0", "", "nvidia", {79}, parts={"": ("", "7")})]))
    assert sent["a"].devices[0].faults == {}
    await poll(UnreachableError("down"))
    publisher.put_node(node("a"))
    assert sent["a"].devices[0].faults == {"gpu_fault": 1}


async def test_a_poll_that_trips_a_bug_clears_idle_jobs_and_stops_nothing(source, monkeypatch):
    publisher, sent, poll = source
    publisher.put_node(node("a", "7"))
    await poll(Readings(NOW, {"7": 0}, {"7": 1}, {"7": 1}))
    monkeypatch.setattr(publishing, "read", None)
    task = asyncio.create_task(publisher.measure())
    await publisher.first_poll()
    assert (idle(sent), task.done()) == ([], False)
    await stop(task)
