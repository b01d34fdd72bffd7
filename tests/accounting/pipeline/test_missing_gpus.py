"""A node that loses GPUs is noticed, and one that is reshaped or scaled away is not."""

import pytest

from gputally.facts import Device, NodeFacts, Slot
from tests.accounting.pipeline.books import Ingest, at, finding

WEEK = 7 * 86400


def l40s(whole, slices=0, shares=0, slot="l40s-2", **fields):
    kinds = [{"count": whole}, {"count": slices, "kind": "partition", "profile": "1g.10gb"}]
    kinds.append({"count": shares, "kind": "fractional"})
    devices = [Device(id=str(index), model="L40S", **kind) for index, kind in enumerate(kinds) if kind["count"]]
    return NodeFacts(name="l40s-2", devices=devices, slots=[Slot(name=slot)], **fields)


def test_a_fall_is_reported_at_once_survives_restarts_and_closes_when_the_gpu_is_back(books):
    ingest = Ingest()
    books.receive(*ingest.listing(0, l40s(4)))
    books.restart()
    found = finding(books.receive(ingest.put(120, l40s(3))), "gpus_missing")
    assert found.message == "l40s-2 had 4 L40S until 00:02 UTC on 2026-03-01 and now has 3"
    books.restart()
    assert finding(books.snapshot(), "gpus_missing") == found
    found = finding(books.receive(ingest.put(200, l40s(0))), "gpus_missing")
    assert (found.evidence["had"], found.evidence["has"], found.since) == (4, 0, at(120))
    books.receive(ingest.put(300, l40s(4)))
    assert books.finding_changes() == [("gpus_missing", "closed")]
    books.restart()
    assert not finding(books.snapshot(), "gpus_missing")


def test_after_a_week_the_lower_count_is_taken_as_meant(books):
    ingest = Ingest()
    books.receive(*ingest.listing(0, l40s(4)), ingest.put(10, l40s(3)))
    assert finding(books.receive(ingest.beat(WEEK)), "gpus_missing")
    assert not finding(books.receive(ingest.beat(WEEK + 10)), "gpus_missing")
    books.restart()
    assert finding(books.receive(ingest.put(WEEK + 20, l40s(2))), "gpus_missing").evidence["had"] == 3


MIG = "nvidia.com/mig.config"
PENDING = {f"{MIG}.state": "pending"}


@pytest.mark.parametrize(
    ("steps", "raised"),
    [
        ([l40s(4), l40s(3, slices=7)], False),
        ([l40s(4, labels={MIG: "all-disabled"}), l40s(0, labels={MIG: "all-1g.10gb"})], False),
        ([l40s(4, labels=PENDING), l40s(0, labels=PENDING)], False),
        ([l40s(0, shares=16, physical_gpus=4), l40s(0, shares=8, physical_gpus=4)], False),
        ([l40s(4, instance_type="g6e.12xlarge"), l40s(1, instance_type="g6e.xlarge")], False),
        ([l40s(4, slot="slot1@pilot_1@host"), l40s(3, slot="slot1@pilot_1@host")], False),
        ([l40s(4), l40s(0, unreadable=True), l40s(4)], False),
        ([l40s(4), None, l40s(1)], False),
        ([l40s(0, shares=16, physical_gpus=4), l40s(0, shares=12, physical_gpus=3)], True),
        ([l40s(4, labels={MIG: "all-disabled"}), l40s(3)], True),
        ([l40s(4), l40s(0, unreadable=True), l40s(3)], True),
    ],
)
def test_only_a_loss_is_a_fault(books, steps, raised):
    ingest = Ingest()
    books.receive(*ingest.listing(0, steps[0]))
    for second, facts in enumerate(steps[1:], 1):
        books.receive(ingest.put(second, facts) if facts else ingest.remove(second, "l40s-2"))
    assert books.finding_changes() == ([("gpus_missing", "opened")] if raised else [])
