"""Counts and lists as they read in a sentence."""

import re
from collections.abc import Iterable

CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Control characters are spelled out, so that a terminal shows them instead of obeying them."""
    return CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


_UNAVAILABLE = {
    "start_false": "on a machine that refuses new jobs",
    "owner": "on a machine that its owner is using",
    "not_ready": "on a node that is not Ready",
    "tainted": "on a node whose taint blocks all jobs",
    "absent": "on a machine that is marked absent",
    "missing": "on a machine that has stopped reporting",
    "in_no_slot": "not assigned to any slot",
    "backfill_only": "assigned only to a backfill slot",
    "gpu_fault": "on a broken card",
    "broken": "in a broken slot",
    "resource_conflict": "in a slot whose resources another slot is using",
    "mig_mode": "in MIG mode but offered whole",
    "passthrough_only": "offered only to virtual machines",
    "down": "on a node that is down",
    "not_responding": "on a node that does not answer",
    "invalid_registration": "on a node that has less than it should",
    "maintenance": "under maintenance",
    "booting": "on a node that is booting",
    "completing": "on a node that is cleaning up after a job",
    "partition_down": "in a partition that is down",
    "partition_closed": "in a partition that is closed to users",
    "no_partition": "in no partition",
    "overlapped": "sharing hardware with a device in use",
}


def unavailable_because(reason: str) -> str:
    """A reason's code as words that follow a number of GPUs: "2 cordoned", "1 in a broken slot"."""
    return _UNAVAILABLE.get(reason) or reason.replace("_", " ")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(names: Iterable[str], most: int = 4) -> str:
    """ "a, b and c", or "a, b, c, d and 9 more"."""
    names = list(names)
    if len(names) > most:
        names[most:] = [f"{len(names) - most} more"]
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def size(amount: int) -> str:
    """Bytes, as "512 MiB" or "1.5 TiB"."""
    for power, unit in ((4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if amount >= 1024**power:
            return f"{amount / 1024**power:.4g} {unit}"
    return counted(amount, "byte")


def duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= size * 1.5:
            return f"{round(seconds / size)} {unit}"
    return f"{max(0, round(seconds))} s"
