"""An answer about a job file, once the broken cards are taken out."""

import pytest

from gputally_core.fit.broken_cards import without_broken
from tests.core.builders import fit, node, resource, tallied


@pytest.mark.parametrize(("gpus", "verdict", "placements"), [(8, "no", 0), (2, "yes", 3)])
def test_a_place_on_a_broken_card_is_not_offered_as_one_that_eviction_would_free(gpus, verdict, placements):
    broken = tallied(node(devices=[resource(faults={"gpu_fault": 1})]))
    answer = without_broken(fit(node(), gpus=gpus), [broken], gpus, 1)
    assert (answer.verdict, answer.placements, answer.placements_by_eviction) == (verdict, placements, placements)
    assert all(each.placements_by_eviction == each.placements for each in answer.nodes)


@pytest.mark.parametrize("broken", ["a", "e"])
@pytest.mark.parametrize(("parts", "verdict", "placements"), [(1, "yes", 4), (2, "yes", 1), (5, "unknown", 0)])
def test_broken_cards_count_though_the_list_of_nodes_is_cut_short(broken, parts, verdict, placements):
    whole = fit(*map(node, "abcde"), gpus=8)
    cut = whole.model_copy(update={"nodes": whole.nodes[:2], "placements": 5 // parts})
    answer = without_broken(cut, [tallied(node(broken, devices=[resource(faults={"gpu_fault": 1})]))], 8, parts)
    assert (answer.verdict, answer.placements) == (verdict, placements)
    assert f"a broken GPU on {broken}" in (answer.caveats[-1] if placements else answer.why_not[0].message)
