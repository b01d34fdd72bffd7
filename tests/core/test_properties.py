"""The invariants, over arbitrary and contradictory facts."""

from hypothesis import given, settings
from hypothesis import strategies as st

from gputally.base import KINDS, STATES
from gputally.facts import Device, Holder, NodeFacts, Promise, Slot, Taint
from gputally_core.views.explain import trace
from tests.core.builders import GIB, NOW, fit, ledger_of, snapshot_of, tallied

seeded = settings(max_examples=250, derandomize=True, deadline=None, database=None)
IDS = st.sampled_from("abcd")
small = st.integers(0, 9)
amounts = st.dictionaries(IDS, small, max_size=4)


def seldom(value, usually=None):
    return st.sampled_from([usually] * 7 + [value])


taints = st.lists(st.builds(Taint, key=IDS, sort=st.sampled_from(["ordinary", "dedicating", "blocking"])), max_size=1)
devices = st.builds(
    Device,
    id=IDS,
    count=small,
    model=st.sampled_from(["A100", "unknown"]),
    kind=st.sampled_from(KINDS[:2]),
    resource=st.sampled_from([None, "x"]),
    faults=st.dictionaries(st.sampled_from(["unhealthy", "offline"]), small, max_size=1),
    exhausted=st.dictionaries(st.just("gpu_memory"), small),
    usage_known=seldom(False, True),
    owners=seldom(["p"], []),
    taints=st.one_of(st.just([]), st.just([]), taints),
)
slots = st.builds(
    Slot,
    name=IDS,
    backfill=st.booleans(),
    blocked=seldom("draining"),
    offers=st.none() | amounts,
    cpu_milli=st.none() | st.integers(-200, 9000),
    memory_bytes=st.none() | st.integers(-GIB, 2 * GIB),
    jobs=st.none() | st.integers(-1, 12),
)
holders = st.builds(Holder, id=IDS, units=amounts, backfill=st.booleans(), evicting=st.booleans())
promises = st.builds(Promise, units=amounts, priority=st.integers(-1, 1), cpu_milli=st.integers(0, 500))
nodes = st.builds(
    NodeFacts,
    name=IDS,
    devices=st.lists(devices, min_size=1, max_size=4, unique_by=lambda device: device.id),
    holders=st.lists(holders, max_size=2),
    slots=st.lists(slots, min_size=1, max_size=3),
    promises=st.lists(promises, max_size=1),
    taints=st.one_of(st.just([]), taints),
    blocked=seldom("cordoned"),
    unreadable=seldom(True, False),
    silent_since=seldom(NOW),
    physical_gpus=st.none() | small,
)


@seeded
@given(nodes)
def test_any_facts_give_valid_counts_without_the_safety_net(facts):
    snapshot = tallied(facts)
    assert "invariant_broken" not in {finding.code for finding in snapshot.findings}
    assert sum(group.total for group in snapshot.groups) == sum(device.count for device in facts.devices)
    for group in snapshot.groups:
        states = [getattr(group, state) for state in STATES]
        assert min(states) >= 0 and sum(states) == group.total
        assert group.backfill_available <= group.free + group.reserved
        assert group.largest_free_block <= group.free
    for device in facts.devices:
        held = sum(holder.units.get(device.id, 0) for holder in facts.holders)
        free = sum(units.count for units in snapshot.units if (units.device, units.state) == (device.id, "free"))
        assert free <= max(0, device.count - held - sum(device.faults.values()))
    assert {units.state for units in snapshot.units} <= {step.topic for step in trace(snapshot)}
    assert all(finding.message and finding.remedy and finding.evidence for finding in snapshot.findings)


@seeded
@given(nodes, st.sampled_from(KINDS[:2]))
def test_free_is_how_many_smallest_jobs_fit(facts, kind):
    # Only a Kubernetes node has nominated pods, and it has one slot.
    facts = facts.model_copy(update={"slots": facts.slots[:1]}) if facts.promises else facts
    answer = fit(facts, kind=kind)
    assert answer.placements == sum(group.free for group in tallied(facts).groups if group.kind == kind)
    assert answer.placements_by_eviction >= answer.placements
    assert answer.placements or answer.why_not


@settings(seeded, max_examples=60)
@given(st.lists(nodes | IDS, min_size=2, max_size=8))
def test_adjusted_sums_equal_a_fresh_count(changes):
    ledger, standing = ledger_of(), {}
    fresh = ledger_of()
    for change in changes:
        if isinstance(change, str):
            ledger.remove(change)
            standing.pop(change, None)
        else:
            ledger.put(change, NOW)
            standing[change.name] = change
        snapshot_of(ledger)
    for facts in standing.values():
        fresh.put(facts, NOW)
    assert snapshot_of(ledger) == snapshot_of(fresh)
