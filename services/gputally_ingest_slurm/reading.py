"""Reads a cluster once: from documents, from dumps, or live."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from gputally.inventory import Observation, SourceReport
from gputally_ingest import dumps
from gputally_ingest_slurm.cluster import findings
from gputally_ingest_slurm.cluster.facts import FactsReader
from gputally_ingest_slurm.cluster.holders import moment
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.jobs.judge import SlurmJudge
from gputally_ingest_slurm.jobs.waiting import waiting_jobs
from gputally_ingest_slurm.output.records import number
from gputally_ingest_slurm.output.snapshot import Snapshot
from gputally_ingest_slurm.settings import TRAITS
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings, SourceSpec
from gputally_schedulers.judging import OpenSource


def open_source(spec: SourceSpec, settings: Settings) -> OpenSource:
    if spec.files:
        snapshot = _snapshot_of(dumps.objects_of(spec.files, "slurm"))
        return opened(spec.name, snapshot, settings, saved_at=snapshot.time or _guessed_time(snapshot, spec.files))
    import asyncio

    from gputally_ingest_slurm.live.polling import poller

    return opened(spec.name, asyncio.run(poller(spec, settings).poll()), settings)


def open_objects(name: str, objects: Iterable[dict[str, Any]], settings: Settings) -> OpenSource:
    return opened(name, _snapshot_of(objects), settings)


def opened(name: str, snapshot: Snapshot, settings: Settings, *, saved_at: int | None = None) -> OpenSource:
    now = saved_at or snapshot.time or int(time.time())
    cluster = Cluster(snapshot, now, settings.slurm, load_catalogue(settings), hide_names=settings.hide_names)
    reader = FactsReader(cluster, settings.rules.smallest_job(TRAITS))
    nodes, waiting = reader.read(), waiting_jobs(cluster)
    raised = list(findings.of_cluster(cluster, reader.doubts))
    report = SourceReport(
        fingerprint=snapshot.cluster if saved_at is None else None,
        version=snapshot.version,
        degraded=any(each.severity != "info" and each.code != "uncounted_accelerator" for each in raised),
        demand_known=cluster.sees_all_jobs and not cluster.unreadable_jobs,
        from_dump=saved_at is not None,
        dump_time=moment(snapshot.time) if saved_at else None,
        findings=raised,
    )
    observation = Observation(source=name, type="slurm", report=report, nodes=nodes, waiting=waiting)
    return OpenSource(observation, SlurmJudge(name, cluster))


def _snapshot_of(documents: Iterable[dict[str, Any]]) -> Snapshot:
    snapshot = Snapshot()
    for document in documents:
        snapshot.add(document)
    return snapshot


def _guessed_time(snapshot: Snapshot, files: list[str]) -> int:
    """For a dump that does not say when it was saved. What it shows as still to come had not passed by then."""
    saved = time.time()
    with suppress(OSError):
        saved = min(map(os.path.getmtime, files))
    coming = [each.end - 1 for each in snapshot.reservations.values()]
    coming += [number(job.start_time) for job in snapshot.jobs.values() if job.scheduled_nodes]
    return max(1, min([int(saved), *filter(None, coming)]))
