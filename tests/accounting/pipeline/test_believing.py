"""When a source's figures are believed, and which stretches of its history are."""

import json
import random
import re

import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally_accounting.messaging.consumer import Delivery
from tests.accounting.pipeline.books import LIMIT, Ingest, at, counts, finding, node


@pytest.fixture
def ingest(books):
    ingest = Ingest(fingerprint="uid-1")
    assert counts(books.receive(*ingest.listing(0, node("a", 3), node("b")))) == {"free": 13, "allocated": 3}
    return ingest


def test_nothing_is_free_before_the_first_heartbeat(books):
    snapshot = books.receive(*Ingest().listing(0, node())[:-1])
    assert (snapshot.status, counts(snapshot)) == ("stale", {"unknown": 8})


def test_a_source_that_never_answered_is_stale_with_its_ingests_words(books):
    snapshot = books.receive(Ingest().fail(0, "connection refused"))
    assert snapshot.status == "stale"
    assert "connection refused" in finding(snapshot, "stale_source").message


def test_only_a_heartbeat_extends_valid_until(books, ingest):
    assert books.receive(ingest.put(30, node("a", 4)), ingest.fail(40, "timed out")).valid_until == at(LIMIT)
    assert books.snapshot(LIMIT - 1).status == "fresh"
    stale = books.snapshot(LIMIT)
    assert (stale.status, counts(stale), finding(stale, "stale_source").since) == ("stale", {"unknown": 16}, at(LIMIT))
    assert not books.tracker.demand(books.now).known
    assert books.receive(ingest.beat(100)).valid_until == at(100 + LIMIT)


def test_a_restart_neither_revives_nor_forgets(books, ingest):
    before = books.snapshot(10)
    books.restart()
    assert books.snapshot(10) == before
    books.now = at(500)
    books.restart()
    assert counts(books.snapshot()) == {"unknown": 16}


def test_a_clock_set_back_across_a_restart_revives_nothing(books, ingest):
    books.now = at(-3600)
    books.restart()
    assert books.snapshot().status == "stale"


def test_a_gap_between_heartbeats_is_unknown_from_the_last_event(books, ingest):
    books.receive(ingest.beat(50), ingest.put(55, node("a", 1)), ingest.beat(300))
    assert books.covered() == [(0, 55), (300, 300 + LIMIT)]


def test_a_backlog_makes_no_gap(books, ingest):
    books.snapshot(5000)
    assert books.receive(*(ingest.beat(second) for second in range(50, 5001, 50))).status == "fresh"
    assert books.covered() == [(0, 5000 + LIMIT)]


def test_repeated_events_change_nothing(books, ingest):
    first, second = ingest.put(1, node("a", 8)), ingest.put(2, node("a", 0))
    assert counts(books.receive(first, second, first, ingest.beat(3), first)) == {"free": 16}
    assert books.tracker.resend_wanted() is None


def test_an_early_event_makes_all_unknown_until_the_missing_one_comes_even_across_a_restart(books, ingest):
    first, second = ingest.put(1, node("a", 8)), ingest.put(2, node("b", 8))
    assert counts(books.receive(second)) == {"unknown": 16}
    assert books.tracker.resend_wanted()
    books.restart()
    assert counts(books.receive(second, first)) == {"allocated": 16}
    assert books.covered() == [(0, LIMIT)]


def test_a_lost_event_is_unknown_until_a_listing(books, ingest):
    books.receive(ingest.put(5, node("b", 1)))
    ingest.remove(6, "a")
    stale = books.receive(ingest.beat(10), ingest.beat(30))
    assert (counts(stale), stale.valid_until) == ({"unknown": 16}, at(30))
    assert books.tracker.resend_wanted()
    assert counts(books.receive(*ingest.listing(31, node("b", 1)))) == {"free": 7, "allocated": 1}
    assert books.covered() == [(31, 31 + LIMIT)]


def test_a_loss_deep_in_a_backlog_heals_without_a_listing_once_it_is_superseded(books, ingest):
    ingest.put(5, node("a", 8))
    snapshot = books.receive(ingest.put(6, node("a", 1)), ingest.beat(10), ingest.beat(40))
    assert counts(snapshot) == {"free": 15, "allocated": 1}
    assert books.covered() == [(10, 40 + LIMIT)]


def test_a_heartbeat_with_another_digest_is_not_believed(books, ingest):
    ingest.digests.put("node/c", "1")
    assert counts(books.receive(ingest.beat(10))) == {"unknown": 16}
    assert books.tracker.resend_wanted()


def test_a_node_deleted_while_ingest_was_down_is_gone_even_if_we_restart_during_the_listing(books, ingest):
    *listing, beat = Ingest(epoch=2000).listing(20, node("a", 3))
    books.receive(*listing)
    books.restart()
    assert counts(books.receive(beat)) == {"free": 5, "allocated": 3}


@pytest.mark.parametrize(("held", "covered"), [(3, [(0, 20 + LIMIT)]), (4, [(0, 10), (20, 20 + LIMIT)])])
def test_a_short_restart_of_ingest_is_a_gap_only_if_something_changed(books, ingest, held, covered):
    books.receive(ingest.beat(10), *Ingest(epoch=2000).listing(20, node("a", held), node("b")))
    assert books.covered() == covered


def test_the_highest_epoch_is_followed_until_it_falls_silent(books, ingest):
    books.receive(*Ingest(epoch=2000).listing(10, node("a", 8)))
    assert counts(books.receive(ingest.put(11, node("a", 0)), ingest.beat(12))) == {"allocated": 8}
    assert books.tracker.resend_wanted() is None
    books.receive(ingest.beat(11 + LIMIT / 2))
    assert books.tracker.resend_wanted().min_epoch == 2001


def test_an_ingest_that_starts_with_a_lower_epoch_is_told_at_once(books, ingest):
    books.receive(*Ingest(epoch=5).listing(1, node()))
    assert books.tracker.resend_wanted().min_epoch == 1001


def test_a_newer_ingest_that_cannot_reach_the_scheduler_displaces_nobody(books, ingest):
    assert books.receive(Ingest(epoch=2000).fail(5, "401"), ingest.beat(50)).valid_until == at(50 + LIMIT)


def test_a_heartbeat_from_the_future_holds_no_longer_than_its_limit(books, ingest):
    snapshot = books.receive(ingest.beat(86400), arriving=10)
    assert snapshot.valid_until == at(10 + LIMIT)
    assert finding(snapshot, "clock_skew").evidence == {"seconds": 86390}


def test_history_never_runs_backwards(books, ingest):
    books.receive(ingest.beat(50))
    snapshot = books.receive(ingest.beat(-3600), arriving=55)
    assert "clocks" in finding(snapshot, "stale_source").message
    assert finding(snapshot, "clock_skew")
    books.receive(ingest.beat(70))
    assert books.covered() == [(0, 50), (70, 70 + LIMIT)]


@pytest.mark.parametrize(
    "stranger", [{"fingerprint": "uid-2"}, {"simulated": True}, {"source_type": "htcondor"}], ids=json.dumps
)
def test_a_stranger_under_the_same_name_is_refused_and_the_owner_goes_on(books, ingest, stranger):
    books.restart()
    snapshot = books.receive(*Ingest(epoch=2000, **stranger).listing(5, node("other")), ingest.beat(10))
    assert counts(snapshot) == {"free": 13, "allocated": 3}
    assert finding(snapshot, "source_conflict").severity == "error"
    assert not finding(books.receive(ingest.beat(50), ingest.beat(100)), "source_conflict")


def test_a_rebuilt_cluster_is_taken_once_its_fingerprint_is_named(books, ingest):
    books.restart(accounting={"fingerprints": {"prod": "uid-2"}})
    assert counts(books.receive(*Ingest(epoch=2000, fingerprint="uid-2").listing(5, node()))) == {"free": 8}


@pytest.mark.parametrize(
    "change",
    [{"source": "other"}, {"epoch": 2**53 - 1}, {"at": "0001-01-01T00:00:00+23:00"}, {"at": 5}, {"sequence": "x"}],
    ids=json.dumps,
)
def test_a_malformed_event_is_set_aside_and_the_stream_goes_on(books, ingest, change):
    bad = json.dumps(Ingest(epoch=2000).listing(1)[0].model_dump(mode="json") | change).encode()
    snapshot = books.receive(bad, b"\xff", ingest.put(2, node("a", 8)))
    assert counts(snapshot) == {"free": 8, "allocated": 8}
    assert [rejected.delivery.body for rejected in books.tracker.rejected] == [bad, b"\xff"]
    assert finding(snapshot, "rejected_events").evidence["events"] == 2


@pytest.mark.parametrize(("change", "status"), [({"type": "node_weighed"}, "fresh"), ({"facts": 1}, "stale")])
def test_an_unreadable_change_is_doubted_but_a_later_releases_event_is_not(books, ingest, change, status):
    event = ingest.put(1, node("b")).model_dump(mode="json") | change
    assert books.receive(json.dumps(event).encode()).status == status
    assert books.receive(ingest.beat(2)).status == "fresh"


def test_a_failure_shows_before_the_figures_expire_and_goes_with_the_next_heartbeat(books, ingest):
    snapshot = books.receive(ingest.fail(5, "401 Unauthorized"))
    assert snapshot.status == "fresh" and "401" in finding(snapshot, "contact_failed").message
    assert books.receive(ingest.beat(6)).findings == []


def test_an_event_that_trips_a_bug_is_set_aside_and_its_node_is_not_believed(books, ingest, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(books.tracker.inventory.ledger, "put", lambda *_: 1 / 0)
        assert books.receive(ingest.put(1, node("b", 8)), ingest.beat(2)).status == "stale"
    assert "ZeroDivisionError" in books.tracker.rejected[0].reason
    assert counts(books.receive(*ingest.listing(3, node("b", 8)))) == {"allocated": 8}


@pytest.mark.parametrize("seed", range(3))
def test_no_mangled_event_stops_accounting_or_its_next_start(books, seed):
    chance = random.Random(seed)
    odd = [b"-1", b"1e400", b"NaN", b"9" * 30, b'"\\ud800"', b'"\\u0000"', b'"\xff"', b'""', b"null", b"[]"]
    odd += [b'"9999-12-31T23:59:59Z"', b'"0001-01-01T00:00:00Z"', b"[" * 150 + b"]" * 150]
    for turn in range(150):
        ingest = Ingest(epoch=turn)
        job = WaitingJob(id="1", shape=JobShape(gpus=2), since=at(0))
        for event in (*ingest.listing(turn, node(held=1)), ingest.wait(turn, job), ingest.beat(turn)):
            body = b'{"extra":1,' + event.model_dump_json().encode()[1:]
            value = chance.choice(list(re.finditer(rb'(?<=":)("[^"]*"|[\w.]+)', body)))
            mangled = body[: value.start()] + chance.choice(odd) + body[value.end() :]
            books.tracker.receive(Delivery("", chance.choice([body, mangled]), 1, at(turn).timestamp()), at(turn))
        if turn % 25 == 0:
            books.snapshot(turn).model_dump_json()
            books.tracker.demand(at(turn)).model_dump_json()
            books.restart()
    assert counts(books.receive(*Ingest(epoch=2**51).listing(200, node()))) == {"free": 8}
    assert books.covered()[-1][1] == 200 + LIMIT
