"""Reads a pool once: from ads, from dumps, or live."""

import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

from gputally.errors import NotFoundError
from gputally.inventory import Observation, SourceReport
from gputally_ingest import dumps
from gputally_ingest_htcondor.classads.attributes import Attributes, lowered, moment, text, version_of
from gputally_ingest_htcondor.jobs.names import JobName, name_in
from gputally_ingest_htcondor.jobs.queues import waiting_jobs
from gputally_ingest_htcondor.matching import hopeless
from gputally_ingest_htcondor.matching.judge import PoolJudge
from gputally_ingest_htcondor.matching.places import Machine
from gputally_ingest_htcondor.matching.pool import places_in
from gputally_ingest_htcondor.pool.queries import kept_names, trim
from gputally_ingest_htcondor.slots import findings
from gputally_ingest_htcondor.slots.ads import DAEMON_TYPES, PARENT_ROLES, Ad, AdReader
from gputally_ingest_htcondor.slots.idle import IdleJobs, any_measured
from gputally_ingest_htcondor.slots.machines import is_overdue, machine_facts
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import OpenSource

_CONFIG_FILES = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")
_OTHER_TYPES = frozenset(
    {"scheduler", "submitter", "daemonmaster", "collector", "negotiator", "accounting", "generic", "grid", "defrag"}
)


def read_objects(name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> Observation:
    """Slot, StartDaemon and job ads in their JSON form, judged as of the newest among them."""
    return open_objects(name, objects, settings).observation


def open_objects(name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
    return _read(name, [objects], settings, from_dump=False)


def open_source(spec: SourceSpec, settings: Settings) -> OpenSource:
    if spec.files:
        return _read(spec.name, [dumps.objects_of([path], "htcondor") for path in spec.files], settings, from_dump=True)
    from gputally_ingest_htcondor.pool.live import open_live

    return open_live(spec, settings)


def observe(spec: SourceSpec, settings: Settings) -> Observation:
    return open_source(spec, settings).observation


def default_source() -> SourceSpec | None:
    """The pool that condor_status would ask, if this machine is configured for one."""
    config = os.environ.get("CONDOR_CONFIG")
    files = [config] if config else [*_CONFIG_FILES, "~/.condor/user_config"]
    named = any(name.upper() in ("_CONDOR_COLLECTOR_HOST", "_CONDOR_CONDOR_HOST") for name in os.environ)
    if named or any(os.path.isfile(os.path.expanduser(path)) for path in files):
        return SourceSpec(name="htcondor", type="htcondor")
    return None


@dataclass(frozen=True)
class _SavedPool:
    machines: list[Machine]
    jobs: list[Attributes]
    now: float
    version: str | None
    partial: bool

    async def slot_attributes(self, names: Collection[str]) -> None:
        return None

    async def job_ads(self, name: JobName) -> list[Attributes]:
        if not self.jobs:
            raise NotFoundError("the HTCondor dump has no jobs. Add the output of `condor_q -global -allusers -json`")
        return [ad for ad in self.jobs if ad.get("clusterid") == name.cluster and name.covers(name_in(ad))]


def _read(name: str, batches: list[Iterable[dict[str, Any]]], settings: Settings, *, from_dump: bool) -> OpenSource:
    reader, keep = AdReader(settings), kept_names(settings.htcondor)
    by_machine: dict[str, list[Ad]] = {}
    jobs: dict[object, Attributes] = {}
    nameless, newest, version = 0, 0.0, None
    for batch in batches:
        ads = []
        for attributes in map(lowered, batch):
            kind = _kind(attributes)
            if kind == "job":
                jobs[text(attributes.get("globaljobid")) or len(jobs)] = attributes
            elif kind == "startd" and (ad := reader.read(attributes)):
                if ad.role not in PARENT_ROLES:  # A job may ask about any attribute of a slot where it could start.
                    trim(ad, keep)
                version = version or version_of(attributes)
                ads.append(ad)
            elif kind == "startd":
                nameless += 1
        now = max((ad.heard for ad in ads), default=0)
        newest = max(newest, now)
        for ad in ads:
            if ad.policy.timed:
                reader.judge(ad, now)
            ad.overdue = is_overdue(ad, now, settings.htcondor)
            by_machine.setdefault(ad.machine.lower(), []).append(ad)
    catalogue = load_catalogue(settings)
    each = (by_machine[key] for key in sorted(by_machine))
    machines = [Machine(facts, ads) for ads in each if (facts := machine_facts(ads, settings.htcondor, catalogue))]
    raised = (
        [findings.nameless(nameless)] if nameless else [findings.no_slots()] if from_dump and not by_machine else []
    )
    report = SourceReport(
        version=version,
        degraded=bool(raised),
        measured=any_measured(machine.facts for machine in machines),
        demand_known=bool(jobs) or not from_dump,
        from_dump=from_dump,
        dump_time=moment(newest) if from_dump else None,
        findings=raised,
    )
    waiting = waiting_jobs(jobs.values(), None, settings.htcondor)
    checked = {} if report.degraded else hopeless.to_check(*waiting)
    never = hopeless.causes(checked, places_in(name, machines, None, settings), newest, settings)
    observation = Observation(
        source=name,
        type="htcondor",
        report=report,
        nodes=[IdleJobs(settings).marked(machine.facts, machine.ads) for machine in machines],
        waiting=hopeless.marked(waiting.jobs, never),
    )
    pool = _SavedPool(machines, list(jobs.values()), newest, version, report.degraded)
    return OpenSource(observation, PoolJudge(name, pool, settings))


def _kind(ad: Attributes) -> str:
    """`condor_status -any` lists every daemon, and `-attributes` may leave MyType out."""
    stated = (text(ad.get("mytype")) or "").lower()
    if stated in ("machine", "slot", *DAEMON_TYPES):
        return "startd"
    if stated == "job" or (not stated and "jobstatus" in ad and "state" not in ad):
        return "job"
    return "other" if stated in _OTHER_TYPES or (stated and "state" not in ad) else "startd"
