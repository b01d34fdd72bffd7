"""Answers `fit --file` and `why` from the last poll."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from gputally.errors import InputError, NotFoundError
from gputally.fit import FitAnswer, NodeFit, Suggestion, WhyNot
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import cannot_tell
from gputally_core.views.privacy import HIDDEN
from gputally_core.wording import counted, duration, listed
from gputally_ingest_slurm.cluster.state import NOT_READY, Cluster
from gputally_ingest_slurm.jobs import constraint, reasons
from gputally_ingest_slurm.jobs.admission import Admission, groups_of
from gputally_ingest_slurm.jobs.caveats import caveats
from gputally_ingest_slurm.jobs.request import GpuRequest, Request, request_of
from gputally_ingest_slurm.jobs.script import read_script
from gputally_ingest_slurm.jobs.trial import Outcome, Trial
from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.policy import Partition
from gputally_ingest_slurm.output.records import Job, number, words
from gputally_schedulers.judging import JobQuestion, Judgement
from gputally_schedulers.verdicts import MOST_SUGGESTIONS, Verdict, stop, suggestion

_MOST_COUNTED = 100_000
_MOST_TRIED = 12
_MOST_REASONS = 20
_LONGEST_FORECAST_SECONDS = 300 * 86400
"""Behind a job with no time limit, Slurm expects a start in a year."""


class SlurmJudge:
    def __init__(self, source: str, cluster: Cluster) -> None:
        self._source, self._cluster = source, cluster

    async def judge(self, question: JobQuestion) -> Judgement:
        if question.waiting:
            return await self._why(self._find(question.waiting.strip()), question.limit)
        if question.text is None:
            raise InputError("Slurm has no namespaces")
        request, notes = read_script(question.text)
        if question.user:
            request.user, request.groups = question.user, await asyncio.to_thread(groups_of, question.user)
        judgement = await self._judgement(request, question.limit)
        return judgement.with_answer(caveats=[*notes, *judgement.answer.caveats])

    def _find(self, name: str) -> Job:
        array, _, task = name.partition("_")
        jobs = self._cluster.snapshot.jobs.values() if array.isdecimal() else ()
        found = [job for job in jobs if name in (str(job.job_id), job.name) or (task and job.name == array)]
        if not found:
            if array.isdecimal() and not self._cluster.sees_all_jobs:
                raise NotFoundError(f"{self._source} lists no job {name}, but not all of its jobs can be seen")
            raise NotFoundError(f"{self._source} has no job {name!r}; `gputally jobs` lists them")
        job = min(found, key=lambda job: job.name != name)
        if job.state != "PENDING":
            raise NotFoundError(f"job {name} is not waiting: it is {job.state.lower()}")
        return job

    async def _why(self, job: Job, limit: int) -> Judgement:
        """Slurm's own reason stands. Where that is only that the nodes are not ready, the nodes say more."""
        code = reasons.code_of(job.state_reason)
        reason, meaning = reasons.in_words(code)
        if code.startswith("Dependency") and job.dependency and not self._cluster.hide_names:
            meaning = meaning.replace(" job", f" job ({job.dependency[:200]})", 1)
        said = f"Slurm's reason is {code}: {meaning}"
        if 0 < (wait := number(job.start_time) - self._cluster.now) < _LONGEST_FORECAST_SECONDS:
            said += f". Slurm expects it to start in {duration(wait)}"
        judgement = Judgement(answer=cannot_tell(said))
        with suppress(ValueError):
            if (request := request_of(job)).gpus:
                judgement = await self._judgement(request, limit)
        answer = judgement.answer
        name = ": ".join(filter(None, (HIDDEN if self._cluster.hide_names else job.name, answer.job)))
        found = answer.why_not if answer.verdict == "no" else []
        if code == "None" and answer.verdict != "no":
            return judgement.with_answer(job=name)
        if code in reasons.ON_NODES and found:
            why_not = [found[0].model_copy(update={"message": f"{found[0].message}. {said}"}), *found[1:]]
        else:
            why_not = [stop(reason, said), *found]
        stopped = {"placements": 0, "placements_by_eviction": 0, "nodes": [], "total_nodes": 0}
        judgement = judgement.model_copy(update={"hopeless": judgement.hopeless or code in NOT_READY})
        suggestions = answer.suggestions if code in (*reasons.ON_NODES, *reasons.NEVER, "Priority") else []
        return judgement.with_answer(job=name, verdict="no", why_not=why_not, suggestions=suggestions, **stopped)

    async def _judgement(self, request: Request, limit: int) -> Judgement:
        cluster = self._cluster
        if not request.gpus:
            return Judgement(answer=cannot_tell(_not_judged(request)))
        answer, outcomes = await self._answer(request, limit, _MOST_COUNTED)
        shape, nodes = request.shape(cluster)
        job = Wanted.of(shape, cluster.catalogue).description
        job = f"{counted(nodes, 'node')}, each {job}" if nodes > 1 else job
        job += f", for {notation.duration_text(request.minutes)}" if request.minutes else ""
        job += f", in partition {listed(name[:80] for name in request.partitions)}" if request.partitions else ""
        job = f"{request.copies:,} array tasks at once, each {job}" if request.copies > 1 else job
        suggestions = await self._suggestions(request, outcomes) if answer.verdict == "no" else []
        answer = answer.model_copy(update={"job": job, "suggestions": suggestions})
        hopeless = bool(request.held) or (bool(outcomes) and all(each.hopeless for each in outcomes))
        return Judgement(answer=answer, shape=shape, copies=nodes * request.copies, hopeless=hopeless)

    async def _answer(self, request: Request, limit: int, most: int) -> tuple[FitAnswer, list[Outcome]]:
        cluster, admission = self._cluster, Admission(self._cluster, request)
        if refusal := admission.of_job() or self._of_constraint(request):
            return self._summed(request, [Outcome([refusal], may_start=refusal.reason == "unknown")], limit), []
        known = cluster.snapshot.partitions
        default = None if request.partitions else admission.default_partition()
        chosen = [default] if default else [known[name] for name in request.partitions if name in known]
        if not cluster.snapshot.whole("nodes") or len(chosen) < len(request.partitions) or not known:
            return cannot_tell(f"The nodes or partitions of {self._source} could not all be read"), []
        if not chosen and all(each.flags_known for each in known.values()):
            return self._summed(request, [Outcome([stop("refused", "There is no default partition")])], limit), []
        outcomes = [await Trial(cluster, request, admission, each).run(most) for each in chosen or known.values()]
        if doubt := _held_up(chosen, outcomes):
            return cannot_tell(doubt), []
        if not chosen and any(each.copies or each.may_start for each in outcomes):
            if not all(each.copies >= request.copies for each in outcomes):
                able = [name for name, each in zip(known, outcomes, strict=True) if each.copies]
                hint = f" It would start in {listed(able)}." if able else ""
                return cannot_tell(f"This JSON does not say which partition is the default.{hint} Add -p"), []
            outcomes = [min(outcomes, key=lambda each: each.copies)]
        return self._summed(request, outcomes, limit), outcomes

    def _of_constraint(self, request: Request) -> WhyNot | None:
        if constraint.alternatives(request.constraint) is None:
            request.doubts.append("a constraint with counts, or one that cannot be read")
            return None
        nodes = self._cluster.snapshot.nodes.values() if request.constraint else ()
        features = {feature for node in nodes for feature in words(node.features)}
        if odd := [name for name in constraint.named(request.constraint) if name not in features]:
            there = f"; there are {listed(sorted(features), 12)}" if features else ""
            return stop("selector", f"No node has the feature {odd[0][:80]}{there}")
        return None

    def _summed(self, request: Request, outcomes: list[Outcome], limit: int) -> FitAnswer:
        """Partitions add up only where they share no node."""
        outcomes = sorted(outcomes, key=lambda each: (-each.copies, not each.may_start, not each.types))
        by_node: dict[str, int] = {}
        copies = 0
        for each in outcomes:
            if each.copies and by_node.keys().isdisjoint(each.placed.by_node):
                limited = each.copies < each.placed.copies or self._has_limits()
                copies = max(copies, each.copies) if limited else copies + each.copies
                by_node |= each.placed.by_node
        why_not = [reason for each in outcomes for reason in each.why_not][:_MOST_REASONS]
        may_start = any(each.may_start for each in outcomes)
        verdict: Verdict = "yes" if copies >= request.copies else "unknown" if may_start else "no"
        if 0 < copies < request.copies:
            short = f"Only {copies:,} of the {request.copies:,} array tasks can start now"
            why_not.insert(int(why_not[0].reason == "queue") if why_not else 0, stop("busy", short))
        if verdict == "yes" and request.doubts:
            verdict, copies, why_not = "unknown", 0, [stop("unknown", _not_judged(request)), *why_not]
        by_eviction = 0 if request.doubts else max(each.copies_by_eviction for each in outcomes)
        nodes = sorted((sum(self._cluster.nodes[name].idle), name) for name in by_node if copies)
        return FitAnswer(
            verdict=verdict,
            placements=copies // request.copies,
            placements_by_eviction=max(copies, by_eviction) // request.copies,
            unknown_nodes=sum(each.unknown_nodes for each in outcomes),
            caveats=list(dict.fromkeys([*caveats(self._cluster, request), *outcomes[0].caveats])),
            nodes=[self._node_fit(request, name, min(copies, by_node[name])) for _, name in nodes[:limit]],
            total_nodes=len(nodes),
            why_not=why_not,
        )

    def _has_limits(self) -> bool:
        return any(qos.group or qos.per_user or qos.per_account for qos in self._cluster.snapshot.qos.values())

    def _node_fit(self, request: Request, name: str, copies: int) -> NodeFit:
        state = self._cluster.nodes[name]
        pairs = zip(state.gpus, state.idle, strict=True)
        idle = {each: count for each, count in pairs if count and request.gpu_type in (None, each.name)}
        return NodeFit(
            source=self._source,
            node=name,
            placements=copies,
            placements_by_eviction=copies,
            models=[each.unit.label for each in idle],
            idle=sum(idle.values()),
        )

    async def _suggestions(self, request: Request, outcomes: list[Outcome]) -> list[Suggestion]:
        found: dict[str, Suggestion] = {}
        for sort, options, changed in list(self._changes(request, outcomes))[:_MOST_TRIED] if outcomes else ():
            if sort not in found and len(found) < MOST_SUGGESTIONS:
                answer, _ = await self._answer(replace(changed, job=None), 0, changed.copies)
                if answer.verdict == "yes":
                    found[sort] = suggestion(f"Use {options}", self._source)
        return list(found.values())

    def _changes(self, request: Request, outcomes: list[Outcome]) -> Iterator[tuple[str, str, Request]]:
        partitions = self._cluster.snapshot.partitions
        limits = [partitions[name].max_minutes for name in request.partitions if name in partitions]
        shorter = [each.gap - 1 for each in outcomes if each.gap and each.gap > 1]
        for minutes in sorted({*shorter, *(most for most in limits if most < request.minutes)}, reverse=True):
            yield "time", f"--time={notation.duration_text(minutes)}", replace(request, minutes=minutes)
        for other in sorted({name for each in outcomes for name in each.types if request.gpu_type and ":" in name}):
            gpus = {per: GpuRequest(other[4:], each.amount) for per, each in request.gpus.items()}
            yield "type", f"{other} instead of gpu:{request.gpu_type}", replace(request, gpus=gpus)
        preempted = self._cluster.preempted_everywhere
        with_gpus: dict[Partition, None] = {p: None for state in self._cluster.nodes.values() for p in state.partitions}
        for each in sorted(with_gpus, key=lambda each: each.name in preempted):
            if each.name not in request.partitions:
                warning = " (where it may be preempted)" if each.name in preempted else ""
                yield "partition", f"--partition={each.name}{warning}", replace(request, partitions=(each.name,))


def _held_up(partitions: list[Partition], outcomes: list[Outcome]) -> str | None:
    """Slurm has been seen to plan a job in its first partition, with ReqNodeNotAvail, while the second had room."""
    tried = sorted(zip(partitions, outcomes, strict=False), key=lambda each: -each[0].tier)
    waits_for = None
    for partition, outcome in tried:
        if outcome.copies:
            where = f"Partition {partition.name} has room, but Slurm may keep the job waiting for {waits_for}"
            return waits_for and f"{where}, some of whose nodes are not available. Ask for {partition.name} alone"
        waits_for = waits_for or (partition.name if outcome.is_disturbed else None)
    return None


def _not_judged(request: Request) -> str:
    return f"It asks for {listed(dict.fromkeys(request.doubts))}, which gputally cannot judge"
