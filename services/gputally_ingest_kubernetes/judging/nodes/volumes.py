"""Where a pod's volumes are, or could be made."""

from collections import Counter

from gputally_core.wording import listed, size
from gputally_ingest_kubernetes.judging.context import Context, StoppedError
from gputally_ingest_kubernetes.judging.nodes.candidates import selected_by
from gputally_ingest_kubernetes.judging.nodes.parts import VOLUMES, Part, Room, Tally
from gputally_ingest_kubernetes.objects.policy_schema import PersistentVolume, PersistentVolumeClaim, StorageClass
from gputally_ingest_kubernetes.objects.selectors import (
    NODE_NAME,
    Alternatives,
    Requirement,
    alternatives_of,
    equal_to,
    matches,
    selector_of,
)
from gputally_ingest_kubernetes.objects.specs import VolumeClaimSpec, amounts
from gputally_ingest_kubernetes.records.optional_kinds import STORAGE_CLASS, VOLUME, VOLUME_CLAIM
from gputally_ingest_kubernetes.workloads.types import PodSet

_ZONE_LABELS = ("topology.kubernetes.io/zone", "topology.kubernetes.io/region")
_NO_PROVISIONER = ("", "kubernetes.io/no-provisioner")


def own_claims(pods: PodSet) -> list[VolumeClaimSpec]:
    """The claims that are made for each pod."""
    ephemeral = (each.ephemeral for each in pods.spec.volumes or () if each.ephemeral and not pods.pod_names)
    return [*pods.own_volumes, *(each.volume_claim_template.spec for each in ephemeral)]


def class_name_of(context: Context, claim: VolumeClaimSpec) -> str:
    if claim.storage_class_name is not None:
        return claim.storage_class_name
    classes = [each.metadata for each in context.every(STORAGE_CLASS, StorageClass)]
    defaults = [each for each in classes if each.annotations and each.annotations.default in ("true", True)]
    return max(defaults, key=lambda each: each.creation_timestamp or "").name if defaults else ""


class Volumes:
    def __init__(self, context: Context, room: Room, parts: list[Part]) -> None:
        self._context = context
        self._room = room
        self._parts = parts
        self._offered: dict[str, str] = {}
        """By unbound volume, the claim that counts on it."""

    async def add_rules(self) -> None:
        users: dict[tuple[str, str], list[Part]] = {}
        for number, part in enumerate(self._parts):
            pods = part.pods.pods
            volumes = pods.spec.volumes or []
            names = {each.persistent_volume_claim.claim_name for each in volumes if each.persistent_volume_claim}
            # A pod that exists has its ephemeral claims already, named after it.
            names |= {f"{pod.partition('/')[2]}-{v.name}" for pod in pods.pod_names for v in volumes if v.ephemeral}
            for name in sorted(names):
                users.setdefault((pods.namespace, name), []).append(part)
            for index, claim in enumerate(own_claims(pods)):
                await self._for_each_pod(part, claim, f"{VOLUMES}claim {number}.{index}")
        for (namespace, name), parts in users.items():
            if found := self._context.require(VOLUME_CLAIM, PersistentVolumeClaim, name, namespace, reason="volume"):
                await self._shared(parts, namespace, found)

    async def _shared(self, parts: list[Part], namespace: str, claim: PersistentVolumeClaim) -> None:
        context, spec, key = self._context, claim.spec, f"{namespace}/{claim.metadata.name}"
        what, pods = f"Its volume claim {context.shown(claim.metadata.name)}", sum(part.count for part in parts)
        mounted = {pod.node for pod in context.cluster.mounting.get(key, {}).values() if pod.bound}
        if claim.metadata.deletion_timestamp or (claim.status and claim.status.phase == "Lost"):
            raise StoppedError("volume", f"{what} is being deleted, or has lost its volume")
        if "ReadWriteOncePod" in (spec.access_modes or ()) and (mounted or pods > 1):
            rival = "a running pod has it" if mounted else f"{pods:,} pods want it"
            raise StoppedError("volume", f"{what} is for one pod at a time (ReadWriteOncePod), and {rival}")
        attaches = True
        if spec.volume_name:
            if not (volume := context.require(VOLUME, PersistentVolume, spec.volume_name, reason="volume")):
                return
            hosts, attaches = await self._reach(volume), bool(volume.spec.csi and not _is_on_one_node(volume))
        else:
            volumes, made_on = await self._unbound(what, spec, key, is_new=claim.status is None)
            hosts, attaches = made_on.union(*volumes), bool(made_on)
            if chosen := claim.metadata.annotations and claim.metadata.annotations.selected_node:
                hosts = set(await selected_by(context, self._room, (equal_to({NODE_NAME: chosen}),)))
            elif pods > 1 and not made_on and all(len(reach) <= 1 for reach in volumes):
                self._keep_together(parts, f"{what} will be on one node, which must then take all of its pods")
            elif pods > 1 and any(len(reach) < len(self._room.hosts) for reach in volumes):
                context.doubt(f"{what} is not bound yet, and where it will be decides where all of the pods can go")
        if attaches and spec.access_modes == ["ReadWriteOnce"] and (mounted or pods > 1):
            context.doubt(f"{what} can be attached to one node at a time (ReadWriteOnce), and several pods use it")
        where = listed(sorted(self._room.hosts[index].name for index in hosts), 3) or "no node"
        for part in parts:
            part.bar("volume", lambda index: index not in hosts, f"{what} can be used only on {where}")

    def _keep_together(self, parts: list[Part], cause: str) -> None:
        tally = Tally("volume", NODE_NAME, self._room.labels(NODE_NAME))
        for part in parts:
            part.joins.append(tally)
            part.feeds.append(tally)
            part.explain("volume", cause)

    async def _for_each_pod(self, part: Part, claim: VolumeClaimSpec, resource: str) -> None:
        what, context = f"The volume of {size(claim.size)} that each pod claims", self._context
        if part.pods.pods.own_volumes:
            context.caveat("Claims that are left from an earlier StatefulSet of this name were not checked")
        volumes, made_on = await self._unbound(what, claim, resource, is_new=True)
        if made_on:
            part.bar("volume", lambda index: index not in made_on, f"{what} can be made only on some nodes")
            return
        if len(volumes) < part.count:
            raise StoppedError("volume", f"{what} is available only {len(volumes):,} times, for {part.count:,} pods")
        if part.count > 1 and any(1 < len(reach) < len(self._room.hosts) for reach in volumes):
            context.doubt(f"{what} comes from volumes that several nodes share, and there may be too few in one place")
        counts = Counter(index for reach in volumes for index in reach)
        column = [counts[index] for index in range(len(self._room.hosts))]
        self._room.define(resource, column, column)
        part.needs[resource] = 1
        part.explain("volume", f"{what} is available only on {len(counts):,} of the nodes")

    async def _unbound(
        self, what: str, claim: VolumeClaimSpec, key: str, *, is_new: bool
    ) -> tuple[list[set[int]], set[int]]:
        """The nodes that reach each volume that would do, and those on which a new one can be made."""
        context, name = self._context, class_name_of(self._context, claim)
        everywhere = set(range(len(self._room.hosts)))
        if not (context.knows(VOLUME) and context.knows(STORAGE_CLASS)):
            context.doubt(f"{what} is not bound, and volumes or storage classes were not read")
            return [], everywhere
        sort = context.find(STORAGE_CLASS, StorageClass, name)
        waits = bool(sort and sort.volume_binding_mode == "WaitForFirstConsumer")
        if not (waits or is_new):
            raise StoppedError("volume", f"{what} is not bound to a volume yet; kubectl describe pvc says why")
        volumes = []
        for volume in context.every(VOLUME, PersistentVolume):
            await context.pause()
            if _suits(volume, claim, name, key):
                volumes.append(await self._reach(volume))
                if self._offered.setdefault(volume.metadata.name, key) != key:
                    context.doubt("Several of its claims would compete for the same volumes, which was not checked")
        provisions = bool(sort and sort.provisioner not in _NO_PROVISIONER and not claim.selector)
        if not (volumes or provisions):
            if name:
                context.require(STORAGE_CLASS, StorageClass, name, reason="volume")
            raise StoppedError("volume", f"{what} is not bound, no free volume suits it, and nothing would make one")
        zonal = len(set(self._room.labels(_ZONE_LABELS[0])) - {None}) > 1 and "ReadWriteMany" not in (
            claim.access_modes or ()
        )
        if not waits and (any(reach != everywhere for reach in volumes) if volumes else zonal):
            context.doubt(f"{what} is bound before any pod has a node, so where it will be is not known")
        if not (sort and provisions):
            return volumes, set()
        context.caveat(f"The StorageClass {name} must make a volume; whether it has the space was not checked")
        terms = tuple(
            tuple(Requirement(each.key, "In", tuple(each.values)) for each in term.match_label_expressions or ())
            for term in sort.allowed_topologies or ()
        )
        return volumes, set(await selected_by(context, self._room, terms or ((),)))

    async def _reach(self, volume: PersistentVolume) -> set[int]:
        hosts = set(await selected_by(self._context, self._room, _node_terms(volume)))
        for key in _ZONE_LABELS:
            if zones := (volume.metadata.labels or {}).get(key):
                labels = self._room.labels(key)
                hosts = {index for index in hosts if labels[index] in (None, *zones.split("__"))}
        return hosts


def _node_terms(volume: PersistentVolume) -> Alternatives:
    return alternatives_of(volume.spec.node_affinity.required if volume.spec.node_affinity else None)


def _is_on_one_node(volume: PersistentVolume) -> bool:
    return any(each.key.endswith(("hostname", "node", "nodename")) for term in _node_terms(volume) for each in term)


def _suits(volume: PersistentVolume, claim: VolumeClaimSpec, class_name: str, key: str) -> bool:
    spec, kept_for = volume.spec, volume.spec.claim_ref
    free = f"{kept_for.namespace}/{kept_for.name}" == key if kept_for else True
    return (
        free
        and (volume.status is None or volume.status.phase in (None, "Available"))
        and (spec.storage_class_name or "") == class_name
        and amounts(spec.capacity).get("storage", 0) >= claim.size
        and set(claim.access_modes or ()) <= set(spec.access_modes or ())
        and (spec.volume_mode or "Filesystem") == (claim.volume_mode or "Filesystem")
        and matches(selector_of(claim.selector) or (), volume.metadata.labels or {})
    )
