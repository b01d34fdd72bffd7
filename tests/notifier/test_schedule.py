"""What a target is told, and when, with the clock in the test's hands."""

from datetime import timedelta

import pytest

from gputally.availability import SourceSnapshot
from gputally.base import utc_now
from gputally.findings import Finding, FindingChanged
from gputally_notifier.messages import compose
from gputally_notifier.open_findings import OpenFindings
from gputally_notifier.schedule import Batch, Schedule
from gputally_runtime.settings.notify import NotifyTarget


def down(node="a", **fields):
    usual = {"code": "node_down", "severity": "warning", "source": "prod", "message": f"{node} is not Ready"}
    return Finding(node=node, **usual | fields)


def told(open_at, seconds, alive=lambda now: True, **target):
    """Each message as (second, nodes opened, nodes cleared)."""
    schedule, messages = Schedule(NotifyTarget(url="json://x", **target), []), []
    for now in range(seconds):
        schedule.update({finding.key: finding for finding in open_at(now)}, lambda key: True, now)
        if (batch := schedule.batch(now)) and alive(now):
            schedule.sent(batch, now)
            messages.append((now, *([finding.node for finding in part] for part in batch)))
    return messages


def test_a_finding_is_sent_once_when_it_has_lasted_and_once_when_it_clears():
    assert told(lambda now: [down()] * (now < 500), 5000) == [(62, ["a"], []), (562, [], ["a"])]


def test_one_that_does_not_last_is_never_sent():
    assert told(lambda now: [down()] * (now < 50), 500) == []


def test_a_node_that_flaps_quickly_makes_one_message():
    assert [message[1:] for message in told(lambda now: [down()] * (now % 20 < 10), 3000)] == [(["a"], [])]


def test_a_node_that_flaps_slowly_soon_stops_making_messages():
    assert len(told(lambda now: [down()] * (now % 400 < 200), 20_000)) == 3


def test_a_rack_that_goes_down_over_40_seconds_makes_one_message():
    rack = [down(f"n{number:02}") for number in range(40)]
    [(_, opened, _)] = told(lambda now: rack[:now], 1000)
    assert len(opened) == 40
    assert "and 35 more, on n05, n06" in compose(Batch(rack, [])).body


def test_a_dead_target_later_gets_what_it_missed():
    messages = told(lambda now: [down()] * (now < 100), 1000, alive=lambda now: now >= 500)
    assert [message[1:] for message in messages] == [(["a"], []), ([], ["a"])]


@pytest.mark.parametrize(
    ("target", "nodes"),
    [
        ({}, ["error", "idle", "other"]),
        ({"severity": "error"}, ["error"]),
        ({"severity": "info", "codes": ["note"]}, ["info"]),
        ({"sources": ["campus"]}, ["other"]),
        ({"projects": ["nlp"]}, ["idle"]),
    ],
)
def test_findings_are_routed(target, nodes):
    findings = [
        down("error", severity="error"),
        down("info", severity="info", code="note"),
        down("idle", code="held_but_idle", evidence={"projects": ["nlp"]}),
        down("other", source="campus"),
    ]
    [(_, opened, _)] = told(lambda now: findings, 100, **target)
    assert opened == nodes


def test_an_idle_job_neither_clears_nor_repeats_while_prometheus_is_down():
    idle, blind = down(code="held_but_idle", evidence={"projects": ["nlp"]}), down(None, code="telemetry_unreadable")

    def open_at(now):
        return [idle] * (now < 500 or 1000 <= now < 2000) + [blind] * (520 <= now < 1020)

    assert told(open_at, 3000, projects=["nlp"]) == [(62, ["a"], []), (2062, [], ["a"])]


def test_a_name_cannot_ping_link_or_add_a_line():
    name = "<!channel> <@U1> @here x@everyone [pay](http://x) &lt;at&gt;\nError in prod\x1b[2J"
    message = compose(Batch([down(source=name, evidence={"workloads": [name, "slot1@gpu01"]})], []))
    for text in (message.title, message.body):
        assert not [markup for markup in ("<", "@here", "@everyone", "](", "&lt;", "\x1b", "\nError") if markup in text]
    assert "slot1@gpu01" in message.body


def snapshot(findings, count=None, status="fresh", seconds=60):
    now = utc_now()
    times = {"as_of": now, "valid_until": now + timedelta(seconds=seconds)}
    counts = {"warning": count or len(findings)}
    return SourceSnapshot(
        source="prod", type="kubernetes", status=status, findings=findings, finding_counts=counts, **times
    )


def test_only_evidence_clears_a_finding():
    findings, key = OpenFindings(), down("a").key
    assert not findings.is_closed(key), "nothing has been heard yet"
    findings.put_snapshot(snapshot([down("b")], count=300))
    assert not findings.is_closed(key), "the snapshot does not list them all"
    findings.put_change(FindingChanged(**dict(down("a")), change="closed", at=utc_now()))
    assert findings.is_closed(key)
    findings.put_snapshot(snapshot([], status="stale"))
    assert not findings.is_closed(key), "the source is stale"


def test_silence_from_accounting_is_a_finding():
    findings = OpenFindings()
    findings.put_snapshot(snapshot([], seconds=-1))
    assert {key[::2] for key in findings.now_open(["campus"], utc_now())} == {
        ("prod", "stale_source"),
        ("campus", "stale_source"),
    }
