"""Nodes that share a layout keep their own room, however they come and go."""

import random

import pytest

from gputally.base import utc_now
from gputally.facts import Device, NodeFacts, Slot
from gputally.fit import JobShape
from gputally_core.fit.answer import Candidates, fit
from gputally_core.fit.index import FitIndex
from gputally_core.fit.matching import Wanted
from gputally_core.states.tally import tally
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of
from tests.core import builders


def test_each_node_answers_by_its_own_room_after_any_changes():
    chance, index, cores = random.Random(1), FitIndex(), {}
    wanted = Wanted.of(JobShape(cpu="2"), load_catalogue(Settings()))
    for _ in range(300):
        name = f"n{chance.randrange(20)}"
        if chance.random() < 0.3:
            index.remove(name)
            cores.pop(name, None)
        else:
            cores[name] = chance.choice([*range(1, 20), 10**30])
            room = Slot(name=name, cpu_milli=1000 * cores[name])
            facts = NodeFacts(name=name, devices=[Device(id="gpu", count=8)], slots=[room])
            index.put(tally("prod", traits_of("kubernetes"), facts, Settings().rules, utc_now()))
        answer = fit(wanted, [Candidates("prod", traits_of("kubernetes"), True, index)], limit=100)
        fitting = {name: min(8, spare // 2) for name, spare in cores.items() if spare >= 2}
        assert {node.node: node.placements for node in answer.nodes} == fitting
        assert (answer.placements, answer.total_nodes) == (sum(fitting.values()), len(fitting))
        assert sum(why.nodes for why in answer.why_not) == len(cores) - len(fitting)


@pytest.mark.parametrize(
    ("cores", "placements", "lacking"),
    [([2, 7, 5], 0, (3, "at most 7")), ([2, 8, 5], 1, (2, "at most 5")), ([0, 0, 0], 0, (3, "no"))],
)
def test_a_job_too_large_for_every_node_is_told_the_most_that_any_has(cores, placements, lacking):
    answer = builders.fit(*(builders.node(f"n{n}", cpu=1000 * spare) for n, spare in enumerate(cores)), cpu="8")
    [why] = answer.why_not
    assert (answer.placements, why.reason, why.nodes) == (placements, "cpu", lacking[0])
    assert f"{lacking[1]} CPU" in why.message
