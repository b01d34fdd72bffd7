"""Answers "will this submit file start?" and "why does this job wait?"."""

import re
from collections import Counter
from dataclasses import dataclass, replace

from gputally.errors import InputError, NotFoundError
from gputally.fit import FitAnswer, JobShape, NodeFit, Suggestion
from gputally_core.fit.merging import cannot_tell
from gputally_core.wording import counted, listed
from gputally_ingest_htcondor.classads.attributes import Attributes, expression, number, text
from gputally_ingest_htcondor.classads.expressions import evaluated
from gputally_ingest_htcondor.classads.syntax import parts_of
from gputally_ingest_htcondor.jobs.names import JobName, name_in
from gputally_ingest_htcondor.jobs.queues import HELD, IDLE, shape_of
from gputally_ingest_htcondor.matching.changes import changes
from gputally_ingest_htcondor.matching.matcher import Matcher, matcher_for
from gputally_ingest_htcondor.matching.places import Place
from gputally_ingest_htcondor.matching.placing import Part, Placing, in_several_orders, place
from gputally_ingest_htcondor.matching.pool import MOST_ATTRIBUTES, Pool, places_in, slot_names
from gputally_ingest_htcondor.matching.reasons import Wording, amount
from gputally_ingest_htcondor.slots.ordinary_job import submitted_job
from gputally_ingest_htcondor.submit.job_ads import SUBMITTERS_ARCH, UNIVERSES, Kind, Submission, read_submit_file
from gputally_ingest_htcondor.submit.statements import version_in
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion, Judgement, Pace
from gputally_schedulers.verdicts import MOST_SUGGESTIONS, Verdict, cannot_start, stop, suggestion

_MATCHED_UNIVERSES = (UNIVERSES["vanilla"], UNIVERSES["java"])
_LIMIT = re.compile(r"concurrency limit|limit exceeded|quota", re.IGNORECASE)
_NOT_CHECKED = "HTCondor: fair share, group quotas, concurrency limits and the schedd's job transforms were not checked"


@dataclass(frozen=True)
class _Case:
    submission: Submission
    places: list[Place]
    parts: list[Part]
    own_job: bool


class PoolJudge:
    def __init__(self, source: str, pool: Pool, settings: Settings) -> None:
        self._source = source
        self._pool = pool
        self._settings = settings

    async def judge(self, question: JobQuestion) -> Judgement:
        if question.text is not None:
            submission = await self._submitted(question.text, question.user)
        elif question.waiting:
            submission = Submission([Kind(await self._waiting(question.waiting), 1)])
        else:
            raise InputError("HTCondor has no namespaces")
        kinds, own_job = submission.kinds, question.text is not None
        places = await self._places(kinds)
        if own_job:
            _add_submitter(submission, places)
        case = _Case(submission, places, [Part(self._matcher(kind), kind.count) for kind in kinds], own_job)
        stopped = self._before_matching(case)
        answer, hopeless = (stopped, True) if stopped else await self._matched(case, question)
        # Working out the shape evaluates expressions too, so those that are too costly are left out.
        plain = [{n: v for n, v in kind.ad.items() if n not in kind.unknown} for kind in kinds]
        shapes = [(shape_of(ad, self._settings.htcondor), kind.count) for ad, kind in zip(plain, kinds, strict=True)]
        shape, copies = max(shapes, key=lambda each: each[0].gpus if each[0] else 0)
        job = _described(kinds, plain[0], shapes[0][0])
        if not own_job and not self._settings.hide_names:
            job = f"{name_in(kinds[0].ad).short}: {job}"
        return Judgement(answer=answer.model_copy(update={"job": job}), shape=shape, copies=copies, hopeless=hopeless)

    async def _places(self, kinds: list[Kind]) -> list[Place]:
        if len(names := slot_names(kind.ad for kind in kinds)) > MOST_ATTRIBUTES:
            raise InputError(f"the job names more than {MOST_ATTRIBUTES} attributes of a machine")
        more, pace, places = await self._pool.slot_attributes(names), Pace(), []
        for each in places_in(self._source, self._pool.machines, more, self._settings):
            await pace.pause()
            places.append(each)
        return places

    def _matcher(self, kind: Kind) -> Matcher:
        return matcher_for(kind, self._pool.now, self._settings)

    async def _submitted(self, file: str, user: str | None) -> Submission:
        asked, pace, seen = {self._settings.htcondor.job_project_attribute.lower()}, Pace(), set[str]()
        for machine in self._pool.machines:
            await pace.pause()
            for ad in machine.ads:
                sources = {source for name in ad.policy.names if (source := expression(ad.raw.get(name)))} - seen
                asked.update(name for source in sources for _, name in parts_of(source).references)
                seen |= sources
        return await read_submit_file(file, submitted_job(user), asked, version_in(self._pool.version))

    async def _waiting(self, written: str) -> Attributes:
        name = JobName.parse(written)
        ads = await self._pool.job_ads(name) if name else []
        waiting = [ad for ad in ads if ad.get("jobstatus") in (IDLE, HELD)]
        if len(schedds := {name_in(ad).schedd for ad in waiting}) > 1:
            full = listed(sorted(f"{schedd}#{written}" for schedd in schedds))
            raise InputError(f"several schedds have a job {written}. Choose one of {full}")
        if not waiting:
            state = (
                "is not waiting: it runs or has ended" if ads else "is not in the queue; `gputally jobs` lists what is"
            )
            raise NotFoundError(f"job {written!r} of {self._source} {state}")
        return min(waiting, key=lambda ad: (ad["jobstatus"], number(ad.get("procid")) or 0))

    def _before_matching(self, case: _Case) -> FitAnswer | None:
        if case.submission.refusal:
            return cannot_start("refused", case.submission.refusal)
        total = sum(kind.count for kind in case.submission.kinds)
        for kind in case.submission.kinds:
            ad = kind.ad
            if ad.get("jobstatus") == HELD:
                cause = None if self._settings.hide_names else text(ad.get("holdreason"))
                held = f"The job is on hold{f' ({cause})' if cause else ''}. Release it with condor_release"
                return cannot_start("queue", "The file puts the job on hold (hold = true)" if case.own_job else held)
            if case.own_job and (most := number(ad.get("jobmaterializelimit"))) and most < total:
                return cannot_start("queue", f"max_materialize lets only {most:g} of the {total:,} jobs exist at once")
            if ad.get("jobuniverse", UNIVERSES["vanilla"]) not in _MATCHED_UNIVERSES:
                return cannot_tell("Only vanilla, container, docker and java jobs are judged")
            if kind.doubt:
                return cannot_tell(f"The job cannot be judged, because {kind.doubt}")
            if "deferraltime" in ad:
                return cannot_tell("The job has a start time of its own, which is not judged")
            if "requirements" not in ad:
                return cannot_tell("The job's ad has no Requirements. Save it with condor_q -json")
            if not ad.get("requestgpus"):
                return cannot_tell("A job here asks for no GPU, and only GPU machines are known")
        return None

    async def _matched(self, case: _Case, question: JobQuestion) -> tuple[FitAnswer, bool]:
        """The answer, and whether the job would not start on the empty pool either."""
        parts, places, total = case.parts, case.places, sum(part.copies for part in case.parts)
        tries = [await place(parts, places, fill=True)] if len(parts) == 1 else await in_several_orders(parts, places)
        found = evicting = next((each for each in tries if each.stuck), tries[0])
        if any(each.evictable for each in places):
            evicting = await place(parts, places, evicting=True, fill=len(parts) == 1)
        matcher = (found.stuck or parts[0]).matcher
        wording = Wording(matcher.job, self._settings.hide_names, case.own_job, case.submission.macros)
        why_not = wording.why_not(
            [(each, miss) for each, miss in found.misses if found.stuck or each.machine not in found.started]
        )
        why_not = why_not if found.stuck or why_not[0].nodes else []
        doubtful = len({each.machine for each, miss in found.misses if miss.reason == "unknown"})
        verdict: Verdict = "yes" if not found.stuck else "unknown" if doubtful or self._pool.partial else "no"
        if found.stuck and not all(each.stuck for each in tries):
            message = "These jobs differ, and all of them fit only if the negotiator places them well"
            verdict, why_not = "unknown", [stop("unknown", message), *why_not]
        elif found.stuck and found.started:
            some = f"Only {found.started.total():,} of the {total:,} jobs can start now"
            why_not[0] = why_not[0].model_copy(update={"message": f"{some}. For the others: {why_not[0].message}"})
        refusal = text(matcher.job.get("lastrejmatchreason"))
        if verdict == "yes" and refusal and _LIMIT.search(refusal):
            said = "a limit or quota" if self._settings.hide_names else refusal
            message = f"A machine would take the job, but the negotiator last refused it: {said}"
            return cannot_start("queue", message), False
        nodes = self._nodes(found, evicting) if verdict == "yes" or not evicting.stuck else []
        answer = FitAnswer(
            verdict=verdict,
            placements=0 if found.stuck else found.started.total() // total,
            placements_by_eviction=0 if evicting.stuck else evicting.started.total() // total,
            unknown_nodes=doubtful,
            nodes=nodes[: question.limit],
            total_nodes=len(nodes),
            why_not=why_not,
            suggestions=await self._suggestions(case, found) if verdict == "no" else [],
            caveats=[_NOT_CHECKED, *case.submission.caveats, *self._caveats(case, found, question)],
        )
        return answer, bool(found.stuck) and all(miss.never or miss.reason == "start" for _, miss in found.misses)

    def _nodes(self, found: Placing, evicting: Placing) -> list[NodeFit]:
        models: dict[str, set[str]] = {}
        idle: Counter[str] = Counter()
        for each, labels in (evicting.places | found.places).items():
            models.setdefault(each.machine, set()).update(labels)
            idle[each.machine] = max(idle[each.machine], len(each.idle))
        return [
            NodeFit(
                source=self._source,
                node=name,
                placements=found.started[name],
                placements_by_eviction=max(evicting.started[name], found.started[name]),
                models=sorted(models[name]),
                idle=idle[name],
            )
            for name in sorted(models, key=lambda name: (not found.started[name], idle[name], name))
        ]

    def _caveats(self, case: _Case, found: Placing, question: JobQuestion) -> list[str]:
        used = {name for part in case.parts for name in part.matcher.expressions.used}
        job, caveats = case.parts[0].matcher.job, []
        if case.own_job and not question.user and used & {"owner", "user", "accountinggroup"}:
            caveats.append("Some machines ask who submits the job. Name the user (`user`) for a sure answer")
        if case.own_job and any(kind.ad["shouldtransferfiles"] == "NO" for kind in case.submission.kinds):
            caveats.append(
                "The submitting machine was taken to share its files with the pool (should_transfer_files = NO)"
            )
        if "concurrencylimits" in job:
            caveats.append("The job names a concurrency limit, whose use only the negotiator knows")
        if found.places and all(each.backfill for each in found.places):
            caveats.append("The job would run as backfill, and may be evicted")
        project = job.get(self._settings.htcondor.job_project_attribute.lower())
        if any(each.owners and project not in each.owners and not each.restricted for each in found.places):
            caveats.append(
                "Some of these machines are listed as kept for other projects, but their START takes this job"
            )
        return caveats

    async def _suggestions(self, case: _Case, found: Placing) -> list[Suggestion]:
        if len(case.parts) > 1:
            return []
        (matcher, copies), kind = case.parts[0], case.submission.kinds[0]
        advice = [(f"Write queue {found.started.total()}", found.started.total())] if found.started else []
        usable = [each for each in case.places if each.idle]
        hidden = self._settings.hide_names
        for choices in changes(matcher, found.misses, copies, hide_names=hidden):
            for change in choices if len(advice) < MOST_SUGGESTIONS else ():
                changed = replace(kind, ad=kind.ad | change.attributes, unknown=dict(kind.unknown))
                if not (await place([Part(self._matcher(changed), copies)], usable)).stuck:
                    advice.append((change.advice, copies))
                    break
        return [suggestion(change, self._source, count) for change, count in advice]


def _add_submitter(submission: Submission, places: list[Place]) -> None:
    """The submitting machine is not known, so it is taken to be like the pool."""
    arch, users, files = (
        Counter(filter(None, (text(each.ad.get(name)) for each in places)))
        for name in ("arch", "uiddomain", "filesystemdomain")
    )
    usual: Attributes = {SUBMITTERS_ARCH: "X86_64" if "X86_64" in arch or not arch else arch.most_common(1)[0][0]}
    if len(files) == 1:
        usual["filesystemdomain"] = next(iter(files))
    if len(arch) > 1:
        submission.caveats.append(f"The submitting machine was taken to be {usual[SUBMITTERS_ARCH]}")
    domain = users.most_common(1)[0][0] if users else "some-domain"
    for kind in submission.kinds:
        kind.ad = {"user": f"{kind.ad['owner']}@{domain}"} | usual | kind.ad


def _described(kinds: list[Kind], ad: Attributes, shape: JobShape | None) -> str:
    total = sum(kind.count for kind in kinds)
    if len(kinds) > 1:
        return f"{total:,} jobs of {len(kinds)} kinds"
    needs = [counted(shape.gpus, shape.model or "GPU") if shape else "GPUs"]
    for name, noun in (("cpus", " CPU"), ("memory", " of memory"), ("disk", " of disk")):
        if value := number(evaluated(ad.get(f"request{name}"), ad, 0)):
            needs.append(amount(name, value) + noun)
    return ", ".join(needs) if total == 1 else f"{total:,} jobs, each {', '.join(needs)}"
