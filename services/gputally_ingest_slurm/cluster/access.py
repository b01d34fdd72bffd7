"""Which partitions take which jobs, and whose jobs are preempted."""

from fnmatch import fnmatchcase

from gputally_ingest_slurm.cluster.node_state import Doubt
from gputally_ingest_slurm.output.policy import JOBS, Partition, Qos
from gputally_ingest_slurm.output.snapshot import Snapshot
from gputally_ingest_slurm.settings import SlurmSettings

CLOSING_FLAGS = ("ROOT_ONLY", "REQ_RESV")
_HARMLESS_FLAGS = {
    *("DEFAULT", "HIDDEN", "NO_ROOT", "LLN", "PDOI", "SCHED_FAILED", "SCHED_CLEARED", "EXCLUSIVE_USER"),
    "EXCLUSIVE_TOPO",
}


class Access:
    def __init__(self, snapshot: Snapshot, settings: SlurmSettings) -> None:
        self._snapshot, self._settings, self._config = snapshot, settings, snapshot.config
        config = snapshot.config
        self.limits_apply = not config or any(config.has("AccountingStorageEnforce", w) for w in ("limits", "safe"))

    def qos_of(self, partition: Partition, job_qos: str | None = None) -> list[Qos]:
        """Those that can be read, the partition's first."""
        names = dict.fromkeys((partition.qos, job_qos or self._settings.ordinary_qos)) if self.limits_apply else ()
        return [self._snapshot.qos[name] for name in names if name in self._snapshot.qos]

    def doubt_about_qos(self, qos: str | None) -> Doubt | None:
        if not qos or not self.limits_apply or qos in self._snapshot.qos:
            return None
        return None if any(fnmatchcase(qos, pattern) for pattern in self._settings.unlimited_qos) else ("qos", qos)

    def doubt(self, partition: Partition) -> Doubt | None:
        if partition.state is None:
            return "partitions", partition.name
        odd = [flag for flag in partition.flags if flag not in (*_HARMLESS_FLAGS, *CLOSING_FLAGS)]
        odd += [] if partition.exclusive in ("NO", "NODE", "USER") else [f"Exclusive={partition.exclusive}"]
        odd += [] if partition.state == "UP" else [partition.state]
        if odd:
            return "state", f"{odd[0]} of partition {partition.name}"
        return self.doubt_about_qos(partition.qos)

    def gives_whole_nodes(self, partition: Partition) -> bool:
        return partition.exclusive == "NODE" or bool(self._config and self._config.has("SelectType", "linear"))

    def evicts(self, partition: Partition, beside: list[Partition]) -> bool:
        """A job that is preempted by being suspended keeps its GPUs."""
        return "SUSPEND" not in partition.preempt_mode and self.is_preempted(partition, beside)

    def closed(self, partition: Partition) -> str | None:
        """Why it starts no user's job."""
        if partition.state in ("DOWN", "DRAIN", "INACTIVE"):
            return "partition_down"
        shut = 0 in (partition.max_nodes, partition.cpus_per_node, partition.cpus_per_socket)
        return "partition_closed" if shut or any(flag in partition.flags for flag in CLOSING_FLAGS) else None

    def owners(self, partition: Partition) -> list[str]:
        """Whom it is for, if it does not take the ordinary job."""
        settings, found = self._settings, list[str]()
        if set(partition.accounts).isdisjoint(settings.ordinary_accounts):
            found += partition.accounts
        if set(partition.groups).isdisjoint(settings.ordinary_groups):
            found += partition.groups
        if settings.ordinary_qos not in partition.allowed_qos:
            found += partition.allowed_qos
        refuses = (
            settings.ordinary_qos in partition.denied_qos
            or (settings.ordinary_accounts and set(settings.ordinary_accounts) <= set(partition.denied_accounts))
            or partition.min_nodes > 1
            or partition.max_minutes < settings.smallest_minutes
            or any(map(self._refuses_the_smallest, self.qos_of(partition)))
        )
        return found or ([f"certain jobs of partition {partition.name}"] if refuses else [])

    def _refuses_the_smallest(self, qos: Qos) -> bool:
        limits = qos.on_one_job
        return (
            qos.max_minutes < self._settings.smallest_minutes
            or any(limit.get(name) == 0 for limit in limits for name in ("gres/gpu", "cpu", "node", "mem", JOBS))
            or any(least > 1 or ":" in name for name, least in qos.least.items())
        )

    def is_preempted(self, partition: Partition, beside: list[Partition]) -> bool:
        """`beside` are all the partitions of one node. A PreemptMode binds only below a higher tier."""
        if partition.name in self._settings.backfill_partitions:
            return True
        if self._config and not self._config.has("PreemptType", "preempt/partition_prio"):
            allowed = set(partition.allowed_qos)
            return bool(allowed) and allowed <= set(self._settings.backfill_qos)
        if not {"OFF", "DISABLED"}.isdisjoint(partition.preempt_mode) or partition.preempt_mode == ("GANG",):
            return False
        return any(other.tier > partition.tier for other in beside)
