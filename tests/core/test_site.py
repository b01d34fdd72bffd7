import json
from datetime import timedelta

import pytest

from gputally import subjects
from gputally.demand import WaitingJob
from gputally.errors import InputError, NotFoundError
from gputally.findings import Finding
from gputally.fit import JobShape
from gputally_core.views import privacy
from tests.core.builders import NOW, UNTIL, ledger_of, node, pod, resource, site_of, tallied


def test_once_a_source_expires_every_answer_is_unknown_and_keeps_the_model():
    site = site_of(node(held=3))
    assert site.availability(NOW).free("h100") == 5
    for answer in (site.availability(UNTIL), site.availability(NOW).at(UNTIL)):
        assert [(group.model, group.unknown, group.free) for group in answer.groups] == [("H100", 8, 0)]
        assert (answer.sources[0].status, answer.findings[0].code) == ("stale", "stale_source")
    assert site.nodes(UNTIL).nodes[0].groups[0].unknown == 8
    assert site.nodes(UNTIL, state="free").nodes == []
    assert [(units.state, units.count) for units in site.node(UNTIL, "s", "n").units] == [("unknown", 8)]


def test_a_change_between_pages_skips_and_repeats_nothing():
    site = site_of(*(node(name) for name in "bcde"))
    first = site.nodes(NOW, limit=2)
    site.put_node(tallied(node("a")))
    second = site.nodes(NOW, limit=2, after=first.next)
    assert ([found.node for found in first.nodes + second.nodes], second.next) == (list("bcde"), None)


def test_idle_jobs_do_not_fill_the_first_page_of_findings():
    site = site_of(node())
    for name, code in (("a", "held_but_idle"), ("b", "held_but_idle"), ("z", "unhealthy_gpus")):
        finding = Finding(code=code, severity="warning", source="s", node=name, message="")
        site.put_node(tallied(node(name)).model_copy(update={"findings": [finding]}))
    first = site.findings(NOW, severity="warning", limit=2)
    second = site.findings(NOW, severity="warning", after=first.next)
    assert [finding.node for finding in first.findings + second.findings] == ["z", "a", "b"]


def test_a_wrong_name_or_cursor_is_refused():
    site = site_of(node())
    with pytest.raises(NotFoundError, match="no source is named 'x'; there are s"):
        site.availability(NOW, source="x")
    with pytest.raises(InputError, match="after"):
        site.nodes(NOW, after="nonsense")


def test_a_finding_keeps_its_start_while_its_figures_change():
    ledger = ledger_of(node(held=9))
    [finding] = ledger.put(node(held=10), UNTIL).findings
    assert (finding.since, finding.evidence["requested"]) == (NOW, 10)


def test_waiting_jobs_are_summed_by_shape_and_age():
    ledger = ledger_of(node())
    for name, minutes in (("a", 1), ("b", 90), ("gone", 5)):
        since = NOW - timedelta(minutes=minutes)
        ledger.put_waiting(
            WaitingJob(id=name, shape=JobShape(gpus=4, model="h100"), jobs=2, since=since, reason="full")
        )
    ledger.remove_waiting("gone")
    demand = ledger.demand(NOW, UNTIL)
    [group] = demand.groups
    assert (demand.jobs, demand.gpus, group.description) == (4, 16, "4 H100")
    assert (group.ages, group.reasons) == ({"under_10m": 2, "under_1d": 2}, {"full": 4})


@pytest.mark.parametrize(
    ("shape", "accepts"),
    [
        ({"model": "H100-80GB"}, ["H100 80 GB"]),
        ({"model": "NVIDIA H100 80GB HBM3"}, ["H100 80 GB"]),
        ({"model": "A100"}, ["A100 40 GB", "A100 80 GB"]),
        ({"min_gpu_memory": 41}, ["A100 80 GB", "H100 80 GB"]),
        ({}, ["A100 40 GB", "A100 80 GB", "H100 80 GB"]),
        ({"model": "T4"}, []),
    ],
)
def test_a_waiting_job_names_each_type_of_unit_that_it_accepts(shape, accepts):
    cards = [("H100", 80), ("A100", 80), ("A100", 40)]
    ledger = ledger_of(*(node(f"{model}-{gb}", devices=[resource(model=model, memory_gb=gb)]) for model, gb in cards))
    ledger.put_waiting(WaitingJob(id="a", shape=JobShape(**shape)))
    assert [unit.label for unit in ledger.demand(NOW, UNTIL).groups[0].accepts] == accepts


def test_hidden_names_reach_neither_facts_nor_findings_nor_the_trace():
    facts = node(holders=[pod(9, "secret-job", user="secret-user", project="vision")])
    shown = site_of(privacy.hide_in_facts(facts)).node(NOW, "s", "n").model_dump_json()
    assert "secret" not in shown and "vision" in shown and "overcommitted" in shown


def test_a_name_is_one_token_of_a_subject():
    assert subjects.node("a:b/é", "gpu-1.x *>%") == "gputally.v1.availability.node.a%3Ab%2F%C3%A9.gpu-1%2Ex%20%2A%3E%25"


def test_a_nodes_message_is_the_same_whether_or_not_it_was_put_last():
    ledger, stamp = ledger_of(), {"epoch": 7, "sequence": 9}
    first = ledger.put(node(held=3), NOW)
    while_last = json.loads(ledger.message(first, stamp))
    ledger.put(node(held=4), NOW)
    assert while_last == json.loads(ledger.message(first, stamp)) == first.model_dump(mode="json") | stamp
