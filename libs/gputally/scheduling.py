"""Requests and answers of the scheduler-config service: bin packing, and job descriptions that will schedule."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from gputally.base import AnyStatus, AnyTier, Count, MayGrow, Message, Time, UnitType
from gputally.fit import MOST_COPIES, FitAnswer, JobShape, Name

SCHEDULER_NAME = "bp-scheduler"

Strategy = Literal["MostAllocated", "RequestedToCapacityRatio"]
Engine = Literal["gatekeeper", "policy"]
Format = Literal["pod", "job", "snakemake", "htcondor", "slurm"]


class PackingOptions(Message):
    """The parameters of `/v1/scheduler/{source}/config` and `…/preview`."""

    strategy: Strategy = "MostAllocated"
    weight: list[Name] = Field(
        default_factory=list, max_length=100, description="RESOURCE=N, from 1 to 100, instead of the generated weight"
    )


class ManifestOptions(PackingOptions):
    """The parameters of `…/manifests`."""

    scheduler_namespace: Name = Field("kube-system", description="Where the scheduler itself runs")
    registry: Name = Field("registry.k8s.io", description="Where the kube-scheduler image comes from")
    kubernetes_version: Name | None = Field(None, description="The image's version; the cluster's unless given")
    replicas: int = Field(2, ge=1, le=9, description="One leads, and the others stand by")
    feature_gates: Name | None = Field(
        None, description="The gates of the cluster's own scheduler: NAME=true,NAME=false"
    )


class MutatorOptions(Message):
    """The parameters of `…/mutator`."""

    engine: Engine = "gatekeeper"
    namespace: list[Name] = Field(default_factory=list, max_length=500, description="`default` unless given")
    all_pods: bool = Field(False, description="Take pods without GPUs too; Gatekeeper does so unless given a label")
    label: Name | None = Field(None, description="Take only pods with this label: KEY or KEY=VALUE")
    gatekeeper_version: Name | None = Field(
        None, description="The Gatekeeper release that the Assign is for; v3.21.0 unless given"
    )
    kubernetes_version: Name | None = Field(None, description="Picks the policy's API; the cluster's unless given")


class Generated(Message):
    """What `config`, `manifests` and `mutator` answer with `format=json`. Without it they answer with `text`."""

    source: str
    text: str = Field(description="YAML")
    notes: list[str] = Field(description="What to know before applying it")


class SizeFragmentation(Message):
    """What jobs of one size can do with the idle units of one type."""

    gpus: int = Field(description="Units that each job wants on one node")
    jobs: Count = Field(description="How many such jobs have the units that they need now")
    unusable: Count = Field(description="Idle units that such jobs cannot use")
    jobs_if_packed: Count
    unusable_if_packed: Count


class GroupPreview(UnitType):
    """The nodes that have units of one type and tier. Idle units are the free and the reserved ones."""

    tier: AnyTier = "shared"
    nodes: Count
    total: Count
    free: Count
    reserved: Count = 0
    stranded: Count = 0
    stranded_if_packed: Count = 0
    whole_nodes_free: Count
    whole_nodes_free_if_packed: Count
    sizes: list[SizeFragmentation]


class Preview(Message):
    """`/v1/scheduler/{source}/preview` and `gputally scheduler preview --json`."""

    source: str
    status: AnyStatus
    as_of: Time
    valid_until: Time
    simulated: bool = False
    strategy: Annotated[Strategy, MayGrow()]
    nodes: Count = Field(description="GPU nodes")
    whole_nodes_free: Count = Field(description="Nodes on which every unit is idle and available")
    whole_nodes_free_if_packed: Count = Field(description="The same, had the present workload been packed")
    holders_packed: Count = Field(description="Pods that were placed again to find that out")
    groups: list[GroupPreview]
    caveats: list[str]


class PlacementRequest(JobShape):
    """`POST /v1/placement`: a job's shape, or Snakemake's `resources`, and how to write it down."""

    # A mistyped field would silently give a job other than the one that was meant.
    model_config = ConfigDict(extra="forbid", defer_build=False)

    format: Format = Field("pod", description="Unless given, `htcondor` where only a pool has such GPUs")
    source: Name | None = Field(None, description="The source where the job fits best, unless given")
    resources: dict[Name, StrictInt | StrictFloat | StrictBool | Annotated[StrictStr, Field(max_length=400)]] = Field(
        default_factory=dict,
        max_length=20,
        description="Snakemake's gpu, gpu_manufacturer, machine_type, scale, mem_mb, disk_mb and threads",
    )
    image: Name | None = Field(None, description="The container image")
    command: list[Annotated[str, Field(max_length=10_000)]] = Field(
        default_factory=list, max_length=200, description="The program and its arguments, or one whole command line"
    )
    name: Name | None = Field(None, description="The pod's, job's or rule's name")
    namespace: Name | None = None
    copies: int = Field(1, ge=1, le=MOST_COPIES, description="How many must run at once, each with these GPUs")
    bin_pack: bool = Field(False, description=f"Name {SCHEDULER_NAME} as the pod's scheduler")
    priority_class: Name | None = Field(None, description="The PriorityClass that gives a pod its `priority`")


class Placement(Message):
    """A job description, and whether the job could start now."""

    source: str
    format: Annotated[Format, MayGrow()]
    text: str = Field(description="The file to submit; for Snakemake, the profile, with the rule's block as a comment")
    filename: str = Field(description="A name to save it under")
    rule: str | None = Field(None, description="For Snakemake, the `threads:` and `resources:` block of a rule")
    fits_now: bool | None = Field(description="Null for a job without GPUs, whose room is not known")
    notes: list[str] = Field(description="Why it cannot start now, and anything else to know before submitting it")
    fit: FitAnswer | None = Field(None, description="Null for a job without GPUs")
    job: str = Field("", description="The job that was written, in words")
