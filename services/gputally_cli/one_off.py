"""Runs the services' readers and rules once, in this process, with no NATS."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from gputally.availability import Availability, NodeDetail, NodePage, stale_finding
from gputally.base import SourceType, utc_now
from gputally.demand import Demand
from gputally.errors import GputallyError, InputError, NotFoundError
from gputally.findings import Finding, FindingPage
from gputally.fit import FitAnswer, JobShape
from gputally.inventory import Observation, SourceReport
from gputally.jobs import JobFile, JobFilter, JobPage
from gputally_cli.options.sources import SOURCE_FLAGS
from gputally_cli.output.terminal import warn
from gputally_core.views import privacy
from gputally_core.views.ledger import Ledger
from gputally_core.views.site import Site
from gputally_core.wording import listed
from gputally_ingest.dumps.faults import JobFileError
from gputally_runtime.background import in_background
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.table import SCHEDULERS, traits_of

if TYPE_CHECKING:
    from gputally_cli.local_jobs import LocalJobs
    from gputally_schedulers.judging import OpenSource

_HOLDS_FOR = timedelta(minutes=1)


class OneOffReading:
    """A `gputally.reader.Reader`. Every answer is as of the moment when the reading ended."""

    def __init__(self, settings: Settings, only: str | None = None, *, judging: bool = False) -> None:
        self._settings = settings
        self._site = Site(load_catalogue(settings), traits_of)
        self._read, self.failed = _read_all(_readers(settings, judging), only)
        self._now = utc_now()
        for read in self._read.values():
            self._add(read if isinstance(read, Observation) else read.observation)
        for spec in settings.sources:
            if error := self.failed.get(spec.name):
                warn(f"{spec.name}: {error}")
                self._add_failed(spec.name, spec.type, error)

    def availability(self, **filters: Any) -> Availability:
        return self._site.availability(self._now, **filters)

    def nodes(self, **filters: Any) -> NodePage:
        return self._site.nodes(self._now, **filters)

    def node(self, source: str, node: str) -> NodeDetail:
        return self._site.node(self._now, source, node)

    def findings(self, **filters: Any) -> FindingPage:
        return self._site.findings(self._now, **filters)

    def demand(self, *, source: str | None = None) -> Demand:
        return self._site.demand(self._now, source=source)

    def fit(self, shape: JobShape, *, source: str | None = None, limit: int = 100, **more: Any) -> FitAnswer:
        jobs = self._jobs()
        return jobs.run(jobs.answers.fit(shape, source=source, limit=limit, **more))

    def fit_file(self, text: str, **more: Any) -> FitAnswer:
        jobs = self._jobs()
        return jobs.run(jobs.answers.fit_file(JobFile(text=text, **more)))

    def why(self, job: str, *, source: str | None = None, limit: int = 100) -> FitAnswer:
        jobs = self._jobs()
        return jobs.run(jobs.answers.why(job, source=source, limit=limit))

    def jobs(self, **filters: Any) -> JobPage:
        return self._jobs().page(JobFilter(**filters))

    def _jobs(self) -> "LocalJobs":
        from gputally_cli.local_jobs import LocalJobs

        return LocalJobs(self._site, self._read, self._now, hide_names=self._settings.hide_names)

    def _add(self, observation: Observation) -> None:
        report, hidden = observation.report, self._settings.hide_names
        report = privacy.hide_in_report(report) if hidden else report
        then, valid_until = report.dump_time or self._now, self._now + _HOLDS_FOR
        ledger = Ledger(observation.source, traits_of(observation.type), self._settings.rules, self._site.catalogue)
        ledger.simulated = report.simulated
        for facts in observation.nodes:
            self._site.put_node(ledger.put(privacy.hide_in_facts(facts) if hidden else facts, then))
        for job in observation.waiting:
            ledger.put_waiting(privacy.hide_in_job(job) if hidden else job)
        findings: list[Finding] = [
            finding.model_copy(update={"source": observation.source, "since": finding.since or then})
            for finding in (*report.findings, *ledger.demand_findings(then, degraded=report.degraded))
        ]
        self._site.put_demand(ledger.demand(then, valid_until, known=report.demand_known))
        self._site.put_source(
            ledger.snapshot(
                now=self._now, valid_until=valid_until, report=report, last_heartbeat=self._now, findings=findings
            )
        )

    def _add_failed(self, name: str, source_type: SourceType, error: GputallyError) -> None:
        ledger = Ledger(name, traits_of(source_type), self._settings.rules, self._site.catalogue)
        findings = [stale_finding(name, self._now, str(error))]
        self._site.put_source(
            ledger.snapshot(
                now=self._now,
                valid_until=self._now,
                report=SourceReport(),
                last_heartbeat=None,
                findings=findings,
                stale=True,
            )
        )


Read = TypeVar("Read")


def _readers(settings: Settings, judging: bool) -> Mapping[str, Callable[[], "Observation | OpenSource"]]:
    if settings.demo:
        import gputally_demo

        return gputally_demo.readers(settings, judging)
    return {spec.name: partial(_read_source, spec, settings, judging) for spec in settings.sources}


def _read_source(spec: SourceSpec, settings: Settings, judging: bool) -> "Observation | OpenSource":
    scheduler = SCHEDULERS[spec.type]
    read = scheduler.open_source(spec, settings) if judging else scheduler.observe(spec, settings)
    if not spec.prometheus:
        return read
    from gputally_ingest.telemetry.once import Measurement

    if isinstance(read, Observation):
        return Measurement(read, settings.telemetry).ask(spec.prometheus)
    return read._replace(observation=Measurement(read.observation, settings.telemetry).ask(spec.prometheus))


def _read_all(
    readers: Mapping[str, Callable[[], Read]], only: str | None
) -> tuple[dict[str, Read], dict[str, GputallyError]]:
    if not readers:
        raise InputError(
            "no source was given, and no scheduler's command is set up on this machine; "
            f"use one of {SOURCE_FLAGS} or --url, or try --demo"
        )
    if only is not None:
        if only not in readers:
            raise NotFoundError(f"no source is named {only!r}; there are {listed(sorted(readers), 10)}")
        readers = {only: readers[only]}
    observations, failed = {}, {}
    for name, future in {name: in_background(read) for name, read in readers.items()}.items():
        try:
            observations[name] = future.result()
        except JobFileError:
            raise
        except GputallyError as error:
            failed[name] = error
    if not observations:
        first, *others = failed.values()
        raise type(first)("; ".join(f"{name}: {error}" for name, error in failed.items())) if others else first
    return observations, failed
