"""Small builders of facts, and a site made of them."""

from datetime import UTC, datetime, timedelta

from gputally.base import STATES
from gputally.facts import Device, Holder, NodeFacts, Resources, Slot
from gputally.fit import JobShape
from gputally.inventory import SourceReport
from gputally_core.rules import Rules
from gputally_core.states.tally import tally
from gputally_core.views.ledger import Ledger
from gputally_core.views.site import Site
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of

NOW = datetime(2026, 1, 1, tzinfo=UTC)
UNTIL = NOW + timedelta(minutes=1)
GPU = "nvidia.com/gpu"
GIB = 2**30
CATALOGUE = load_catalogue(Settings())


def resource(count=8, name=GPU, **more):
    return Device(**{"id": name, "resource": name, "count": count, "model": "H100", "memory_gb": 80, **more})


def pod(gpus, name="job", **more):
    return Holder(id=name, workload=name, units={GPU: gpus} if gpus else {}, **more)


def node(name="n", gpus=8, held=0, cpu=64_000, memory=512 * GIB, jobs=110, **more):
    slot = Slot(name=name, cpu_milli=cpu, memory_bytes=memory, jobs=jobs)
    usual = {"devices": [resource(gpus)], "holders": [pod(held)] if held else [], "slots": [slot]}
    return NodeFacts(name=name, **{**usual, **more})


def slot(offers, name="slot1", cores=16, **more):
    step = Resources(cpu_milli=1000)
    return Slot(name=name, offers={gpu: offers.count(gpu) for gpu in offers}, cpu_milli=cores * 1000, step=step, **more)


def claim(gpus, name="job", **more):
    return Holder(id=name, slot=name, units={gpu: gpus.count(gpu) for gpu in gpus}, **more)


def machine(gpus="abcd", slots=None, owners=(), name="m", **more):
    """Each letter is a GPU id."""
    devices = [Device(id=gpu, count=gpus.count(gpu), model="A100", owners=list(owners)) for gpu in dict.fromkeys(gpus)]
    return NodeFacts(name=name, devices=devices, slots=[slot(gpus)] if slots is None else slots, **more)


def type_of(facts):
    return "htcondor" if any(slot.offers is not None for slot in facts.slots) else "kubernetes"


def tallied(facts, now=NOW, **rules):
    return tally("s", traits_of(type_of(facts)), facts, Rules(**rules), now)


def counts(facts, **more):
    groups = tallied(facts, **more).groups
    sums = {name: sum(getattr(group, name) for group in groups) for name in (*STATES, "backfill_available")}
    return {name: count for name, count in sums.items() if count}


def codes(facts, **more):
    return {finding.code for finding in tallied(facts, **more).findings}


def ledger_of(*nodes, **rules):
    ledger = Ledger("s", traits_of(type_of(nodes[0]) if nodes else "kubernetes"), Rules(**rules), CATALOGUE)
    for facts in nodes:
        ledger.put(facts, NOW)
    return ledger


def snapshot_of(ledger):
    return ledger.snapshot(now=NOW, valid_until=UNTIL, report=SourceReport(), last_heartbeat=NOW)


def site_of(*nodes, **rules):
    ledger, site = ledger_of(*nodes, **rules), Site(CATALOGUE, traits_of)
    site.put_source(snapshot_of(ledger))
    for snapshot in ledger.nodes.values():
        site.put_node(snapshot)
    return site


def fit(*nodes, now=NOW, **shape):
    return site_of(*nodes).fit(now, JobShape(**shape))
