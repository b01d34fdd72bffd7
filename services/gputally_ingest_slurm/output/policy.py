"""The few records that say who may run where: partitions, reservations, QOS and slurm.conf."""

from dataclasses import dataclass, field
from typing import Any

import msgspec

from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.notation import UNLIMITED
from gputally_ingest_slurm.output.records import Number, Words, number, words

Object = dict[str, Any]
JOBS = "jobs"
"""Stands beside the TRES in a QOS's limits, for the number of running jobs."""
_PER_CPU = 2**63


def at(found: Any, path: str) -> Any:
    for name in path.split("."):
        found = found.get(name) if isinstance(found, dict) else None
    return found


def amount(found: Object, path: str) -> int:
    return number(msgspec.convert(at(found, path), Number))


def names(found: Object, path: str) -> tuple[str, ...]:
    listed = words(msgspec.convert(at(found, path), Words))
    return () if listed == ("ALL",) else listed


def _limit(found: Object, path: str) -> int:
    """Here 0 is a limit, and only one that is not set is none."""
    value = at(found, path)
    return UNLIMITED if value is None or at(value, "set") is False else amount(found, path)


def _memory(found: Object, group: str) -> tuple[int, int]:
    """For each CPU, and for each node. v0.0.39 has one number, whose top bit tells which it is."""
    if at(found, f"{group}.partition_memory_per_node") is not None:
        per_cpu, per_node = (amount(found, f"{group}.partition_memory_per_{each}") for each in ("cpu", "node"))
        return per_cpu % UNLIMITED, per_node % UNLIMITED
    raw = int(at(found, f"{group}.memory_per_cpu") or 0)
    return (raw % _PER_CPU, 0) if raw & _PER_CPU else (0, raw)


class Partition:
    def __init__(self, found: Object) -> None:
        self.name = msgspec.convert(found["name"], str)
        self.state = "+".join(names(found, "partition.state")) or None
        """The JSON of 23.02 has none."""
        self.flags = names(found, "flags")
        self.flags_known = "flags" in found
        self.preempt_mode = names(found, "preempt_mode")
        self.tier = amount(found, "priority.tier")
        self.groups = names(found, "groups.allowed")
        self.accounts, self.denied_accounts = names(found, "accounts.allowed"), names(found, "accounts.deny")
        self.allowed_qos, self.denied_qos = names(found, "qos.allowed"), names(found, "qos.deny")
        self.qos = "".join(names(found, "qos.assigned"))
        self.submit_hosts = names(found, "nodes.allowed_allocation")
        self.select_type = names(found, "select_type")
        self.min_nodes, self.max_nodes = amount(found, "minimums.nodes"), _limit(found, "maximums.nodes")
        self.max_minutes = _limit(found, "maximums.time")
        self.default_minutes = amount(found, "defaults.time") or self.max_minutes
        self.cpus_per_node = _limit(found, "maximums.cpus_per_node")
        self.cpus_per_socket = _limit(found, "maximums.cpus_per_socket")
        self.default_memory, self.max_memory = _memory(found, "defaults"), _memory(found, "maximums")
        self.job_defaults = notation.tres(at(found, "defaults.job") or "")
        self.exclusive = "".join(names(found, "partition.exclusive")) or self._exclusive(found)
        """NO, NODE, USER or TOPO."""

    def _exclusive(self, found: Object) -> str:
        if 0 in (at(found, "maximums.oversubscribe.jobs"), at(found, "maximums.shares")):
            return "NODE"
        return "USER" if "EXCLUSIVE_USER" in self.flags else "TOPO" if "EXCLUSIVE_TOPO" in self.flags else "NO"


class Reservation:
    def __init__(self, found: Object) -> None:
        self.name = msgspec.convert(found["name"], str)
        self.start, self.end = amount(found, "start_time"), amount(found, "end_time") or UNLIMITED
        self.nodes = frozenset(notation.hosts(found.get("node_list") or ""))
        self.flags = names(found, "flags")
        self.users, self.accounts, self.groups = (names(found, each) for each in ("users", "accounts", "groups"))
        has_gres = any(name.startswith("gres") for name in notation.tres(found.get("tres") or ""))
        parts = () if has_gres else found.get("core_specializations") or ()
        self.cores = {part["node"]: len(notation.numbers(part["core"])) for part in parts}
        """On the nodes that it takes only a part of. One that takes GPUs counts as taking all."""


@dataclass
class Qos:
    """Limits by TRES. `used` is by "" for the group, or by "user NAME" and "account NAME"; None if it is not given."""

    name: str
    group: dict[str, int] = field(default_factory=dict)
    per_user: dict[str, int] = field(default_factory=dict)
    per_account: dict[str, int] = field(default_factory=dict)
    per_job: dict[str, int] = field(default_factory=dict)
    per_node: dict[str, int] = field(default_factory=dict)
    least: dict[str, int] = field(default_factory=dict)
    max_minutes: int = UNLIMITED
    is_whole: bool = True
    """scontrol shows the limits for each user and account only beside their use, so not for a QOS that has had none."""
    used: dict[str, dict[str, int]] | None = None

    @property
    def on_one_job(self) -> tuple[dict[str, int], ...]:
        """The limits that bind even the first job of a new user."""
        return self.per_job, self.per_node, self.per_user, self.per_account

    @classmethod
    def of(cls, found: Object) -> "Qos":
        """From slurmdbd's JSON, or from the fields of this class, which the reader of text gives."""
        if "limits" not in found:
            return msgspec.convert(found, cls)

        def limits(path: str, jobs: str = "") -> dict[str, int]:
            items = at(found, f"limits.{path}") or ()
            given = {"/".join(filter(None, (each["type"], each.get("name")))): int(each["count"]) for each in items}
            given[JOBS] = _limit(found, f"limits.max.{jobs}")
            return {name: most for name, most in given.items() if 0 <= most < UNLIMITED}

        return cls(
            msgspec.convert(found["name"], str),
            group=limits("max.tres.total", "active_jobs.count"),
            per_user=limits("max.tres.per.user", "jobs.active_jobs.per.user"),
            per_account=limits("max.tres.per.account", "jobs.active_jobs.per.account"),
            per_job=limits("max.tres.per.job"),
            per_node=limits("max.tres.per.node"),
            least=limits("min.tres.per.job"),
            max_minutes=_limit(found, "limits.max.wall_clock.per.job"),
        )


class Config:
    """slurm.conf, as `scontrol show config` or slurmrestd gives it."""

    def __init__(self, found: Object) -> None:
        self._found = found

    def has(self, name: str, word: str) -> bool:
        return any(word in each for each in self.words(name))

    def words(self, name: str) -> list[str]:
        value = self._found.get(name)
        given = value if isinstance(value, list) else str(value or "").split(",")
        return [word for each in given if (word := str(each).lower()) not in ("", "none", "(null)")]

    def amount(self, name: str) -> int:
        """0 if it is not set, or unlimited."""
        value = self._found.get(name)
        text = str(at(value, "number") if isinstance(value, dict) else value)
        return int(text) if text.isdecimal() and int(text) < UNLIMITED else 0

    @property
    def job_defaults(self) -> dict[str, int]:
        given = notation.tres(str(self._found.get("JobDefaults") or ""))
        return {name: most for name in ("DefCpuPerGPU", "DefMemPerGPU") if (most := self.amount(name))} | given
