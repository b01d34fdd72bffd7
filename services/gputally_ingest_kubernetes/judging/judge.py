"""Answers questions about jobs from one cluster's records."""

from contextlib import suppress
from dataclasses import replace

from gputally import quantities
from gputally.errors import InputError
from gputally.fit import FitAnswer, JobShape, NodeFit, Suggestion
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import cannot_tell
from gputally_core.wording import counted, listed
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.judging.admission import Admitted
from gputally_ingest_kubernetes.judging.columns import Columns
from gputally_ingest_kubernetes.judging.context import MOST_SECONDS, Context, OutOfTimeError
from gputally_ingest_kubernetes.judging.shapes import shape_of, workload_of
from gputally_ingest_kubernetes.judging.stages import Outcome, through_admission, through_all
from gputally_ingest_kubernetes.judging.submitted import submitted_job
from gputally_ingest_kubernetes.judging.suggestions import Suggester
from gputally_ingest_kubernetes.judging.wording import amount_of
from gputally_ingest_kubernetes.objects.pod_requests import DISK
from gputally_ingest_kubernetes.records.kinds import NODE
from gputally_ingest_kubernetes.settings import TRAITS
from gputally_ingest_kubernetes.workloads.manifests import read_job_file
from gputally_ingest_kubernetes.workloads.types import Submission
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion, Judgement, Pace
from gputally_schedulers.verdicts import BEFORE_THE_NODES, Verdict, stop, suggestion

_NOT_CHECKED = (
    "Kubernetes: admission webhooks and policies, your own rights, images, Secrets and ConfigMaps were not checked"
)
_NOT_CHECKED_FOR_FLAGS = "Kubernetes: admission webhooks and policies, affinity and volumes were not checked"
_MOST_NOTES = 10


class ClusterJudge:
    def __init__(self, observer: ClusterObserver, settings: Settings, *, beside_changes: bool = False) -> None:
        self._beside_changes = beside_changes
        self._observer = observer
        self._settings = settings
        self._columns = Columns()
        self._catalogue = load_catalogue(settings)

    async def judge(self, question: JobQuestion) -> Judgement:
        observer, pace, namespace = self._observer, Pace(rests=self._beside_changes), question.namespace or "default"
        hides_names = self._settings.hide_names
        if question.waiting is not None:
            job = await submitted_job(observer.cluster, question.waiting, pace, hides_names=hides_names)
        elif question.text is not None:
            job = await read_job_file(question.text, namespace, pace)
        elif question.shape:
            job = Submission()
        else:
            raise InputError("the question names no job")
        context = Context(
            observer.cluster, observer.kinds, list(observer.hosts.values()), self._columns, job, pace, hides_names
        ).afresh()
        try:
            if question.shape:
                return await self._judge_shape(context, question.shape, question.copies, namespace)
            return await self._judge_job(context, question.limit)
        except OutOfTimeError:
            return Judgement(answer=cannot_tell(f"Checking this job takes more than the limit of {MOST_SECONDS} s"))

    async def _judge_job(self, context: Context, limit: int) -> Judgement:
        workloads = context.file.workloads
        outcome = await through_all(context, workloads, explain=True, limit=limit)
        await context.pace.pause()
        shape, copies = self._largest(context, outcome)
        if outcome.copies and context.file.last_reason and not context.hides_names:
            context.caveat(f"Kubernetes last said: {context.file.last_reason}")
        answer = self._answer(context, outcome, _NOT_CHECKED)
        suggestions: list[Suggestion] = []
        if answer.verdict == "no" and not context.doubts:
            written = max(Outcome.of(workloads).pods, key=lambda pods: self._weight(context, pods)).pods
            with suppress(OutOfTimeError):
                async for change, found in Suggester(context, workloads, written, answer.why_not[0].reason).changes():
                    near, count = self._largest(context, found)
                    suggestions.append(suggestion(change, self._observer.source, count, near))
        await context.pace.pause()
        update = {"job": self._described(context, outcome), "suggestions": suggestions}
        return Judgement(answer=answer.model_copy(update=update), shape=shape, copies=copies, hopeless=outcome.hopeless)

    async def _judge_shape(self, context: Context, shape: JobShape, copies: int, namespace: str) -> Judgement:
        """Flags cannot give limits, so a namespace that insists on them gets limits equal to the requests."""
        wanted, smallest = Wanted.of(shape, self._catalogue), self._settings.rules.smallest_job(TRAITS)
        for with_limits in (False, True):
            context = context.afresh()
            workload = await workload_of(context, wanted, namespace, copies, smallest, with_limits=with_limits)
            outcome = await through_admission(context, [workload])
            if outcome.copies or outcome.why_not[0].reason != "refused":
                break
        if outcome.copies:
            if with_limits:
                context.caveat(f"The namespace {namespace} needs limits: they were taken to equal the requests")
            if outcome.pods[0].spec.node_selector != workload.pod_sets[0].spec.node_selector:
                context.doubt("Kueue would keep it to the nodes of one flavor; give the job as a file to check those")
            single = replace(workload, pod_sets=[replace(workload.pod_sets[0], count=1)])
            outcome.copies = max(copies, (await through_admission(context.afresh(), [single])).copies)
        requests = outcome.pods[0].requests
        defaults = {
            "cpu": quantities.cpu_text(requests.get("cpu", 0)),
            "memory": quantities.memory_text(requests.get("memory", 0)),
            "disk": quantities.memory_text(requests[DISK]) if DISK in requests else None,
        }
        answer = self._answer(context, outcome, _NOT_CHECKED_FOR_FLAGS)
        return Judgement(
            answer=answer, shape=shape.model_copy(update=defaults), copies=copies, hopeless=outcome.hopeless
        )

    def _answer(self, context: Context, outcome: Outcome, not_checked: str) -> FitAnswer:
        why_not, doubts = outcome.why_not, list(context.doubts)[:_MOST_NOTES]
        lead = why_not[0].reason if why_not else None
        verdict: Verdict = "unknown" if lead == "unknown" else "no" if lead else "yes"
        if verdict == "no" and lead not in BEFORE_THE_NODES and not context.cluster.knows_all(NODE):
            verdict, doubts = "unknown", ["Only some of the nodes are known", *doubts]
        if verdict != "no" and doubts:
            verdict, why_not = "unknown", [*(stop("unknown", doubt) for doubt in doubts), *why_not]
        copies = outcome.copies if verdict == "yes" else 0
        nodes = [
            NodeFit(
                source=self._observer.source,
                node=context.hosts[index].name,
                placements=pods,
                placements_by_eviction=pods,
                models=list(context.hosts[index].models),
                idle=idle,
            )
            for idle, index, pods in (outcome.nodes if copies else ())
        ]
        return FitAnswer(
            verdict=verdict,
            placements=copies,
            placements_by_eviction=1 if lead == "held_by_backfill" else copies,
            unknown_nodes=sum(each.nodes for each in why_not if each.reason == "unknown"),
            nodes=nodes,
            total_nodes=outcome.total_nodes if copies else 0,
            why_not=why_not,
            caveats=[
                *(doubts if verdict == "no" else ()),
                *context.file.notes,
                *context.all_caveats()[:_MOST_NOTES],
                not_checked,
            ],
        )

    def _weight(self, context: Context, pods: Admitted) -> tuple[int, int]:
        units = sum(amount for name, amount in pods.requests.items() if context.kinds.resources.named(name))
        return (units + len(pods.spec.resource_claims or ())) * pods.pods.count, pods.pods.count

    def _largest(self, context: Context, outcome: Outcome) -> tuple[JobShape | None, int]:
        largest = max(outcome.pods, key=lambda pods: self._weight(context, pods), default=None)
        if largest is None:
            return None, 1
        alike = (each for each in outcome.pods if each.requests == largest.requests)
        return shape_of(context, largest), sum(each.pods.count for each in alike)

    def _described(self, context: Context, outcome: Outcome) -> str:
        """ "students/train: 2 pods, each 1 L40S, 4 CPU, 16 GiB memory"."""
        counts: dict[str, int] = {}
        for pods in outcome.pods[:100]:
            shape = shape_of(context, pods)
            plain = ", ".join(amount_of(name, amount) for name, amount in pods.requests.items()) or "no requests"
            words = Wanted.of(shape, self._catalogue).description if shape else plain
            counts[words] = counts.get(words, 0) + pods.pods.count
        sorts = [f"{counted(n, 'pod')}{', each' if n > 1 else ' with'} {words}" for words, n in counts.items()]
        names = dict.fromkeys(f"{each.namespace}/{context.shown(each.name)}" for each in context.file.workloads)
        return f"{listed(names, 3)}: {'; '.join(sorts[:4])}{'; and more' * (len(sorts) > 4)}" if names else ""
