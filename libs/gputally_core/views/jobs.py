"""Who holds GPUs, and who waits for them."""

from collections import defaultdict
from collections.abc import Iterable

from gputally.availability import NodeSnapshot
from gputally.base import Gigabytes
from gputally.demand import WaitingJob
from gputally.facts import Holder
from gputally.fit import JobShape
from gputally.jobs import Job, JobFilter
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.matching import Wanted
from gputally_core.views.privacy import HIDDEN

_LONGEST_REASON = 300

Held = list[tuple[NodeSnapshot, Holder]]
"""One job's holders, each with its node."""
_Model = tuple[str, Gigabytes | None]
"""A model, and its memory where that is named or known."""


class JobList:
    """The jobs of one source that pass a filter. A row is made only for those that are shown."""

    def __init__(self, source: str, wanted: JobFilter, catalogue: Catalogue) -> None:
        self._source = source
        self._wanted = wanted
        self._catalogue = catalogue
        self._words = (wanted.search or "").lower().split()
        self._known_models: dict[str, list[_Model]] = {}
        self._models = self._models_in(wanted.model)

    def running(self, nodes: Iterable[NodeSnapshot]) -> dict[str, Held]:
        jobs: dict[str, Held] = defaultdict(list)
        for node in nodes:
            for holder in node.facts.holders if node.facts else ():
                if holder.units:
                    jobs[holder.id if holder.workload in ("", HIDDEN) else holder.workload].append((node, holder))
        return {name: held for name, held in jobs.items() if self._shows_running(name, held)}

    def running_row(self, name: str, held: Held) -> Job:
        holders = [holder for _, holder in held]
        measured = [(each.utilisation, sum(each.units.values())) for each in holders if each.utilisation is not None]
        gpus = sum(sum(holder.units.values()) for holder in holders)
        idle = [holder.idle_since for holder in holders if holder.idle_since]
        return Job(
            source=self._source,
            job=name,
            state="running",
            user=holders[0].user,
            project=holders[0].project,
            gpus=gpus,
            model=",".join(sorted(_names(_models_held(held)))),
            nodes=sorted({node.node for node, _ in held}),
            since=min((holder.since for holder in holders if holder.since), default=None),
            backfill=all(holder.backfill for holder in holders),
            utilisation=sum(use * units for use, units in measured) / gpus if len(measured) == len(held) else None,
            idle_since=max(idle) if len(idle) == len(held) else None,
        )

    def shows_waiting(self, job: WaitingJob) -> bool:
        models = self._models_in(job.shape.model)
        if self._models and models and not self._wants_any(models):
            return False
        return self._passes(job.user, job.project, (name_of(job), *_names(models)))

    def waiting_row(self, job: WaitingJob) -> Job:
        return Job(
            source=self._source,
            job=name_of(job),
            state="waiting",
            user=job.user,
            project=job.project,
            gpus=job.jobs * job.shape.gpus,
            copies=job.jobs,
            model=",".join(_names(self._models_in(job.shape.model))) or None,
            since=job.since,
            backfill=job.shape.backfill,
            reason=job.reason and job.reason[:_LONGEST_REASON],
        )

    def _shows_running(self, name: str, held: Held) -> bool:
        if self._wanted.state == "idle" and not all(holder.idle_since for _, holder in held):
            return False
        models = _models_held(held) if self._models or self._words else []
        if self._models and not self._wants_any(models):
            return False
        holder = held[0][1]
        return self._passes(holder.user, holder.project, (name, *_names(models), *(node.node for node, _ in held)))

    def _wants_any(self, models: list[_Model]) -> bool:
        return any(
            name == wanted and (memory == size or not (memory and size))
            for name, memory in models
            for wanted, size in self._models
        )

    def _passes(self, user: str | None, project: str | None, searched: Iterable[str]) -> bool:
        # A pool names its users with their domain, which nobody types.
        users = (None, user, user and user.partition("@")[0])
        if self._wanted.user not in users or self._wanted.project not in (None, project):
            return False
        text = " ".join((*searched, user or "", project or "")).lower() if self._words else ""
        return all(word in text for word in self._words)

    def _models_in(self, spelling: str | None) -> list[_Model]:
        if spelling and spelling not in self._known_models:
            options = Wanted.of(JobShape(model=spelling), self._catalogue).options
            self._known_models[spelling] = [(option.model, option.memory_gb) for option in options if option.model]
        return self._known_models[spelling] if spelling else []


def name_of(job: WaitingJob) -> str:
    return job.id if job.workload in ("", HIDDEN) else job.workload


def _names(models: list[_Model]) -> list[str]:
    return list(dict.fromkeys(name for name, _ in models))


def _models_held(held: Held) -> list[_Model]:
    devices = ((device, holder) for node, holder in held if node.facts for device in node.facts.devices)
    return [(device.model, device.memory_gb) for device, holder in devices if device.id in holder.units]
