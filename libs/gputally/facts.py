"""Scheduler-neutral facts about one GPU node. Ingest writes them; they decide no states and may contradict each other.

Facts hold nothing that changes while the node does not, such as the time of a poll, because a change is an event.
"""

from typing import Annotated, Literal

from pydantic import Field

from gputally.base import Count, MayGrow, Message, Time, UnitType
from gputally.findings import Finding

ABOVE_EVERY_JOB = 2**31
"""The priority of a promise that no job can take over, such as a reservation."""


class Taint(Message):
    key: str
    value: str = ""
    effect: str = "NoSchedule"
    sort: Annotated[Literal["ordinary", "blocking", "dedicating"], MayGrow("blocking")] = Field(
        "dedicating", description="Ordinary taints mean nothing, blocking ones stop everybody, dedicating ones reserve"
    )

    @property
    def label(self) -> str:
        return f"{self.key}={self.value}" if self.value else self.key


class Resources(Message):
    """What a job needs beside GPUs."""

    cpu_milli: Count = 0
    memory_bytes: Count = 0


class Device(UnitType):
    """Units that the scheduler does not tell apart: an extended resource, a DRA device, or an HTCondor GPU id."""

    id: str = Field(description="Unique on the node: the resource name, driver/pool/device, or the GPU id")
    count: Count = Field(1, description="The resource's capacity, or how often the id occurs")
    product: str | None = Field(None, description="The product's name as the source spells it")
    capability: float | None = Field(None, description="CUDA compute capability")
    resource: str | None = Field(None, description="The extended resource through which a pod asks for it")
    driver: str | None = Field(None, description="Its DRA driver")
    device_class: str | None = Field(None, description="A DRA DeviceClass that selects it")
    faults: dict[str, Count] = Field(
        default_factory=dict, description="Units out of service, held or not, by reason: unhealthy, offline, in_no_slot"
    )
    exhausted: dict[str, Count] = Field(
        default_factory=dict, description="Idle shares of cards that have nothing left to give: gpu_memory, gpu_cores"
    )
    most_per_job: Count | None = Field(None, description="The most of these units that one job can get")
    mixed: bool = Field(False, description="Its resource holds other models too, and a job cannot choose among them")
    usage_known: bool = Field(True, description="False without a complete list of pods or claims")
    owners: list[str] = Field(default_factory=list, description="Projects that have priority on it")
    taints: list[Taint] = Field(default_factory=list, description="DRA device taints")
    consumes: dict[str, Count] = Field(default_factory=dict, description="What it takes of the node's `counters`")
    counted: bool = Field(
        True, description="False for another way to cut hardware that is counted already; a job may still get it"
    )


class Holder(Resources):
    """A pod, claim or batch job that holds units. Backfill pods are listed even with none: eviction frees CPU."""

    id: str = Field(description="Unique on the node, and different for each job")
    workload: str = ""
    user: str | None = None
    project: str | None = None
    units: dict[str, Count] = Field(default_factory=dict, description="How many it holds, by device id")
    backfill: bool = False
    priority: int = 0
    slot: str | None = Field(None, description="The HTCondor slot that it runs in")
    phase: str | None = Field(None, description="Running, Pending, Claimed/Busy and the like")
    evicting: bool = Field(False, description="It is being preempted")
    since: Time | None = None
    utilisation: float | None = Field(None, description="Measured mean use of each of its GPUs, 0 to 1")
    idle_since: Time | None = Field(None, description="Set while it holds its GPUs and does not use them")


class OtherJob(Resources):
    """A job that holds no units, but takes CPU or memory beside them."""

    workload: str


class Promise(Resources):
    """A nominated pod, a planned job or a reservation. It keeps what it needs from jobs of equal or lower priority."""

    workload: str = ""
    priority: int = 0
    units: dict[str, Count] = Field(default_factory=dict)


class Slot(Message):
    """A place where a job can start, with the room left in it. A Kubernetes or Slurm node has one.

    In HTCondor it is each partitionable slot and each static slot that nobody has claimed.
    """

    name: str
    backfill: bool = False
    blocked: str | None = Field(None, description="Why it starts no job: draining, owner, start_false")
    offers: dict[str, Count] | None = Field(
        None, description="Units that it lists as available, by device id; null where it offers all that are not held"
    )
    cpu_milli: int | None = Field(None, description="Spare CPU; negative if overcommitted, null if not limited")
    memory_bytes: int | None = Field(None, description="Spare memory")
    disk_bytes: int | None = Field(None, description="Spare scratch disk; null if not known")
    jobs: int | None = Field(None, description="How many more jobs it takes: pod slots, or 1 for a static slot")
    step: Resources = Field(default_factory=Resources, description="Requests are rounded up to multiples of this")
    start: str | None = Field(None, description="An expression by which some jobs fare differently from others")
    restricted: bool = Field(False, description="It refuses the ordinary job, but would take certain others")
    jobs_limited_by: str = Field("job_slots", description="What sets `jobs`: job_slots, disk, slot_policy")
    gives_last_memory: bool = Field(False, description="A request is not rounded up where only that would not fit")


class NodeFacts(Message):
    name: str = Field(min_length=1)
    devices: list[Device] = Field(default_factory=list)
    holders: list[Holder] = Field(default_factory=list)
    other_jobs: list[OtherJob] = Field(
        default_factory=list, description="The few largest, while units are idle and CPU or memory is over half taken"
    )
    slots: list[Slot] = Field(default_factory=list)
    promises: list[Promise] = Field(default_factory=list)
    taints: list[Taint] = Field(default_factory=list)
    counters: dict[str, Count] = Field(default_factory=dict, description="The full size of each DRA shared counter")
    blocked: str | None = Field(None, description="Why it starts no job at all: cordoned, not_ready, absent")
    unreadable: bool = Field(False, description="One of its objects is malformed, so every unit is unknown")
    silent_since: Time | None = Field(None, description="Set once an HTCondor machine is missing or overdue")
    physical_gpus: Count | None = Field(None, description="Cards, where they can be counted")
    allocatable: Resources | None = Field(None, description="CPU and memory of the empty node")
    largest_slot: Count | None = Field(None, description="The most units in one HTCondor slot, where that is not all")
    instance_type: str | None = None
    labels: dict[str, str] = Field(default_factory=dict, description="The raw labels or attributes about GPUs")
    free_text_labels: list[str] = Field(default_factory=list, description="The labels that may name a person")
    findings: list[Finding] = Field(default_factory=list, description="What only the reader of the raw objects can see")
