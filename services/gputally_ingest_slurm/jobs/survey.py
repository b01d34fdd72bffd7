"""Looks at one partition's nodes for one job: which are open to it, with how much room, and why the others are not."""

from collections import defaultdict
from typing import Literal

from gputally.fit import WhyNot
from gputally_core.wording import counted, duration, listed, size, unavailable_because
from gputally_ingest_slurm.cluster.holders import MIB, resources_of
from gputally_ingest_slurm.cluster.node_state import PLAN_MARGIN_SECONDS, NodeState
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.jobs import constraint
from gputally_ingest_slurm.jobs.placing import Layout, Room
from gputally_ingest_slurm.jobs.request import Request
from gputally_ingest_slurm.output.policy import Partition
from gputally_ingest_slurm.output.records import Job, number, words
from gputally_schedulers.judging import Pace
from gputally_schedulers.verdicts import stop

Miss = tuple[str, str]
"""A reason, and the words that follow a number of nodes and a colon."""
When = Literal["empty", "now", "evicted", "at_best"]
_ORDER = ("promised", "cpu", "memory", "fragmented", "unknown", "busy", "unavailable", "disk", "refused", "too_small")


class Survey:
    def __init__(self, cluster: Cluster, request: Request, partition: Partition, minutes: int) -> None:
        self._cluster, self._request, self._partition = cluster, request, partition
        self._end = cluster.now + minutes * 60
        self.rooms: dict[When, dict[str, Room]] = {"empty": {}, "now": {}, "evicted": {}, "at_best": {}}
        self.misses: dict[Miss, list[str]] = defaultdict(list)
        self.types: set[str] = set()
        self.selected = 0
        self.is_disturbed = False
        self.gap: int | None = None
        """The longest that the job could run, in minutes, on a node that is promised to others later."""

    async def visit(self, expression: str, among: frozenset[str] | None, pace: Pace) -> None:
        request, partition = self._request, self._partition
        for name, state in self._cluster.nodes.items():
            await pace.pause()
            if partition not in state.partitions or name in request.excluded or (among and name not in among):
                continue
            node = state.node
            features = words(node.features if node.active_features is None else node.active_features)
            if expression and not constraint.meets(expression, features):
                continue
            self.selected += 1
            self.types.update(each.id for each in state.gpus)
            wanted = [at for at, each in enumerate(state.gpus) if request.gpu_type in (None, each.name)]
            if wanted and request.disk > node.temporary_disk:
                self.misses["disk", f"less than {size(request.disk * MIB)} of scratch disk"].append(name)
            elif wanted:
                self._add(state, wanted)

    def _add(self, state: NodeState, wanted: list[int]) -> None:
        partition, name, config = self._partition, state.node.name, self._cluster.snapshot.config
        whole = self._request.exclusive == "node" or self._cluster.access.gives_whole_nodes(partition)
        rest = state.cpu_step(partition, config), state.memory, whole
        total = sum(state.gpus[at].total for at in wanted)
        if whole and not state.can_be_had_whole(partition):
            self.misses["refused", "a whole node has more CPUs than the partition's MaxCPUsPerNode"].append(name)
            return
        self.rooms["empty"][name] = Room(total, state.allowed_cpus(partition), state.memory, *rest)
        reservations = [r for r in state.reserved(self._cluster.now, self._end) if r.name != self._request.reservation]
        cores, idle = state.reserved_cores(reservations), state.idle
        spare = state.spare_cpus(partition, cores or 0), state.memory - state.node.alloc_memory
        room = Room(sum(idle[at] for at in wanted), spare[0], spare[1], *rest)
        self.is_disturbed |= bool(state.blocked or reservations)
        miss: Miss | None
        if state.blocked:
            miss = "unavailable", f"GPUs {unavailable_because(state.blocked)}"
        elif (whole and (cores or not state.is_empty)) or not self._may_share(state):
            miss = "busy", "in use, and this job must have a node to itself"
        elif cores is None:
            first = min(reservations, key=lambda each: each.start)
            # Unless it is given a name, a reservation is named after its user.
            what = "a reservation" if self._cluster.hide_names else f"the reservation {first.name}"
            what = "maintenance" if "MAINT" in first.flags else what
            miss = self._promised(what, first.start, room, "unavailable" if "MAINT" in first.flags else "promised")
        else:
            miss = self._kept(state, room)
        if miss is None and state.doubt:
            self.rooms["at_best"][name] = room
            miss = "unknown", "what is idle is not known; `gputally status` says why"
        if miss:
            self.misses[miss].append(name)
            return
        self.rooms["now"][name] = self.rooms["at_best"][name] = room
        self.rooms["evicted"][name] = self._after_eviction(state, wanted, room)

    def _may_share(self, state: NodeState) -> bool:
        if "user" not in (self._request.exclusive, self._partition.exclusive.lower()) or state.is_empty or state.owner:
            return True
        return bool(state.shares) and all(share.job.user == self._request.user for share in state.shares)

    def _kept(self, state: NodeState, room: Room) -> Miss | None:
        node, request = state.node, self._request
        if "RESERVED" in node.state and not state.reserved(self._cluster.now, self._cluster.now + 1):
            return "promised", "kept for a reservation"
        if node.mcs_label or state.owner not in (None, request.user):
            return "promised", "kept for the user whose job runs there"
        starts = [start - PLAN_MARGIN_SECONDS for start, job in state.plans if self._is_ahead(job)]
        if starts and min(starts) < self._end:
            return self._promised("a waiting job", min(starts), room, "promised")
        return None

    def _is_ahead(self, other: Job) -> bool:
        if not (job := self._request.job):
            return True
        tiers = [self._cluster.snapshot.partitions.get(name) for name in words(other.partition)]
        theirs = max((each.tier for each in tiers if each), default=0), number(other.priority), -other.job_id
        return theirs > (self._partition.tier, number(job.priority), -job.job_id)

    def _promised(self, what: str, start: int, room: Room, reason: str) -> Miss:
        if not room.gpus:
            return _lacks("gpus")
        if (left := start - self._cluster.now) < 60:
            return reason, f"kept for {what}"
        self.gap = max(self.gap or 0, left // 60)
        return reason, f"kept for {what}, which starts in {duration(left)}, before this job's time limit would end"

    def _after_eviction(self, state: NodeState, wanted: list[int], room: Room) -> Room:
        gpus, cpus, memory = room[:3]
        for share in state.shares if len(state.partitions) > 1 else ():
            theirs = self._cluster.snapshot.partitions.get(share.job.partition)
            if theirs and theirs.tier < self._partition.tier and self._cluster.access.evicts(theirs, state.partitions):
                cpu_milli, memory_bytes = resources_of(share)
                gpus += sum(share.gpus.whole[at] for at in wanted) if share.gpus else 0
                cpus, memory = cpus + cpu_milli // 1000, memory + memory_bytes // MIB
        return Room(gpus, cpus, memory, *room[3:])

    def never(self, layout: Layout) -> WhyNot:
        """Why the job would not start on empty nodes."""
        request, where, rooms = self._request, f"partition {self._partition.name}", self.rooms["empty"]
        if not self.selected and (request.constraint or request.nodes or request.excluded or request.reservation):
            named = request.constraint and f"the constraint {request.constraint[:200]}"
            return stop("selector", f"No GPU node of {where} matches {named or 'its node list or reservation'}")
        if not rooms and self.misses:
            return self.why_not(layout)[0]
        if not rooms:
            has = f"; it has {listed(sorted(self.types), 8)}" if self.types else ""
            wanted = f"gpu:{request.gpu_type[:80]}" if request.gpu_type else "GPUs"
            return WhyNot(reason="other_type", nodes=self.selected, message=f"No node of {where} has {wanted}{has}")
        best = [max(room[at] for room in rooms.values()) for at in range(3)]
        has = f"{counted(best[0], 'GPU')}, {counted(best[1], 'CPU')} and {size(best[2] * MIB)} of memory"
        message = f"It would not fit even if {where} were empty: {counted(len(rooms), 'node')} with at most {has}"
        return WhyNot(reason="too_large", nodes=len(rooms), message=message, examples=list(rooms)[:3])

    def why_not(self, layout: Layout) -> list[WhyNot]:
        misses: dict[Miss, list[str]] = defaultdict(list)
        suits = {name for name, room in self.rooms["empty"].items() if not isinstance(layout.offer(room), str)}
        for miss, names in self.misses.items():
            misses[miss] = [name for name in names if name in suits or miss[0] in ("disk", "refused")]
        misses["too_small", "too small for it, even when empty"] = [n for n in self.rooms["empty"] if n not in suits]
        for name, room in self.rooms["now"].items():
            if name in suits and isinstance(lacking := layout.offer(room), str):
                misses[_lacks(lacking)].append(name)
        ordered = sorted(misses.items(), key=lambda item: (_ORDER.index(item[0][0]), -len(item[1])))
        return [
            WhyNot(reason=reason, nodes=len(names), message=f"{self._nodes(names)}: {text}", examples=names[:3])
            for (reason, text), names in ordered
            if names
        ]

    def too_few(self, layout: Layout) -> WhyNot | None:
        """For a job that some nodes could take a part of."""
        able = {name: room for name, room in self.rooms["now"].items() if not isinstance(layout.offer(room), str)}
        if not able or (lacking := layout.lacking_in_all(list(able.values()))) == "gpus":
            return None
        message = f"{self._nodes(list(able))}: {_lacks(lacking)[1]} for all its tasks"
        return WhyNot(reason=lacking, nodes=len(able), message=message, examples=list(able)[:3])

    def _nodes(self, names: list[str]) -> str:
        return f"{counted(len(names), 'node')} of partition {self._partition.name}"


def _lacks(what: str) -> Miss:
    if what == "gpus":
        return "busy", "too few GPUs are idle"
    return what, f"GPUs are idle, but too little {'CPU' if what == 'cpu' else what} is left"
