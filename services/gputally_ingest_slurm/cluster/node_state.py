"""One node as the scheduler sees it: what is left on it, and what is coming. Counting and judging both start here."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gputally_ingest_slurm.cluster.gpus import Gpus, Taken
from gputally_ingest_slurm.output.policy import Config, Partition, Reservation
from gputally_ingest_slurm.output.records import Job, Node, number

# The first that applies is the reason.
BLOCKING = {
    **dict.fromkeys(("POWERED_DOWN", "POWERING_DOWN", "FUTURE"), "powered_down"),
    **dict.fromkeys(("REBOOT_ISSUED", "POWERING_UP"), "booting"),
    "INVALID_REG": "invalid_registration",
    **dict.fromkeys(("MAINTENANCE", "MAINT"), "maintenance"),
    **dict.fromkeys(("DOWN", "ERROR"), "down"),
    "NOT_RESPONDING": "not_responding",
    **dict.fromkeys(("DRAIN", "FAIL", "POWER_DRAIN", "REBOOT_REQUESTED"), "draining"),
    **dict.fromkeys(("POWER_DOWN", "POWER_DOWN_ASAP", "POWER_DOWN_FORCE"), "draining"),
    "COMPLETING": "completing",
}
PLAN_MARGIN_SECONDS = 60
"""The backfill scheduler rounds its plans down by up to this much (bf_resolution)."""
WORKING = {"IDLE", "MIXED", "ALLOCATED"}
HARMLESS = {*WORKING, "CLOUD", "DYNAMIC_NORM", "DYNAMIC_FUTURE", "DYNAMIC", "RESERVED", "PLANNED"}


Doubt = tuple[str, str]
"""The sort of thing that is not known (usage, state, partitions, reservations, plans or qos), and its name."""


class Share(NamedTuple):
    """A running job's part of one node."""

    job: Job
    nodes: int
    gpus: Taken | None


@dataclass(slots=True)
class NodeState:
    node: Node
    gpus: Gpus
    partitions: list[Partition]
    blocked: str | None
    doubt: Doubt | None
    """Set if the node itself shows something that is not understood."""
    used: list[int]
    """For each of its types of GPU."""
    shares: list[Share] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)
    plans: list[tuple[int, Job]] = field(default_factory=list)
    """When each waiting job is expected to start here."""

    @property
    def idle(self) -> list[int]:
        return [max(0, each.total - used) for each, used in zip(self.gpus, self.used, strict=True)]

    @property
    def cpus(self) -> int:
        return self.node.effective_cpus or self.node.cpus

    @property
    def memory(self) -> int:
        return max(0, self.node.real_memory - self.node.specialized_memory)

    @property
    def threads(self) -> int:
        """CPUs in a core. A site may count cores as its CPUs."""
        node = self.node
        return 1 if node.cpus == node.sockets * node.cores else max(1, node.threads)

    def cpu_step(self, partition: Partition, config: Config | None) -> int:
        """A job takes whole cores, or whole sockets under CR_Socket."""
        chosen = [word.lower() for word in partition.select_type if word != "NONE"]
        unit = " ".join(chosen or (config.words("SelectTypeParameters") if config else ()))
        if "socket" in unit:
            return self.threads * max(1, self.node.cores)
        return self.threads

    def allowed_cpus(self, partition: Partition) -> int:
        return min(self.cpus, partition.cpus_per_node, partition.cpus_per_socket * max(1, self.node.sockets))

    def can_be_had_whole(self, partition: Partition) -> bool:
        return self.allowed_cpus(partition) == self.cpus

    def spare_cpus(self, partition: Partition, reserved_cores: int) -> int:
        idle = self.cpus - self.node.alloc_cpus - reserved_cores * self.threads
        if (allowed := self.allowed_cpus(partition)) < self.cpus:
            others = (job for job, nodes, _ in self.shares if nodes == 1 and job.partition != partition.name)
            held = sum(number(job.cpus) for job in others if job.state == "RUNNING")
            idle = min(idle, allowed - self.node.alloc_cpus + held)
        return max(0, idle)

    def reserved(self, start: int, end: int) -> list[Reservation]:
        return [each for each in self.reservations if each.start < end and each.end > start]

    def reserved_cores(self, reservations: list[Reservation]) -> int | None:
        """None if they take the whole node."""
        cores = [each.cores.get(self.node.name) for each in reservations]
        total = sum(filter(None, cores))
        return None if None in cores or (total and total * self.threads >= self.cpus) else total

    @property
    def owner(self) -> str | None:
        """The one user whose jobs may share it. A reader that does not know that user is given no name."""
        if self.node.owner:
            return self.node.owner.partition("(")[0]
        kept = {each.name for each in self.partitions if each.exclusive == "USER"}
        jobs = (job for job, _, _ in self.shares if job.partition in kept or (job.shared and "user" in job.shared))
        return next((job.user for job in jobs), None)

    @property
    def is_empty(self) -> bool:
        return not (self.node.alloc_cpus or self.node.alloc_memory or any(self.used) or self.shares)
