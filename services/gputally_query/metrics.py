"""The site's figures for Prometheus. No label holds a node, a user, a workload or anything else without bounds."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar, get_args

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gputally.availability import Availability, Group, Source
from gputally.base import STATES, SourceStatus, utc_now
from gputally.demand import Demand
from gputally.facts import Device
from gputally.findings import SEVERITIES, Finding
from gputally_core.fit.matching import Wanted
from gputally_core.views.site import Site
from gputally_query.live.events import Events
from gputally_query.live.subscription import Subscription

_GROUP = ("source", "vendor", "model", "memory_gb", "kind", "profile", "tier")
_WAITING = ("source", "model", "kind")
Labels = tuple[str, ...]
Key = TypeVar("Key", bound=Labels)


class _Waiting(NamedTuple):
    jobs: Counter[Labels]
    gpus: Counter[Labels]
    jobs_short_of_gpus: Counter[Labels]
    oldest_seconds: dict[Labels, float]


class SiteCollector(Collector):
    def __init__(self, subscription: Subscription, events: Events) -> None:
        self._subscription = subscription
        self._events = events

    def collect(self) -> Iterator[Metric]:
        site, now = self._subscription.cache.site, utc_now()
        availability = site.availability(now)
        yield from _units(availability.groups)
        yield from _sources(availability.sources, now)
        yield from _demand(site, availability, site.demand(now))
        found = list(site.all_findings(now))
        yield from _idle(availability, [finding for finding in found if finding.code == "held_but_idle"])
        findings = Counter((f.source, f.code, f.severity) for f in found)
        yield _gauge("findings", "Open findings", ("source", "code", "severity"), findings)
        yield _gauge("query_nats_connected", "1 while connected to NATS", (), {(): self._subscription.connected})
        yield _gauge("query_event_streams", "Open event streams", (), {(): len(self._events.streams)})
        doubted: dict[Labels, float] = {(name,): name in self._subscription.cache.doubted for name in site.sources}
        yield _gauge("query_nodes_doubted", "1 while a node's message is known to be lost", ("source",), doubted)


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Mapping[Key, float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"gputally_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            gauge.add_metric(key, float(value))
    return gauge


def _units(groups: Iterable[Group]) -> Iterator[Metric]:
    keyed = {
        (g.source, g.vendor, g.model, f"{g.memory_gb:g}" if g.memory_gb else "", g.kind, g.profile or "", g.tier): g
        for g in groups
    }
    states = {(*key, state): getattr(group, state) for key, group in keyed.items() for state in STATES}
    yield _gauge("units", "Units in each state; never add different kinds", (*_GROUP, "state"), states)
    reasons = {(*key, reason): count for key, group in keyed.items() for reason, count in group.reasons.items()}
    yield _gauge("unavailable_units", "Unavailable units, by reason", (*_GROUP, "reason"), reasons)
    on_offer = {key: group.backfill_available for key, group in keyed.items()}
    yield _gauge("backfill_available_units", "Free or reserved units that a backfill job could take", _GROUP, on_offer)
    blocks = {key: group.largest_free_block for key, group in keyed.items()}
    yield _gauge("largest_free_block_units", "The most free units in one node or slot", _GROUP, blocks)


def _sources(sources: Sequence[Source], now: datetime) -> Iterator[Metric]:
    about = {(s.name, s.type, str(s.simulated).lower()): 1 for s in sources}
    yield _gauge("source_info", "Always 1", ("source", "type", "simulated"), about)
    statuses = {(s.name, status): s.status == status for s in sources for status in get_args(SourceStatus)}
    yield _gauge("source_status", "1 for the source's status now", ("source", "status"), statuses)
    ages = {(s.name,): max(0, (now - s.last_heartbeat).total_seconds()) for s in sources if s.last_heartbeat}
    yield _gauge("source_age_seconds", "Time since the last verified heartbeat", ("source",), ages)
    yield _gauge("source_nodes", "GPU nodes", ("source",), {(s.name,): s.nodes for s in sources})
    cards = {(s.name,): s.physical_gpus for s in sources}
    yield _gauge("source_physical_gpus", "Cards, where they can be counted", ("source",), cards)
    counts = {(s.name, severity): s.finding_counts.get(severity, 0) for s in sources for severity in SEVERITIES}
    yield _gauge("source_findings", "Open findings, 0 included", ("source", "severity"), counts)


def _idle(availability: Availability, findings: list[Finding]) -> Iterator[Metric]:
    """A source in which nothing measures use has no series, since 0 would say that nobody is idle."""
    measured: dict[Labels, bool] = {(s.name,): s.measured and s.status != "stale" for s in availability.sources}
    yield _gauge("source_measured", "1 while something measures how much jobs use their GPUs", ("source",), measured)
    units = Counter[Labels]({(g.source, g.model, g.kind): 0 for g in availability.groups if measured[g.source,]})
    for finding in findings:
        key = finding.source, str(finding.evidence.get("model")), str(finding.evidence.get("kind"))
        if key in units and isinstance(gpus := finding.evidence.get("gpus"), int):
            units[key] += gpus
    yield _gauge("held_but_idle_units", "Units that idle jobs hold", ("source", "model", "kind"), units)


def _demand(site: Site, availability: Availability, demand: Demand) -> Iterator[Metric]:
    waiting = _sum_waiting(site, availability, demand)
    yield _gauge("waiting_jobs", "GPU jobs that wait to start", _WAITING, waiting.jobs)
    yield _gauge("waiting_gpus", "Units that waiting jobs want", _WAITING, waiting.gpus)
    yield _gauge(
        "waiting_jobs_short_of_gpus",
        "Waiting jobs for which no node has enough free units of their type",
        _WAITING,
        waiting.jobs_short_of_gpus,
    )
    yield _gauge("waiting_oldest_seconds", "The longest wait", _WAITING, waiting.oldest_seconds)


def _sum_waiting(site: Site, availability: Availability, demand: Demand) -> _Waiting:
    # A queue that is known to be empty gives 0, and one that is not known gives nothing.
    none: dict[Labels, int] = {
        (source.name, "any", "whole"): 0 for source in availability.sources if source.name not in demand.unknown_sources
    }
    sums = _Waiting(Counter(none), Counter(none), Counter(none), {})
    models = {group.model for group in availability.groups}
    blocks = [(g.source, g.largest_free_block, _as_device(g)) for g in availability.groups if g.largest_free_block]
    for group in demand.groups:
        # Groups do not record the resource's name.
        shape = group.shape.model_copy(update={"resource": None})
        wanted = Wanted.of(shape, site.catalogue, any_kind=bool(group.shape.resource))
        # A job may name any model that it likes, so only those at the site become labels.
        named = [option.model for option in wanted.options if option.model]
        model = next((name for name in named if name in models), "other" if named else "any")
        key = group.source, model, wanted.kind or shape.kind
        fits = any(
            source == group.source and size >= shape.gpus and wanted.doubt(d) is not None for source, size, d in blocks
        )
        sums.jobs[key] += group.jobs
        sums.gpus[key] += group.gpus
        sums.jobs_short_of_gpus[key] += 0 if fits else group.jobs
        if group.oldest:
            waited = (demand.as_of - group.oldest).total_seconds()
            sums.oldest_seconds[key] = max(waited, sums.oldest_seconds.get(key, 0))
    return sums


def _as_device(group: Group) -> Device:
    return Device(
        id="", vendor=group.vendor, model=group.model, memory_gb=group.memory_gb, kind=group.kind, profile=group.profile
    )
