"""Gives a new database a past, through the same rules and recorder as live events."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path

from gputally.base import utc_now
from gputally.demand import WaitingJob
from gputally.facts import NodeFacts
from gputally.inventory import Observation
from gputally.periods import zone_named
from gputally_accounting.history.questions.windows import read_histories
from gputally_accounting.history.rollups import roll_up
from gputally_accounting.store import Database, Recorder
from gputally_accounting.store.database import transaction
from gputally_accounting.store.journal import fold
from gputally_core.rules import Rules
from gputally_core.states.tally import tally
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of


@dataclass
class _Seen:
    at: datetime
    nodes: dict[str, NodeFacts] = field(default_factory=dict)
    waiting: dict[str, WaitingJob] = field(default_factory=dict)


def seed(
    data_dir: Path,
    settings: Settings,
    observations: Iterable[tuple[datetime, Observation]],
    stands_for: timedelta = timedelta(hours=1),
) -> None:
    """Records observations, in order of time, unless the database has a past already. It is all or nothing."""
    with Database.open(data_dir, settings) as database, database.cursor() as cursor:
        fold(database, cursor)
        if read_histories(cursor):
            return
        recorder, seen = Recorder(database), dict[str, _Seen]()
        for at, observation in observations:
            _record(recorder, observation, seen.setdefault(observation.source, _Seen(at)), at, settings.rules)
            recorder.vouch(observation.source, at, at + stands_for, observation.report.demand_known)
        for name, last in seen.items():
            # Live events know nothing of these nodes and jobs, so none may be left open.
            end = min(last.at + stands_for, max(last.at, utc_now()))
            _record(recorder, Observation(source=name, type="gone"), last, end, settings.rules)
            recorder.doubt(name, end)
        with transaction(cursor):
            recorder.flush(cursor)
        while roll_up(database, cursor, zone_named(settings.history.timezone)):
            pass


def _record(recorder: Recorder, observation: Observation, seen: _Seen, at: datetime, rules: Rules) -> None:
    source = observation.source
    nodes = {facts.name: facts for facts in observation.nodes}
    waiting = {job.id: job for job in observation.waiting}
    for name, facts in nodes.items():
        if facts is not seen.nodes.get(name) or facts.silent_since:
            recorder.node(tally(source, traits_of(observation.type), facts, rules, at), at)
    for name in seen.nodes.keys() - nodes.keys():
        recorder.node_gone(source, name, at)
    for job_id, job in waiting.items():
        if job != seen.waiting.get(job_id):
            recorder.waiting(source, job, at)
    for job_id in seen.waiting.keys() - waiting.keys():
        recorder.waiting_ended(source, job_id, at)
    recorder.source_findings(source, observation.report.findings, at)
    seen.at, seen.nodes, seen.waiting = at, nodes, waiting
