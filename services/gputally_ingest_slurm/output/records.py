"""Nodes and jobs, with the fields and names of Slurm's JSON from v0.0.39 on. Other fields are never decoded."""

from typing import Annotated

from msgspec import Meta, Struct

from gputally_ingest_slurm.output.notation import UNLIMITED

Count = Annotated[int, Meta(ge=0, le=UNLIMITED)]


class FlaggedNumber(Struct, gc=False, frozen=True):
    set: bool = True
    infinite: bool = False
    number: float = 0


Number = int | FlaggedNumber | None
Words = tuple[str, ...] | str | None


def number(value: Number) -> int:
    """0 where it is not set."""
    if isinstance(value, FlaggedNumber):
        return UNLIMITED if value.infinite else int(value.number) if value.set and 0 < value.number < UNLIMITED else 0
    return value if value and 0 < value <= UNLIMITED else 0


def words(value: Words) -> tuple[str, ...]:
    return tuple(filter(None, value.split(","))) if isinstance(value, str) else value or ()


class Node(Struct, gc=False, frozen=True, kw_only=True):
    name: Annotated[str, Meta(min_length=1)]
    state: tuple[str, ...]
    gres: str
    gres_used: str | None = None
    partitions: Words = None
    features: Words = None
    active_features: Words = None
    owner: str | None = None
    mcs_label: str | None = None
    reason: str | None = None
    instance_type: str | None = None
    tres: str | None = None
    cpus: Count
    effective_cpus: Count | None = None
    alloc_cpus: Count
    sockets: Count = 0
    cores: Count = 0
    threads: Count = 1
    real_memory: Count
    specialized_memory: Count = 0
    alloc_memory: Count
    temporary_disk: Count = 0


class Job(Struct, gc=False, frozen=True, kw_only=True):
    job_id: int
    job_state: tuple[str, ...] | str
    state_reason: str | None = None
    array_job_id: Number = None
    array_task_id: Number = None
    array_task_string: str | None = None
    het_job_id: Number = None
    user_name: str | None = None
    user_id: int | None = None
    account: str | None = None
    partition: str = ""
    qos: str | None = None
    flags: tuple[str, ...] = ()
    priority: Number = None
    nodes: str | None = None
    gres_detail: tuple[str, ...] | None = None
    scheduled_nodes: str | None = None
    resv_name: str | None = None
    submit_time: Number = None
    eligible_time: Number = None
    start_time: Number = None
    end_time: Number = None
    preempt_time: Number = None
    time_limit: Number = None
    time_minimum: Number = None
    node_count: Number = None
    max_nodes: Number = None
    cpus: Number = None
    tasks: Number = None
    tasks_per_node: Number = None
    cpus_per_task: Number = None
    memory_per_cpu: Number = None
    memory_per_node: Number = None
    cpus_per_tres: str | None = None
    memory_per_tres: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None
    tres_alloc_str: str | None = None
    features: str | None = None
    required_nodes: str | None = None
    excluded_nodes: str | None = None
    dependency: str | None = None
    licenses: str | None = None
    shared: Words = None

    @property
    def state(self) -> str:
        return self.job_state if isinstance(self.job_state, str) else "".join(self.job_state[:1])

    @property
    def name(self) -> str:
        """As squeue shows it. The waiting tasks of an array go by the array's id."""
        if not (array := number(self.array_job_id)):
            return str(self.job_id)
        return str(array) if self.array_task_string else f"{array}_{number(self.array_task_id)}"

    @property
    def user(self) -> str | None:
        """A machine that does not know the user, such as slurmrestd's, gives no name."""
        return self.user_name or (None if self.user_id is None else str(self.user_id))
