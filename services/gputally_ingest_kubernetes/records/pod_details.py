"""What only judging needs of a pod: how it bears on its neighbours and, while it waits, all that it asks for."""

from functools import lru_cache
from typing import Any

import msgspec

from gputally_ingest_kubernetes.objects import schema, specs
from gputally_ingest_kubernetes.records.types import PodDetail

_LABELS = msgspec.json.Decoder(dict[str, schema.Scalar] | None)
_OWNERS = msgspec.json.Decoder(list[schema.Owner] | None)
_PORTS = msgspec.json.Decoder(list[specs.Port])
_AFFINITY = msgspec.json.Decoder(specs.Affinity)
_VOLUMES = msgspec.json.Decoder(list[specs.Volume])
_OWNER_LABELS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "leaderworkerset.sigs.k8s.io/name",
    "ray.io/cluster",
    "batch.kubernetes.io/job-name",
    "job-name",
)


def labels_in(raw: bytes | msgspec.Raw) -> dict[str, str]:
    return {key: schema.text(value) for key, value in (_LABELS.decode(raw) or {}).items()}


def owners_of(metadata: schema.Meta) -> list[schema.Owner]:
    return _OWNERS.decode(metadata.owner_references) or []


def names_of(metadata: schema.Meta) -> tuple[str, ...]:
    """Its own name, and those of what owns it, as `why` takes them."""
    labels, owners = labels_in(metadata.labels), owners_of(metadata)
    names = [metadata.name, *(owner.name for owner in owners), *map(labels.get, _OWNER_LABELS)]
    # A Deployment's ReplicaSet is named after it.
    names += [o.name.removesuffix(f"-{labels.get('pod-template-hash')}") for o in owners if o.kind == "ReplicaSet"]
    return tuple(dict.fromkeys(f"{metadata.namespace or 'default'}/{name}" for name in names if name))


@lru_cache(maxsize=4096)
def shared(value: Any) -> Any:
    """The pods of one workload have equal parts, which are then kept once."""
    return value


def detail_of(pod: schema.Pod, others: dict[str, int]) -> PodDetail:
    spec, metadata = pod.spec, pod.metadata
    ports: list[specs.Port] = []
    for container in spec.containers + [c for c in spec.init_containers or () if c.restart_policy == "Always"]:
        if b"hostPort" in (raw := bytes(container.ports)) or (spec.host_network and raw != b"null"):
            ports += _PORTS.decode(raw)
    affinity, volumes = bytes(spec.affinity), bytes(spec.volumes)
    detail: PodDetail = shared(
        PodDetail(
            labels=bytes(metadata.labels),
            ports=specs.host_ports(ports, spec.host_network) if ports else (),
            repels=_repels(affinity, metadata.namespace or "default") if b"podAntiAffinity" in affinity else (),
            volume_claims=shared(_volume_claims(volumes)) if b"claimName" in volumes else (),
            others=tuple(others.items()),
            scheduler=spec.scheduler_name if spec.scheduler_name != "default-scheduler" else None,
            leaving=bool(metadata.deletion_timestamp),
        )
    )
    return detail


@lru_cache(maxsize=1024)
def _repels(affinity: bytes, namespace: str) -> tuple[specs.PodTerm, ...]:
    """The API server has already written `matchLabelKeys` into a pod's selectors."""
    return specs.required_terms(_AFFINITY.decode(affinity).pod_anti_affinity, namespace, {})


def _volume_claims(volumes: bytes) -> tuple[str, ...]:
    return tuple(claim.claim_name for each in _VOLUMES.decode(volumes) if (claim := each.persistent_volume_claim))
