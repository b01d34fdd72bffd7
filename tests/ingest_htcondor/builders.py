"""Ads shaped as a real startd's, and what is counted from them."""

import re
from collections import Counter
from datetime import UTC, datetime

from gputally.base import STATES
from gputally_core.states.tally import tally
from gputally_ingest_htcondor.reading import read_objects
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of

NOW = 1_700_000_000
A, B, C, D = IDS = ["GPU-aaaaaaaa", "GPU-bbbbbbbb", "GPU-cccccccc", "GPU-dddddddd"]


def expr(text):
    return f"/Expr({text})/"


def nested(gpu_id):
    return "GPUs_" + re.sub("[-/]", "_", gpu_id)


def card(gpu_id, name="NVIDIA A100-SXM4-80GB", memory=81051, **more):
    return {nested(gpu_id): {"Id": gpu_id, "DeviceName": name, "GlobalMemoryMb": memory, "Capability": 8.0, **more}}


def slot(name="slot1", assigned=IDS, available=None, *, detected=IDS, host="m", **attributes):
    """A partitionable slot. An attribute given as None is left out."""
    available = assigned if available is None else available
    ad = {
        "MyType": "Machine",
        "Name": f"{name}@{host}",
        "Machine": host.rpartition("@")[2],
        "SlotType": "Partitionable",
        "State": "Unclaimed",
        "Activity": "Idle",
        "Start": True,
        "Cpus": 16,
        "Memory": 16384,
        "DaemonStartTime": NOW - 5000,
        "LastHeardFrom": NOW,
        "DetectedGPUs": ", ".join(detected),
        "AssignedGPUs": ",".join(assigned),
        "AvailableGPUs": [expr(nested(gpu_id)) for gpu_id in available],
        "GPUs": len(available),
    }
    for gpu_id in assigned:
        ad |= card(gpu_id)
    return {name: value for name, value in (ad | attributes).items() if value is not None}


def backfill(name="backfill2", *arguments, **attributes):
    usual = {"BackfillSlot": True, "Start": expr("TARGET.WantBackfill is true")}
    return slot(name, *arguments, **(usual | attributes))


def job(name, assigned, **attributes):
    usual = {"SlotType": "Dynamic", "State": "Claimed", "Activity": "Busy", "Cpus": 1, "Memory": 128}
    return slot(name, assigned, **(usual | attributes))


def observed(ads, **htcondor):
    return read_objects("pool", ads, Settings.model_validate({"htcondor": htcondor}))


def tallied(nodes, now=NOW):
    return [
        tally("pool", traits_of("htcondor"), node, Settings().rules, datetime.fromtimestamp(now, UTC)) for node in nodes
    ]


def counts_of(nodes, now=NOW):
    """The counts that are not zero; `unavailable` is given by its reasons."""
    sums = Counter()
    for group in (group for node in tallied(nodes, now) for group in node.groups):
        sums.update({name: getattr(group, name) for name in (*STATES, "backfill_available") if name != "unavailable"})
        sums.update(group.reasons)
    return dict(+sums)


def counts(ads, **htcondor):
    return counts_of(observed(ads, **htcondor).nodes)


def codes(ads, **htcondor):
    return {finding.code for node in tallied(observed(ads, **htcondor).nodes) for finding in node.findings}
