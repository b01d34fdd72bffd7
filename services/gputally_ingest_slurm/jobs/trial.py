"""Takes one job through one partition: admission, the limits of its QOS, then the nodes."""

from dataclasses import dataclass, field

from gputally.fit import WhyNot
from gputally_core.wording import counted
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.jobs import constraint
from gputally_ingest_slurm.jobs.admission import Admission
from gputally_ingest_slurm.jobs.placing import Layout, Placed
from gputally_ingest_slurm.jobs.request import Request
from gputally_ingest_slurm.jobs.survey import Survey, When
from gputally_ingest_slurm.output.notation import UNLIMITED
from gputally_ingest_slurm.output.policy import Partition
from gputally_schedulers.judging import Pace
from gputally_schedulers.verdicts import stop


@dataclass
class Outcome:
    why_not: list[WhyNot] = field(default_factory=list)
    placed: Placed = field(default_factory=Placed)
    copies: int = 0
    copies_by_eviction: int = 0
    may_start: bool = False
    """It is not seen to start, but what is not known could let it."""
    hopeless: bool = False
    is_disturbed: bool = False
    """It could run here later, and some of the nodes are reserved or unavailable."""
    unknown_nodes: int = 0
    caveats: list[str] = field(default_factory=list)
    gap: int | None = None
    types: set[str] = field(default_factory=set)


class Trial:
    def __init__(self, cluster: Cluster, request: Request, admission: Admission, partition: Partition) -> None:
        self._cluster, self._request, self._admission, self._partition = cluster, request, admission, partition
        walls = [qos.max_minutes for qos in cluster.access.qos_of(partition, admission.qos)]
        self._minutes = request.least_minutes or request.minutes or min([partition.default_minutes, *walls])
        self._pace = Pace()

    async def run(self, most: int) -> Outcome:
        """Counts up to `most` copies."""
        if refusal := self._admission.of_partition(self._partition):
            return Outcome([refusal])
        memory = self._memory()
        try:
            layout = self._layout(memory or ("cpu", 1))
        except ValueError as error:
            return Outcome([stop("refused", str(error))])
        if refusal := self._admission.of_size(self._partition, layout):
            return Outcome([refusal], may_start=refusal.reason == "unknown")
        outcomes = [await self._on_nodes(layout, each, most) for each in self._alternatives()]
        outcome = max(outcomes, key=lambda each: (each.copies, each.may_start, each.copies_by_eviction))
        if outcome.copies and not memory:
            outcome = await self._without_memory(outcome, most)
        access = self._cluster.access
        named = self._admission.qos if self._admission.qos != self._cluster.settings.ordinary_qos else None
        if outcome.copies and (doubt := access.doubt(self._partition) or access.doubt_about_qos(named)):
            what = f"The limits of the QOS {doubt[1]}" if doubt[0] == "qos" else f"The state of {self._partition.name}"
            return Outcome([stop("unknown", f"{what} could not be read")], may_start=True)
        return outcome

    def _alternatives(self) -> list[str]:
        return constraint.alternatives(self._request.constraint) or [""]

    def _default(self, name: str) -> int:
        config = self._cluster.snapshot.config
        return self._partition.job_defaults.get(name) or (config.job_defaults.get(name, 0) if config else 0)

    def _memory(self) -> tuple[str, int] | None:
        """None if the job names none, and slurm.conf was not read."""
        config, (per_cpu, per_node) = self._cluster.snapshot.config, self._partition.default_memory
        if self._request.memory:
            return self._request.memory
        if per_gpu := self._default("DefMemPerGPU"):
            return "gpu", per_gpu
        if config and not (per_cpu or per_node):
            per_cpu, per_node = config.amount("DefMemPerCPU"), config.amount("DefMemPerNode")
            if not (per_cpu or per_node):
                return ("node", 0) if config.has("SelectTypeParameters", "memory") else ("node", 1)
        return ("cpu", per_cpu) if per_cpu else ("node", per_node) if per_node else None

    def _layout(self, memory: tuple[str, int]) -> Layout:
        request, config, (per_cpu, per_node) = self._request, self._cluster.snapshot.config, self._partition.max_memory
        if config and not (per_cpu or per_node):
            per_cpu, per_node = config.amount("MaxMemPerCPU"), config.amount("MaxMemPerNode")
        given = request.cpus_per_task > (1 if request.job else 0)
        cpus_per_gpu = request.cpus_per_gpu or (0 if given else self._default("DefCpuPerGPU"))
        return Layout(request, memory, cpus_per_gpu, per_cpu, per_node or UNLIMITED)

    async def _without_memory(self, at_best: Outcome, most: int) -> Outcome:
        """A site's default is seldom more than a node's memory divided among its CPUs."""
        nodes = (self._cluster.nodes[name] for name in at_best.placed.by_node)
        layout = self._layout(("cpu", max(1, min(state.memory // max(1, state.cpus) for state in nodes))))
        outcomes = [await self._on_nodes(layout, each, most) for each in self._alternatives()]
        outcome = max(outcomes, key=lambda each: each.copies)
        if outcome.copies < min(at_best.copies, self._request.copies):
            return Outcome(
                [stop("unknown", "Memory is short, and the default is not known: add --mem")], may_start=True
            )
        outcome.caveats.append("Slurm: the default memory is not known, so an even share for each CPU was assumed")
        return outcome

    async def _on_nodes(self, layout: Layout, expression: str, most: int) -> Outcome:
        request = self._request
        reservation = self._cluster.snapshot.reservations.get(request.reservation or "")
        among = frozenset(request.nodes) if layout.chooses_among_nodes else None
        if reservation and reservation.nodes:
            among = (among or reservation.nodes) & reservation.nodes or frozenset([""])
        elif request.nodes and len(request.nodes) >= layout.most:
            among = frozenset(request.nodes)
        survey = Survey(self._cluster, request, self._partition, self._minutes)
        await survey.visit(expression, among, self._pace)

        async def place(when: When, copies: int) -> Placed:
            required = () if layout.chooses_among_nodes else request.nodes
            return await layout.place(survey.rooms[when], required, self._pace, copies)

        placed = await place("now", most)
        sample = placed if placed.copies else await place("empty", 1)
        if not sample.copies:
            return Outcome([survey.never(layout)], types=survey.types)
        allowed, limit = self._admission.under_limits(self._partition, sample, self._minutes)
        if placed.copies and allowed and layout.may_be_misplaced(survey.rooms["now"].values()):
            doubt = "There is room, but Slurm may choose a node with too few GPUs and wait. Use --gpus-per-node"
            return Outcome([stop("unknown", doubt)], may_start=True, types=survey.types)
        evicted = placed if survey.rooms["evicted"] == survey.rooms["now"] else await place("evicted", most)
        outcome = Outcome(
            survey.why_not(layout), placed, min(placed.copies, allowed), gap=survey.gap, types=survey.types
        )
        outcome.copies_by_eviction = min(max(placed.copies, evicted.copies), allowed)
        outcome.unknown_nodes = len(survey.rooms["at_best"]) - len(survey.rooms["now"])
        if outcome.copies >= request.copies:
            return outcome
        outcome.is_disturbed = survey.is_disturbed
        at_best = await place("at_best", request.copies) if outcome.unknown_nodes else placed
        lead = None if placed.copies else survey.too_few(layout)
        if limit and allowed < request.copies:
            lead = limit
            outcome.hopeless = self._admission.under_limits(self._partition, sample, self._minutes, alone=True)[0] == 0
        elif evicted.copies >= request.copies:
            nodes = counted(len(evicted.by_node), "node")
            lead = stop("held_by_backfill", f"It would start on {nodes} if the preemptible jobs there were evicted")
        elif not outcome.why_not and not lead:
            lead = stop("busy", f"Partition {self._partition.name} has too few idle GPUs for all of it")
        outcome.why_not[:0] = [lead] if lead else []
        outcome.may_start = at_best.copies >= request.copies and (lead is None or lead.reason != "queue")
        return outcome
