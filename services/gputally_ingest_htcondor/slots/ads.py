"""One startd ad, reduced to what bears on GPUs."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from gputally_ingest_htcondor.classads.attributes import (
    Attributes,
    expression,
    flag,
    lowered,
    number,
    seconds,
    text,
    version_of,
    words,
)
from gputally_ingest_htcondor.classads.expressions import evaluated
from gputally_ingest_htcondor.classads.long_form import UNREADABLE
from gputally_ingest_htcondor.slots.policy import Policies, Policy
from gputally_runtime.settings import Settings

Role = Literal["partitionable", "dynamic", "static", "daemon"]
Ids = tuple[str, ...]

MOST_UNITS = 4096
"""Of one machine. Its facts must fit in one message."""
STATES = frozenset(
    {"owner", "unclaimed", "matched", "claimed", "preempting", "backfill", "drained", "shutdown", "delete"}
)
PARENT_ROLES = ("partitionable", "static")
DAEMON_TYPES = ("startd", "startdaemon")
_SLOT_PREFIX = re.compile(r"[^@]*\d@(?=.)")
_PROPERTY_PREFIXES = ("gpus_", "cuda", "hip", "ocl")
_USUAL_SLOT_PREFIX = re.compile(r"slot\d+@", re.IGNORECASE)
_BEFORE_9_7 = re.compile(r"[0-8]\.|9\.[0-6]\.")
_OPEN = Policy()
_NOT_IN_A_NAME = re.compile(r"[^a-z0-9]")


class Properties(NamedTuple):
    """What GPU discovery says about one GPU."""

    product: str | None = None
    memory_mib: float | None = None
    card_memory_mib: float | None = None
    """Set by `-divide`, which leaves one share's memory in `memory_mib`."""
    capability: float | None = None
    bus: str | None = None
    uuid: str | None = None


@dataclass(slots=True, eq=False)
class Ad:
    machine: str
    name: str
    startd: str
    role: Role
    raw: Attributes
    """The attributes that are read only once the machine is put together."""
    started: float = 0
    heard: float = 0
    overdue: bool = False
    absent: bool = False
    malformed: list[str] = field(default_factory=list)
    """The attributes that could not be read."""
    state: str = ""
    backfill: bool | None = None
    """None where the attribute is missing and the name says nothing."""
    detected: Ids = ()
    assigned: Ids = ()
    available: Ids | None = None
    """As `key_of` spells ids."""
    gpus: float | None = None
    cpus: float | None = None
    memory_mb: float | None = None
    closed: str | None = None
    """Why its state lets it start no job."""
    policy: Policy = _OPEN

    @property
    def holds(self) -> bool:
        return self.role != "partitionable" and self.state in ("claimed", "preempting")


@lru_cache(maxsize=65536)
def key_of(gpu_id: str) -> str:
    """A GPU's id as it appears in the name of its nested ad."""
    return _NOT_IN_A_NAME.sub("_", gpu_id.lower())


def properties(ad: Attributes, prefix: str = "") -> Properties:
    get = ad.get
    return Properties(
        text(get(prefix + "devicename")),
        number(get(prefix + "globalmemorymb")),
        number(get(prefix + "devicememorymb")),
        number(get(prefix + "capability")),
        text(get(prefix + "devicepcibusid")),
        text(get(prefix + "deviceuuid")),
    )


def common_properties(ad: Attributes) -> Properties:
    """What holds for every GPU of the slot; old pools say `CUDADeviceName`."""
    return first_known([properties(ad, prefix) for prefix in _PROPERTY_PREFIXES])


def first_known(found: list[Properties]) -> Properties:
    return Properties._make(next(filter(None, values), None) for values in zip(*found, strict=True))


class AdReader:
    def __init__(self, settings: Settings) -> None:
        self._policies = Policies(settings)
        self._backfill = settings.htcondor.backfill_attribute.lower()
        self._backfill_names = tuple(pattern.lower() for pattern in settings.htcondor.backfill_slot_names)
        self._owners = settings.htcondor.owners_attribute.lower()

    def read(self, ad: Attributes, now: float | None = None) -> Ad | None:
        """None if it names no machine. Without `now`, expressions are judged as of the ad's own time."""
        get = ad.get
        name = text(get("name"))
        machine = text(get("machine")) or (name and name.rpartition("@")[2])
        if not machine:
            return None
        role = _role(ad)
        prefix = _SLOT_PREFIX.match(name) if name and role != "daemon" and not _has_startds_name(ad, name) else None
        startd = (name or machine)[prefix.end() if prefix else 0 :].lower()
        found = Ad(machine, name or machine, startd, role, ad)
        found.started = seconds(get("daemonstarttime"))
        found.heard = seconds(get("lastheardfrom")) or seconds(get("mycurrenttime"))
        found.absent = "absent" in ad and flag(ad["absent"])
        if UNREADABLE in ad:
            found.malformed.append("a line that is not an attribute")
        detected = get("detectedgpus")
        if number(detected) is None:
            found.detected = _ids(found, "DetectedGPUs", detected)
        if role != "daemon":
            if not name:
                found.malformed.append("Name")
            self._read_slot(found, now or found.heard)
        return found

    def _read_slot(self, slot: Ad, now: float) -> None:
        ad = slot.raw
        get = ad.get
        state = get("state")
        slot.state = state.strip().lower() if isinstance(state, str) else ""
        if slot.state not in STATES:
            slot.malformed.append("State")
        slot.assigned = _ids(slot, "AssignedGPUs", get("assignedgpus"))
        slot.gpus = _amount(slot, "GPUs", get("gpus"), now)
        slot.cpus = _amount(slot, "Cpus", get("cpus"), now)
        slot.memory_mb = _amount(slot, "Memory", get("memory"), now)
        if (marked := get(self._backfill)) is not None:
            slot.backfill = marked is True or flag(evaluated(marked, ad, now))
        elif "@" in slot.name and _named_backfill(slot.name.partition("@")[0], self._backfill_names):
            slot.backfill = True
        if owners := get(self._owners):
            ad[self._owners] = owners = evaluated(owners, ad, now)
            if not isinstance(owners, str | list | None) or expression(owners):
                slot.malformed.append(self._owners)
        if slot.role != "dynamic" and not slot.holds:
            slot.available = _available(slot, get("availablegpus"))
            if not isinstance(offline := get("offlinegpus"), str | list | None) and offline != 0:
                slot.malformed.append("OfflineGPUs")
            slot.closed = _closed_by_state(slot)
        if slot.role != "dynamic":
            self.judge(slot, now)

    def judge(self, slot: Ad, now: float) -> None:
        """Call it again for a later time if the slot's policy is `timed`."""
        partitionable = slot.role == "partitionable"
        slot.policy = self._policies.of(slot.raw, now, backfill=bool(slot.backfill), partitionable=partitionable)


def _has_startds_name(ad: Attributes, name: str) -> bool:
    """Before HTCondor 9.7, a startd's only static slot had no slotN@ before the startd's name."""
    if ad.get("totalslots") != 1 or _role(ad) != "static" or _USUAL_SLOT_PREFIX.match(name):
        return False
    return (version := version_of(ad)) is None or bool(_BEFORE_9_7.match(version))


def is_parent(ad: Attributes) -> bool:
    return _role(ad) in PARENT_ROLES and "name" in ad


def _role(ad: Attributes) -> Role:
    kind = ad.get("slottype")
    kind = kind.lower() if isinstance(kind, str) else ""
    if kind == "dynamic" or flag(ad.get("dynamicslot")):
        return "dynamic"
    if kind == "partitionable" or flag(ad.get("partitionableslot")):
        return "partitionable"
    return "daemon" if str(ad.get("mytype")).lower() in DAEMON_TYPES else "static"


@lru_cache(maxsize=1024)
def _named_backfill(prefix: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(prefix.lower(), pattern) for pattern in patterns)


def _closed_by_state(slot: Ad) -> str | None:
    ad = slot.raw
    if flag(ad.get("offline")):
        return "offline"
    if slot.state == "drained" or flag(ad.get("draining")):
        return "draining"
    if ad.get("slotbrokenreason") or str(ad.get("activity")).lower() == "broken":
        return "broken"
    return "owner" if slot.state == "owner" else None


def _amount(slot: Ad, name: str, value: object, now: float) -> float | None:
    if value is None or (type(value) is int and 0 <= value < 2**40):
        return value
    amount = number(evaluated(value, slot.raw, now))
    # A backfill slot's room goes below zero while it overlaps a primary job.
    if amount is None or (amount < 0 and slot.role != "partitionable"):
        slot.malformed.append(name)
        return None
    return amount


@lru_cache(maxsize=16384)
def _listed_ids(listed: str) -> Ids:
    return tuple(words(listed))


def _ids(ad: Ad, name: str, value: object) -> Ids:
    """From a string list, or from a list of references to nested ads as a StartDaemon ad has."""
    ids: list[str | None] | Ids
    if value is None:
        return ()
    if isinstance(value, str) and not value.startswith("/Expr("):
        if len(ids := _listed_ids(value)) <= MOST_UNITS:
            return ids
    elif isinstance(value, list) and len(value) <= MOST_UNITS:
        ids = [_id_of(member, ad.raw) for member in value]
        if all(ids):
            return tuple(filter(None, ids))
    ad.malformed.append(name)
    return ()


def _id_of(member: Any, ad: Attributes) -> str | None:
    if reference := expression(member):
        member = ad.get(reference.lower())
        if not isinstance(member, dict):
            return text(reference[5:].replace("_", "-")) if reference.lower().startswith("gpus_") else None
    if isinstance(member, dict):
        return text(member.get("Id") or lowered(member).get("id")) or (reference and text(reference[5:]))
    return text(member)


def _available(slot: Ad, value: object) -> Ids | None:
    if value is None:
        return None
    if isinstance(value, str) and (inside := (expression(value) or value).strip()).startswith("{"):
        value = [f"/Expr({word})/" for word in words(inside.strip("{}"))]
    return tuple(map(key_of, _ids(slot, "AvailableGPUs", value)))
