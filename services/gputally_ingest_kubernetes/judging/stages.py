"""Takes a job through admission, its queue and the nodes. The first stage that stops it gives the reason."""

from dataclasses import dataclass, field

from gputally.fit import WhyNot
from gputally_ingest_kubernetes.judging.admission import Admitted, admit, as_written
from gputally_ingest_kubernetes.judging.context import Context, StoppedError
from gputally_ingest_kubernetes.judging.nodes import candidates
from gputally_ingest_kubernetes.judging.nodes.claims import Claims
from gputally_ingest_kubernetes.judging.nodes.neighbours import Neighbours
from gputally_ingest_kubernetes.judging.nodes.obstacles import Obstacles
from gputally_ingest_kubernetes.judging.nodes.packing import Packer
from gputally_ingest_kubernetes.judging.nodes.parts import CLAIMED, Part, Room
from gputally_ingest_kubernetes.judging.nodes.volumes import Volumes
from gputally_ingest_kubernetes.judging.queues import Queues
from gputally_ingest_kubernetes.judging.quotas import check_quotas
from gputally_ingest_kubernetes.records.kinds import NODE
from gputally_ingest_kubernetes.workloads.types import Workload

_BY_ORDER = "All of its pods would fit, but the scheduler places them one by one and may leave no room for the last"


@dataclass
class Outcome:
    pods: list[Admitted]
    """As far as admission and the queue have completed them."""
    copies: int = 0
    """How many times the whole job fits, apart from the doubts."""
    why_not: list[WhyNot] = field(default_factory=list)
    nodes: list[tuple[int, int, int]] = field(default_factory=list)
    """The best few: each one's idle GPUs, index, and how many of the pods it takes."""
    total_nodes: int = 0
    hopeless: bool = False

    @classmethod
    def of(cls, workloads: list[Workload]) -> "Outcome":
        return cls([as_written(pods) for workload in workloads for pods in workload.pod_sets])

    def stop(self, stopped: StoppedError) -> None:
        self.copies, self.why_not = 0, [WhyNot(reason=stopped.reason, nodes=stopped.nodes, message=stopped.message)]
        self.hopeless = not stopped.passing


async def through_admission(context: Context, workloads: list[Workload]) -> Outcome:
    """Admission and the queue, without the nodes."""
    outcome = Outcome.of(workloads)
    try:
        admitted = []
        for workload in workloads:
            admitted.append([admit(context, pods) for pods in workload.pod_sets])
            await context.pause()
        outcome.pods = [each for pods in admitted for each in pods]
        copies, queues = check_quotas(context, workloads, outcome.pods), Queues(context)
        queued = [await queues.admit(workload, pods) for workload, pods in zip(workloads, admitted, strict=True)]
        outcome.pods, outcome.copies = [each for pods in queued for each in pods], min(copies, queues.copies)
    except StoppedError as stopped:
        outcome.stop(stopped)
    return outcome


async def through_all(context: Context, workloads: list[Workload], *, explain: bool, limit: int = 0) -> Outcome:
    outcome = await through_admission(context, workloads)
    try:
        if outcome.copies and outcome.pods:
            await _onto_nodes(context, outcome, explain, limit)
    except StoppedError as stopped:
        outcome.stop(stopped)
    return outcome


async def _onto_nodes(context: Context, outcome: Outcome, explain: bool, limit: int) -> None:
    if not context.hosts:
        known = context.cluster.knows_all(NODE)
        raise StoppedError("no_nodes" if known else "unknown", "No node is known")
    room = Room(context, min(each.spec.priority or 0 for each in outcome.pods))
    parts = [await candidates.part_of(context, room, each) for each in outcome.pods]
    await Claims(context, room, parts).add_needs()
    for part in parts:
        await candidates.narrow(context, room, part)
    await Volumes(context, room, parts).add_rules()
    await Neighbours(context, room, parts).add_rules()
    packing = await Packer(context, room, parts).pack()
    outcome.copies = min(outcome.copies, packing.copies)
    if packing.fits is None:
        context.doubt(_BY_ORDER)
        outcome.copies = 1
    if outcome.copies:
        await context.pause()
        idle = _idle_gpus(context, room, parts)
        best = sorted(packing.on_nodes, key=idle.__getitem__)[:limit] if limit else []
        outcome.nodes = [(idle[index], index, packing.on_nodes[index]) for index in best]
        outcome.total_nodes = len(packing.on_nodes)
    elif explain:
        obstacles = Obstacles(context, room, parts, packing)
        outcome.why_not, outcome.hopeless = await obstacles.find(), await obstacles.is_hopeless()
        if any((each.spec.priority or 0) > 0 for each in outcome.pods):
            context.caveat("Preempting ordinary pods of lower priority was not counted")


def _idle_gpus(context: Context, room: Room, parts: list[Part]) -> list[int]:
    """For each node, those of the sort that the job asks for. A pod may also ask for other devices, or for none."""
    gpus = (name for part in parts for name in part.needs if CLAIMED in name or context.kinds.resources.named(name))
    return room.of(name, "now") if (name := next(gpus, None)) else [0] * len(room.hosts)
