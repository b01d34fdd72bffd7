"""DRA objects, and a short way from objects to counts."""

from datetime import timedelta

from gputally.availability import SourceSnapshot
from gputally.base import STATES, utc_now
from gputally.fit import JobShape
from gputally_core.views.ledger import Ledger
from gputally_core.views.site import Site
from gputally_ingest_kubernetes.reading import read_objects
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of

NO_PODS = {"kind": "PodList", "items": []}
DRIVER = "gpu.nvidia.com"
A100 = "NVIDIA A100-SXM4-40GB"


def device(name, sort="gpu", *, product=A100, memory="40Gi", consumes=None, taints=(), **attributes):
    """`consumes` is a counter set's name and its amounts."""
    attributes = {"type": sort, "productName": product, **attributes}
    made = {
        "name": name,
        "attributes": {key: {"string": value} for key, value in attributes.items() if value},
        "capacity": {"memory": {"value": memory}},
        "taints": list(taints),
    }
    if consumes:
        made["consumesCounters"] = [{"counterSet": consumes[0], "counters": _counters(consumes[1])}]
    return made


def _counters(amounts):
    return {name: {"value": str(amount)} for name, amount in amounts.items()}


def cuttable_card(name):
    """The devices and counters of a card that can be had whole, in halves or in quarters."""

    def part(profile, quarters):
        cells = (name, {f"quarter-{quarter}": 1 for quarter in quarters})
        ids = {"profile": profile, "parentUUID": f"GPU-{name}"}
        return device(f"{name}-{len(quarters)}-{quarters[0]}", "mig", memory="10Gi", consumes=cells, **ids)

    every = {f"quarter-{quarter}": 1 for quarter in range(4)}
    halves = [part("3g.20gb", [start, start + 1]) for start in (0, 2)]
    quarters = [part("1g.10gb", [start]) for start in range(4)]
    return [device(name, uuid=f"GPU-{name}", consumes=(name, every)), *halves, *quarters], {name: every}


def resource_slice(node, devices, *, name=None, generation=1, slices=1, driver=DRIVER, counters=None):
    if isinstance(devices, int):
        devices = [device(f"gpu-{index}") for index in range(devices)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": devices}
    if counters:
        spec["sharedCounters"] = [{"name": key, "counters": _counters(each)} for key, each in counters.items()]
    metadata = {"name": name or f"{node}-{generation}"}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": metadata, "spec": spec}


def claim(name, node=None, devices=(), *, count=1, device_class=DRIVER, namespace="default", driver=DRIVER, **result):
    """Allocated if `devices` are named. Other keywords go into each result, as in `adminAccess=True`."""
    request = {"deviceClassName": device_class, "allocationMode": "ExactCount", "count": len(devices) or count}
    if result.get("adminAccess"):
        request["adminAccess"] = True
    made = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}},
    }
    if devices:
        results = [{"request": "gpu", "driver": driver, "pool": node, "device": each, **result} for each in devices]
        made["status"] = {"allocation": {"devices": {"results": results}}}
    return made


def uses(claim_name):
    """A pod's `resourceClaims`."""
    return [{"name": "gpu", "resourceClaimName": claim_name}]


def taint_rule(name, key="example.org/broken", effect="NoSchedule", **selector):
    spec = {"deviceSelector": selector, "taint": {"key": key, "effect": effect}}
    return {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "metadata": {"name": name},
        "spec": spec,
    }


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def with_status(thing, **status):
    return {**thing, "status": {**thing.get("status", {}), **status}}


def states(groups, **where):
    """The states that are not empty, summed over the matching groups."""
    chosen = [group for group in groups if all(getattr(group, name) == value for name, value in where.items())]
    return {state: count for state in STATES if (count := sum(getattr(group, state) for group in chosen))}


class Counted:
    """An observation after the real tally."""

    def __init__(self, observation, settings):
        self.observation = observation
        self.now, catalogue = utc_now(), load_catalogue(settings)
        self.ledger = Ledger(observation.source, traits_of("kubernetes"), settings.rules, catalogue)
        self.nodes = {facts.name: self.ledger.put(facts, self.now) for facts in observation.nodes}
        self.groups = [group for node in self.nodes.values() for group in node.groups]
        self.findings = [*observation.report.findings, *(f for node in self.nodes.values() for f in node.findings)]
        self.codes = {finding.code for finding in self.findings}
        self.cards = sum(node.physical_gpus or 0 for node in self.nodes.values())
        self.types = {(g.vendor, g.model, g.memory_gb, g.kind, g.profile): g.total for g in self.groups}
        self._site = Site(catalogue, traits_of)

    def states(self, **where):
        return states(self.groups, **where)

    def fit(self, **shape):
        until = self.now + timedelta(minutes=1)
        name = self.observation.source
        self._site.put_source(
            SourceSnapshot(source=name, type="kubernetes", status="fresh", as_of=self.now, valid_until=until)
        )
        for node in self.nodes.values():
            self._site.put_node(node)
        return self._site.fit(self.now, JobShape(**shape)).placements


def count(*objects, **kubernetes):
    """Keywords are settings of the `kubernetes` section."""
    settings = Settings(kubernetes=kubernetes)
    return Counted(read_objects("lab", objects, settings), settings)
