"""Nodes, waiting jobs and findings through time and restarts."""

import random

import pytest

from gputally.demand import WaitingJob
from gputally.findings import Finding
from gputally.fit import JobShape
from gputally_accounting.sources.saved_state import SavedState
from gputally_accounting.store.journal import Batch, fold
from tests.accounting.pipeline.books import Books, Ingest, at, counts, finding, node


def test_a_finding_opens_once_and_keeps_its_since_through_changes_and_restarts(books):
    about_all = Finding(code="usage_unknown", severity="warning", message="no pods")
    ingest = Ingest(findings=[about_all])
    books.receive(*ingest.listing(5, node(held=9)))
    assert sorted(books.finding_changes()) == [("overcommitted", "opened"), ("usage_unknown", "opened")]
    books.receive(ingest.put(10, node(held=10)))
    books.restart()
    snapshot = books.receive(ingest.beat(20))
    assert [found.since for found in snapshot.findings] == [at(5), at(5)]
    assert books.finding_changes() == []
    books.receive(ingest.put(30, node(held=8)))
    assert books.finding_changes() == [("overcommitted", "closed")]
    books.receive(ingest.put(40, node(held=9)))
    books.restart()
    assert finding(books.snapshot(), "overcommitted").since == at(40)


def test_a_missing_htcondor_machine_is_unknown_then_unavailable_then_retired(open_books):
    books, ingest = open_books("htcondor"), Ingest(source_type="htcondor")
    books.receive(*ingest.listing(0, node("a", 2), node("b")))
    assert counts(books.receive(ingest.remove(10, "a"), ingest.beat(10))) == {"free": 8, "unknown": 8}
    books.restart()
    assert counts(books.receive(ingest.beat(1809))) == {"free": 8, "unknown": 8}
    assert books.receive(ingest.beat(1810)).groups[0].reasons == {"missing": 8}
    assert counts(books.receive(ingest.beat(86410))) == {"free": 8}
    books.restart()
    assert counts(books.snapshot()) == {"free": 8}


def test_a_restarted_collector_neither_frees_gpus_nor_shrinks_the_total(open_books):
    books, later = open_books("htcondor"), Ingest(epoch=2000, source_type="htcondor")
    books.receive(*Ingest(source_type="htcondor").listing(0, node("a", 2)))
    assert counts(books.receive(*later.listing(10))) == {"unknown": 8}
    books.receive(later.put(20, node("a", 2)))
    books.restart()
    assert counts(books.receive(later.beat(90000))) == {"free": 6, "allocated": 2}


def test_a_machine_whose_old_ad_lingers_is_retired_without_spoiling_the_digest(open_books):
    books, ingest = open_books("htcondor"), Ingest(source_type="htcondor")
    books.receive(*ingest.listing(0, node("a", silent_since=at(0)), node("b")), ingest.beat(86400))
    books.restart()
    assert counts(books.receive(ingest.beat(86410))) == {"free": 8}
    assert counts(books.receive(ingest.put(86420, node("a")))) == {"free": 16}


def test_changed_rules_apply_at_a_restart(books):
    books.receive(*Ingest().listing(0, node("a"), node("test")))
    books.restart(rules={"machines": [{"pattern": "test", "reason": "a toy", "exclude": True}]})
    assert counts(books.snapshot()) == {"free": 8}


def test_waiting_jobs_survive_a_restart_and_hidden_names_stay_hidden(books):
    ingest, job = Ingest(), WaitingJob(id="team/secret-job", shape=JobShape(gpus=16), user="ada")
    books.receive(*ingest.listing(0, node(held=1)), ingest.wait(1, job), ingest.beat(2))
    books.restart(hide_names=True)
    assert finding(books.snapshot(), "unschedulable_demand").since == at(2)
    assert books.tracker.demand(books.now).gpus == 16
    ledger = books.tracker.inventory.ledger
    assert not any(word in f"{ledger.nodes} {ledger.waiting} {books.snapshot()}" for word in ("secret", "'ada'"))
    books.receive(ingest.start(3, job.id))
    assert books.tracker.demand(books.now).gpus == 0


def test_no_job_is_called_unschedulable_where_the_nodes_could_not_be_read(books):
    ingest, job = Ingest(degraded=True), WaitingJob(id="job", shape=JobShape())
    assert books.receive(*ingest.listing(0), ingest.wait(1, job), ingest.beat(2)).findings == []
    books.restart()
    assert books.snapshot().findings == []
    ingest.report = ingest.report.model_copy(update={"degraded": False})
    assert finding(books.receive(ingest.beat(3)), "unschedulable_demand").since == at(3)


def test_a_retired_source_has_no_units_and_no_findings_and_keeps_its_history(books):
    ingest = Ingest()
    books.receive(*ingest.listing(0, node(held=9)), ingest.beat(30))
    books.tracker.retire(at(1000))
    snapshot = books.snapshot(1000)
    assert (snapshot.retired, snapshot.groups, snapshot.findings) == (True, [], [])
    assert books.covered() == [(0, 30)]


def test_the_saved_state_stays_small_and_loads_as_it_was(books):
    chance, saved, truth = random.Random(1), SavedState("log"), {}
    for turn in range(150):
        # The first names are never written again, so they must be carried forward.
        for name in range(100) if turn == 0 else chance.sample(range(50, 100), 10):
            value = None if chance.random() < 0.2 else f"{turn}" * 6000
            truth["node", str(name)] = value
            saved.put(("node", str(name)), value and f'"{value}"'.encode())
        Batch({}, [saved.take()]).write(books.cursor)
        if turn % 25 == 7:
            fold(books.database, books.cursor)
        if turn % 60 == 59:
            saved = SavedState("log")
            saved.load(books.cursor)
    for _ in ("with pages in the journal", "with all of them folded"):
        assert SavedState("log").load(books.cursor) == {key: value for key, value in truth.items() if value}
        fold(books.database, books.cursor)
    assert books.cursor.execute("SELECT count(*) FROM saved_state").fetchone()[0] < 90


def test_a_dump_is_judged_as_of_its_own_time(open_books):
    taken = -10 * 86400
    books, ingest = open_books("htcondor"), Ingest(source_type="htcondor", from_dump=True, dump_time=at(taken))
    overdue, absent = node("a", silent_since=at(taken - 60)), node("b", silent_since=at(2 * taken), blocked="absent")
    assert counts(books.receive(*ingest.listing(0, overdue, absent))) == {"unknown": 8, "unavailable": 8}
    books.restart()
    assert counts(books.receive(ingest.beat(3600))) == {"unknown": 8, "unavailable": 8}


@pytest.mark.parametrize("source_type", ["kubernetes", "htcondor"])
def test_a_hurry_changes_neither_the_history_nor_the_last_word(tmp_path, source_type):
    chance, ingest = random.Random(1), Ingest(source_type=source_type)
    events = ingest.listing(0, *map(node, "abcd"))
    for second in range(1, 300):
        name, draw = chance.choice("abcd"), chance.random()
        if draw < 0.2:
            events.append(ingest.remove(second, name) if draw < 0.1 else ingest.beat(second))
        else:
            events.append(ingest.put(second, node(name, chance.randrange(10))))

    def outcome(catching_up):
        books = Books(tmp_path / str(catching_up), source_type)
        with books.database:
            books.tracker.inventory.catching_up = catching_up
            snapshot = books.receive(*events)
            rows = books.covered(), books.cursor.execute("FROM state_intervals ORDER BY ALL").fetchall()
            return snapshot, books.tracker.inventory.ledger.nodes, books.finding_changes(), rows

    assert outcome(True) == outcome(False)
