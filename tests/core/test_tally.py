from datetime import timedelta

import pytest

from gputally.facts import Promise, Taint
from tests.core.builders import GPU, NOW, claim, codes, counts, machine, node, pod, resource, slot, tallied

UNHEALTHY = [resource(8, faults={"unhealthy": 3})]


def test_an_overcommitted_node_has_nothing_free_keeps_its_model_and_gives_the_raw_figures():
    snapshot = tallied(node(devices=UNHEALTHY, held=8))
    assert [(group.model, group.free, group.allocated) for group in snapshot.groups] == [("H100", 0, 8)]
    [evidence] = [finding.evidence for finding in snapshot.findings if finding.code == "overcommitted"]
    figures = {"device": GPU, "capacity": 8, "allocatable": 5, "requested": 8}
    assert evidence == figures | {"workloads": ["job"], "projects": []}


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (node(devices=UNHEALTHY, held=3), {"allocated": 3, "unavailable": 3, "free": 2}),
        (node(devices=UNHEALTHY, held=7), {"allocated": 7, "unavailable": 1}),
        (node(held=11), {"allocated": 8}),
        (node(held=3, blocked="cordoned"), {"allocated": 3, "unavailable": 5}),
        (node(blocked="cordoned", devices=[resource(usage_known=False)]), {"unavailable": 8}),
        (node(held=1, devices=[resource(usage_known=False)]), {"allocated": 1, "unknown": 7}),
        (node(held=1, unreadable=True), {"unknown": 8}),
        (node(cpu=300), {"free": 3, "stranded": 5}),
        (node(cpu=-500), {"stranded": 8}),
        (node(cpu=200, taints=[Taint(key="team")]), {"reserved": 2, "stranded": 6}),
        (node(taints=[Taint(key=GPU, sort="ordinary")]), {"free": 8}),
        (node(taints=[Taint(key="going", sort="blocking")]), {"unavailable": 8}),
        (node(holders=[pod(6), pod(4, "filler", backfill=True)]), {"allocated": 6, "backfill": 2}),
        (node(promises=[Promise(units={GPU: 6})]), {"reserved": 6, "free": 2}),
        (node(promises=[Promise(units={GPU: 6}, priority=-1)]), {"free": 8}),
        (node(cpu=1000, promises=[Promise(cpu_milli=800)]), {"free": 2, "stranded": 6}),
    ],
)
def test_the_first_state_that_applies_wins(facts, expected):
    assert counts(facts) == expected


def test_a_blocking_taint_never_changes_the_tier():
    assert [group.tier for group in tallied(node(taints=[Taint(key="going", sort="blocking")])).groups] == ["shared"]


@pytest.mark.parametrize(("owners", "state"), [((), "free"), (("projA",), "reserved")])
def test_a_gpu_behind_a_primary_and_a_backfill_slot_counts_once(owners, state):
    facts = machine(slots=[slot("abcd"), slot("abc", "backfill2", backfill=True)], owners=owners)
    facts = facts.model_copy(update={"holders": [claim("d", backfill=True)]})
    assert counts(facts) == {state: 3, "backfill": 1, "backfill_available": 3}


def test_a_gpu_that_its_slot_no_longer_offers_is_not_free_even_with_no_holder_in_sight():
    assert counts(machine(slots=[slot("bcd")])) == {"free": 3, "unknown": 1}


def test_a_torn_read_of_shared_ids_does_not_take_the_backfill_share_for_a_free_one():
    assert counts(machine("aa", [slot("a")], holders=[claim("a", backfill=True)])) == {"backfill": 1, "unknown": 1}


def test_a_static_slot_starts_one_job_however_many_gpus_it_has():
    assert counts(machine("ab", [slot("ab", jobs=1)])) == {"free": 1, "stranded": 1}


def test_the_largest_block_lies_within_one_slot():
    [group] = tallied(machine(slots=[slot("abc"), slot("d", "slot2")])).groups
    assert (group.free, group.largest_free_block) == (4, 3)


def test_an_overlap_is_double_booking_only_if_nobody_is_being_evicted():
    def overlap(evicting):
        return machine("a", [slot("")], holders=[claim("a"), claim("a", "b", backfill=True, evicting=evicting)])

    assert (codes(overlap(False)), codes(overlap(True))) == ({"double_booked"}, set())


def test_backfill_offered_beyond_what_is_idle_names_the_gpu_and_is_not_counted():
    facts = machine(slots=[slot("bcd"), slot("abcd", "backfill2", backfill=True)], holders=[claim("a")])
    [finding] = tallied(facts).findings
    assert (finding.code, finding.node, finding.evidence["gpu_ids"]) == ("phantom_backfill", "m", ["a"])
    assert counts(facts)["backfill_available"] == 3


def test_backfill_on_a_tier_that_the_site_rules_out_names_the_gpus():
    facts = machine("ab", [slot("ab"), slot("ab", "backfill2", backfill=True)])
    [finding] = tallied(facts, backfill_tiers=["prioritized"]).findings
    assert (finding.code, finding.evidence["gpu_ids"]) == ("backfill_policy", ["a", "b"])
    assert codes(facts) == set()


def test_a_silent_machine_is_unknown_and_later_missing():
    facts = machine(holders=[claim("a")], silent_since=NOW)
    assert counts(facts, now=NOW + timedelta(minutes=29)) == {"unknown": 4}
    assert tallied(facts, now=NOW + timedelta(minutes=30)).groups[0].reasons == {"missing": 4}


def test_an_excluded_machine_is_in_no_count_but_stays_visible():
    snapshot = tallied(machine(), machines=[{"pattern": "M*", "reason": "test rig", "exclude": True}])
    assert (snapshot.groups, snapshot.excluded) == ([], "test rig")
    assert [(finding.code, finding.evidence["units"]) for finding in snapshot.findings] == [("excluded", 4)]


def test_a_pattern_gives_an_owner_class():
    rules = [{"pattern": "m", "reason": "bought by the centre", "owner_class": "centre"}]
    assert [tallied(machine(name=name), machines=rules).owner_class for name in "mx"] == ["centre", None]


def test_a_node_that_breaks_an_invariant_goes_out_as_unknown():
    facts = node(devices=[resource(), resource()])
    assert (counts(facts), codes(facts)) == ({"unknown": 8}, {"invariant_broken"})
