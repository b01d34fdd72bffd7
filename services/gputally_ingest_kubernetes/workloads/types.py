"""A job, as the pods that it would make."""

from dataclasses import dataclass, field

from gputally_ingest_kubernetes.objects.policy_schema import Named
from gputally_ingest_kubernetes.objects.specs import Spec, VolumeClaimSpec


@dataclass(frozen=True)
class PodSet:
    """Pods that are alike."""

    name: str
    namespace: str
    count: int
    labels: dict[str, str]
    spec: Spec
    own_volumes: tuple[VolumeClaimSpec, ...] = ()
    """A StatefulSet's claims, of which each pod gets its own."""
    pod_names: tuple[str, ...] = ()
    """Set if the pods exist, and so have passed admission."""


@dataclass
class Workload:
    kind: str
    namespace: str
    name: str
    labels: dict[str, str]
    pod_sets: list[PodSet] = field(default_factory=list)
    suspended: bool = False
    objects: dict[str, int] = field(default_factory=dict)
    """What it makes beside pods, by the name under which a quota counts that."""
    exists: bool = False
    past_queue: bool = False


@dataclass
class Submission:
    """All that one job file would create, or all of one job that still waits."""

    workloads: list[Workload] = field(default_factory=list)
    objects: dict[str, dict[str, dict[str, Named]]] = field(default_factory=dict)
    """What else the file would create, by kind, namespace and name."""
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_submitted: bool = False
    """It was read from the cluster, not from a file."""
    last_reason: str | None = None
    """Why it waits, in the words of the scheduler or of its controller."""
