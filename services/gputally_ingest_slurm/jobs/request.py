"""What a job asks for, whether a batch script says it or a waiting job's record."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal, NamedTuple

from gputally.fit import JobShape
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_slurm.cluster.gpus import SHARED_GRES, unit_of
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.records import FlaggedNumber, Job, number, words

Per = Literal["node", "task", "job"]


class GpuRequest(NamedTuple):
    type: str | None
    amount: int


@dataclass(slots=True)
class Request:
    """0 stands for a number that was not given. Memory is in MB."""

    gpus: dict[Per, GpuRequest] = field(default_factory=dict)
    partitions: tuple[str, ...] = ()
    min_nodes: int = 0
    max_nodes: int = 0
    tasks: int = 0
    tasks_per_node: int = 0
    cpus_per_task: int = 0
    cpus_per_gpu: int = 0
    memory: tuple[Literal["node", "cpu", "gpu"], int] | None = None
    """0 for each node is all of it."""
    disk: int = 0
    minutes: int = 0
    least_minutes: int = 0
    constraint: str = ""
    nodes: tuple[str, ...] = ()
    excluded: frozenset[str] = frozenset()
    exclusive: str = ""
    """`node` or `user`."""
    user: str | None = None
    groups: frozenset[str] = frozenset()
    """The Unix groups of `user`."""
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    copies: int = 1
    """The tasks of an array that may run at once."""
    last_index: int = 0
    held: str | None = None
    """Why it would not start now on an empty cluster."""
    doubts: list[str] = field(default_factory=list)
    """What it asks for that is not judged."""
    job: Job | None = None

    def ask(self, per: Per, text: str) -> None:
        """Adds a request for gres."""
        wanted = [each for each in notation.gres(text) if each.amount and each.name not in ("cpu", "none")]
        gpus = [GpuRequest(each.type, each.amount) for each in wanted if each.name == "gpu"]
        if gpus:
            self.gpus[per] = gpus[0]
        if len(gpus) > 1:
            self.doubts.append("several types of GPU")
        self.doubts += [f"the gres {each.name}" for each in wanted if each.name != "gpu"]

    @property
    def gpu_type(self) -> str | None:
        return next((each.type for each in self.gpus.values() if each.type), None)

    def amount(self, per: Per) -> int:
        return self.gpus[per].amount if per in self.gpus else 0

    def shape(self, cluster: Cluster) -> tuple[JobShape, int]:
        """Its part on one node, were it spread evenly, and the number of nodes."""
        largest = cluster.largest_node
        nodes = max(1, self.min_nodes, len(self.nodes))
        if self.tasks_per_node:
            nodes = max(nodes, -(-self.tasks // self.tasks_per_node))
        tasks = self.tasks or nodes * (self.tasks_per_node or 1)
        total = self.amount("job") or tasks * self.amount("task")
        if not self.amount("node") and largest and (not self.max_nodes or self.job):
            nodes = max(nodes, -(-total // largest))
        gpus = max(1, self.amount("node") or -(-total // nodes))
        cpus = gpus * self.cpus_per_gpu or -(-tasks // nodes) * (self.cpus_per_task or 1)
        per, memory = self.memory or ("node", 0)
        memory *= {"node": 1, "cpu": cpus, "gpu": gpus}[per]
        backfill = bool(self.partitions) and cluster.preempted_everywhere.issuperset(self.partitions)
        owner = next(filter(None, map(cluster.owner_of.get, self.partitions)), None)
        return _shape(self.gpu_type, gpus, cpus, memory, owner, backfill, cluster.catalogue), nodes


@lru_cache(maxsize=4096)
def _shape(
    name: str | None, gpus: int, cpus: int, memory: int, owner: str | None, backfill: bool, catalogue: Catalogue
) -> JobShape:
    unit = unit_of(name, catalogue)
    size = None if unit.profile else catalogue.named_memory(name or "")
    model = f"{unit.model}-{size}GB" if size else unit.model
    return JobShape(
        gpus=min(gpus, 1_000_000),
        model=model if catalogue.knows(unit.model) else None,
        kind=unit.kind,
        profile=unit.profile,
        cpu=str(min(cpus, 10**6)),
        memory=f"{min(memory, 2**32)}Mi" if memory else None,
        project=owner[:400] if owner else None,
        backfill=backfill,
    )


def array_tasks(text: str) -> tuple[int, int]:
    """How many tasks "1-9:2,20%4" has, and how many may run at once."""
    ranges, _, most = text.strip("[]").partition("%")
    count = 0
    for part in ranges.split(","):
        span, _, step = part.partition(":")
        first, _, last = span.partition("-")
        if part.endswith("..."):  # Slurm cuts a long list.
            break
        if int(last or first) < int(first) or int(step or 1) < 1:
            raise ValueError(f"the range {part} is empty")
        count += (int(last or first) - int(first)) // int(step or 1) + 1
    return max(1, count), max(1, min(count, int(most or 0) or count))


def wants_gpus(job: Job) -> bool:
    asked = f"{job.tres_per_node}{job.tres_per_job}{job.tres_per_task}{job.tres_per_socket}"
    return "gpu" in asked or any(name in asked for name in SHARED_GRES)


def request_of(job: Job) -> Request:
    """Raises ValueError if the record cannot be read."""
    request = Request(
        partitions=words(job.partition),
        min_nodes=number(job.node_count),
        max_nodes=number(job.max_nodes),
        tasks=number(job.tasks),
        tasks_per_node=number(job.tasks_per_node),
        cpus_per_task=number(job.cpus_per_task),
        minutes=number(job.time_limit),
        least_minutes=number(job.time_minimum),
        constraint=job.features or "",
        nodes=tuple(notation.hosts(job.required_nodes or "")),
        excluded=frozenset(notation.hosts(job.excluded_nodes or "")),
        exclusive={"none": "node", "user": "user"}.get("".join(words(job.shared)), ""),
        user=job.user,
        account=job.account or None,
        qos=job.qos or None,
        reservation=job.resv_name or None,
        job=job,
    )
    request.ask("node", job.tres_per_node or job.tres_per_socket or "")
    request.ask("job", job.tres_per_job or "")
    request.ask("task", job.tres_per_task or "")
    if request.amount("job") and request.tasks <= max(1, request.min_nodes) and not request.amount("task"):
        request.tasks = request.max_nodes = 0  # These are Slurm's first guess, and it uses more nodes if it must.
    request.cpus_per_gpu = sum(each.amount for each in notation.gres(job.cpus_per_tres or ""))
    per_node = job.memory_per_node
    if per_gpu := sum(each.amount for each in notation.gres(job.memory_per_tres or "")):
        request.memory = "gpu", per_gpu
    elif per_cpu := number(job.memory_per_cpu):
        request.memory = "cpu", per_cpu
    elif per_node.set if isinstance(per_node, FlaggedNumber) else per_node is not None:
        request.memory = "node", number(per_node)
    if number(job.het_job_id):
        request.doubts.append("a heterogeneous job")
    if job.licenses:
        request.doubts.append("licenses")
    return request
