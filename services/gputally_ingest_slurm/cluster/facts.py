"""Each GPU node's facts. Its best partition for ordinary jobs is its slot, and a preemptible one its backfill slot."""

from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from gputally.facts import ABOVE_EVERY_JOB, Device, NodeFacts, Promise, Resources, Slot
from gputally_ingest_slurm.cluster import findings
from gputally_ingest_slurm.cluster.gpus import Gpus, gpus_of
from gputally_ingest_slurm.cluster.holders import MIB, holders_of, other_jobs
from gputally_ingest_slurm.cluster.node_state import BLOCKING, PLAN_MARGIN_SECONDS, Doubt, NodeState
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.output.notation import UNLIMITED
from gputally_ingest_slurm.output.policy import JOBS, Object, Partition
from gputally_ingest_slurm.output.records import words


class _Ways(NamedTuple):
    """How jobs reach the nodes that share one set of partitions."""

    primary: list[Partition]
    backfill: list[Partition]
    owners: list[str]
    closed: str | None
    doubt: Doubt | None
    preempted: frozenset[str]


class FactsReader:
    def __init__(self, cluster: Cluster, smallest: Resources) -> None:
        self._cluster, self._access, self._smallest = cluster, cluster.access, smallest
        self._ways: dict[tuple[Partition, ...], _Ways] = {}
        self._spent: dict[str, dict[str, int]] = {}
        """What the free GPUs so far would take of each QOS's limits."""
        self.doubts: dict[Doubt, list[str]] = {}
        """The nodes whose idle GPUs are unknown, by cause."""

    def read(self) -> list[NodeFacts]:
        # What a QOS has left goes to the emptiest nodes, so that the largest job that could start is seen to fit.
        states = sorted(self._cluster.nodes.values(), key=lambda state: (-sum(state.idle), state.node.name))
        found = {state.node.name: self._facts(state) for state in states}
        found |= {facts.name: facts for facts in map(self._unreadable, self._cluster.unreadable_nodes) if facts}
        return [found[name] for name in sorted(found)]

    def _ways_to(self, partitions: list[Partition]) -> _Ways:
        if ways := self._ways.get(key := tuple(partitions)):
            return ways
        access = self._access
        preempted = [each for each in partitions if access.is_preempted(each, partitions)]
        lasting = [each for each in partitions if each not in preempted]
        usable = [each for each in lasting if not access.closed(each)]
        open_to_all = [each for each in usable if not access.owners(each)]
        primary = open_to_all or usable
        certain = [each for each in primary if not access.doubt(each)]
        # An owners' node stays theirs while their partition is down.
        owned = [] if open_to_all else usable or (lasting if all(map(access.owners, lasting)) else [])
        reasons = sorted(filter(None, map(access.closed, lasting or partitions)), reverse=True)
        ways = self._ways[key] = _Ways(
            primary=certain or primary,
            backfill=[p for p in preempted if not (access.closed(p) or access.doubt(p) or self._is_private(p))],
            owners=list(dict.fromkeys(owner for each in owned for owner in access.owners(each))),
            closed=None if primary else reasons[0] if reasons else "backfill_only" if partitions else "no_partition",
            doubt=access.doubt(primary[0]) if primary and not certain else None,
            preempted=frozenset(each.name for each in preempted if access.evicts(each, partitions)),
        )
        return ways

    def _is_private(self, partition: Partition) -> bool:
        return not set(self._access.owners(partition)) <= set(self._cluster.settings.backfill_qos)

    def _facts(self, state: NodeState) -> NodeFacts:
        cluster, node, ways = self._cluster, state.node, self._ways_to(state.partitions)
        end = cluster.now + cluster.settings.smallest_minutes * 60
        reservations = state.reserved(cluster.now, end)
        cores = state.reserved_cores(reservations)
        blocked = state.blocked or (BLOCKING["MAINT"] if any("MAINT" in each.flags for each in reservations) else None)
        doubt, kept_for = state.doubt or ways.doubt, self._kept_for(state, end)
        idle, over_limit = state.idle, [0] * len(state.gpus)
        if doubt and not blocked and any(idle):
            self.doubts.setdefault(doubt, []).append(node.name)
        slots = []
        if ways.closed:
            slots.append(Slot(name=node.name, blocked=ways.closed))
        else:
            partition = self._best(state, ways.primary, cores or 0)
            slots.append(self._slot(state, partition, cores or 0))
            if not (blocked or doubt or kept_for):
                over_limit = self._over_limit(state, partition, slots[0], spend=not ways.owners)
        if ways.backfill and not kept_for:
            partition = self._best(state, ways.backfill, cores or 0)
            slot = self._slot(state, partition, cores or 0, backfill=True)
            if any(over := self._over_limit(state, partition, slot, spend=False)):
                offers = {gpus.id: count - less for gpus, count, less in zip(state.gpus, idle, over, strict=True)}
                slot = slot.model_copy(update={"offers": offers})
            slots.append(slot)
        labels = {"Gres": node.gres, "GresUsed": node.gres_used, "State": "+".join(node.state), "Reason": node.reason}
        labels |= {"Partitions": ",".join(words(node.partitions)), "Features": ",".join(words(node.features))}
        promised = {gpus.id: count for gpus, count in zip(state.gpus, idle, strict=True) if count}
        return NodeFacts(
            name=node.name,
            devices=_devices(state.gpus, ways.owners, over_limit, known=not doubt),
            holders=holders_of(state, ways.preempted, cluster.settings.backfill_qos),
            other_jobs=other_jobs(state),
            slots=slots,
            promises=[Promise(workload=kept_for, priority=ABOVE_EVERY_JOB, units=promised)] if kept_for else [],
            blocked=blocked,
            physical_gpus=_cards(state.gpus),
            allocatable=Resources(cpu_milli=state.cpus * 1000, memory_bytes=state.memory * MIB),
            instance_type=node.instance_type or None,
            labels={name: value[:500] for name, value in labels.items() if value},
            free_text_labels=["Reason"] if node.reason else [],
            findings=findings.of_node(state),
        )

    def _kept_for(self, state: NodeState, end: int) -> str | None:
        """Who has the node's idle GPUs, although no job of theirs holds them."""
        node, reservations = state.node, state.reserved(self._cluster.now, end)
        if state.reserved_cores(reservations) is None:
            return f"reservation {reservations[0].name}"
        if "RESERVED" in node.state and not reservations:
            return "a reservation"
        if (owner := state.owner) or node.mcs_label:
            return f"user {owner}" if owner else f"MCS label {node.mcs_label}"
        return next((f"job {job.name}" for start, job in state.plans if start - PLAN_MARGIN_SECONDS < end), None)

    def _best(self, state: NodeState, partitions: list[Partition], cores: int) -> Partition:
        def room(partition: Partition) -> tuple[int, int]:
            jobs, cpus = self._jobs(state, partition), state.spare_cpus(partition, cores)
            return min(UNLIMITED if jobs is None else jobs, cpus, self._jobs_under_limits(state, partition)), cpus

        return partitions[0] if len(partitions) == 1 else max(partitions, key=room)

    def _jobs(self, state: NodeState, partition: Partition) -> int | None:
        if self._access.gives_whole_nodes(partition):
            return int(state.is_empty and state.can_be_had_whole(partition))
        return 0 if partition.exclusive == "USER" and not (state.is_empty or state.owner) else None

    def _slot(self, state: NodeState, partition: Partition, cores: int, *, backfill: bool = False) -> Slot:
        return Slot(
            name=f"partition {partition.name}",
            backfill=backfill,
            cpu_milli=state.spare_cpus(partition, cores) * 1000,
            memory_bytes=min(state.memory - state.node.alloc_memory, partition.max_memory[1] or UNLIMITED) * MIB,
            jobs=self._jobs(state, partition),
            step=Resources(cpu_milli=state.cpu_step(partition, self._cluster.snapshot.config) * 1000, memory_bytes=MIB),
        )

    def _needs(self, state: NodeState, partition: Partition) -> dict[str, int]:
        """What limits charge for the smallest job. One that gets a whole node is charged all its CPUs and GPUs."""
        cpus = max(self._smallest.cpu_milli // 1000, state.cpu_step(partition, self._cluster.snapshot.config))
        gpus = {"gres/gpu": 1}
        if self._access.gives_whole_nodes(partition):
            cpus, gpus = state.cpus, {f"gres/{each.id}": each.total for each in state.gpus if each.name}
            gpus["gres/gpu"] = sum(each.total for each in state.gpus)
        return {JOBS: 1, **gpus, "cpu": cpus, "billing": cpus, "mem": self._smallest.memory_bytes // MIB}

    def _jobs_under_limits(self, state: NodeState, partition: Partition, typed: str = "") -> int:
        """How many more smallest jobs the limits let start on this node, if each is another user's."""
        most, needs = UNLIMITED, {typed: 1} | self._needs(state, partition)
        for qos in self._access.qos_of(partition):
            # A limit of 0 makes the partition one for certain jobs, which is counted as reserved.
            if any(0 < limit < needs.get(name, 0) for limits in qos.on_one_job for name, limit in limits.items()):
                return 0
            if not qos.group:
                continue
            used, spent = self._cluster.used_under(qos), self._spent.get(qos.name, {})
            if used is None:
                return 0
            left = {name: limit - used.get(name, 0) - spent.get(name, 0) for name, limit in qos.group.items()}
            most = min([most, *(left[name] // each for name, each in needs.items() if each and name in left)])
            most = most if left.get("node", 1) > 0 else 0
        return max(0, most)

    def _over_limit(self, state: NodeState, partition: Partition, slot: Slot, *, spend: bool) -> list[int]:
        """For each type, the idle GPUs that a QOS keeps jobs from."""
        limited = [qos.name for qos in self._access.qos_of(partition) if qos.group or any(qos.on_one_job)]
        if not limited:
            return [0] * len(state.gpus)
        needs, over, started = self._needs(state, partition), [], 0
        if self._access.gives_whole_nodes(partition):
            if not self._jobs_under_limits(state, partition):
                return list(state.idle)
            self._spend(limited, (needs | {"node": 1}).items() if spend and slot.jobs else ())
            return [0] * len(state.gpus)
        room = min(
            (slot.cpu_milli or 0) // 1000 // needs["cpu"], (slot.memory_bytes or 0) // MIB // (needs["mem"] or 1)
        )
        room = max(0, room if slot.jobs is None else min(room, slot.jobs))
        for gpus, idle in zip(state.gpus, state.idle, strict=True):
            typed = f"gres/{gpus.id}" if gpus.name else ""
            allowed = min(idle, self._jobs_under_limits(state, partition, typed))
            over.append(idle - allowed)
            jobs = min(allowed, room - started) if spend else 0
            self._spend(limited, ((name, each * jobs) for name, each in (needs | {typed: 1}).items()))
            started += jobs
        self._spend(limited, [("node", min(1, started))])
        return over

    def _spend(self, names: list[str], amounts: Iterable[tuple[str, int]]) -> None:
        for tres, amount in amounts:
            for name in names:
                spent = self._spent.setdefault(name, {})
                spent[tres] = spent.get(tres, 0) + amount

    def _unreadable(self, found: Object) -> NodeFacts | None:
        name, gres = found.get("name"), found.get("gres")
        gpus: Gpus = ()
        with suppress(ValueError):
            gpus = gpus_of(gres, (), self._cluster.catalogue) if isinstance(gres, str) else ()
        if not (name and isinstance(name, str) and gpus):
            return None
        return NodeFacts(name=name, devices=_devices(gpus, [], [0] * len(gpus), known=False), unreadable=True)


def _devices(gpus: Gpus, owners: list[str], over_limit: list[int], *, known: bool) -> list[Device]:
    return [
        Device(
            **vars(each.unit),
            id=each.id,
            count=each.total,
            product=each.name,
            owners=owners,
            usage_known=known,
            exhausted={"qos_limit": over} if over else {},
        )
        for each, over in zip(gpus, over_limit, strict=True)
    ]


def _cards(gpus: Gpus) -> int | None:
    """Slurm does not say which card a MIG slice is on."""
    return sum(each.total for each in gpus) if all(each.unit.kind == "whole" for each in gpus) else None
