"""One poll of Prometheus."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import msgspec

from gputally_ingest.telemetry.prometheus import Sample, connected
from gputally_ingest.telemetry.queries import Queries
from gputally_runtime.settings.telemetry import PrometheusAddress, TelemetrySettings

_ERROR_STEPS, _LONGEST_ERROR_STEP = 20, 15


class _Job(msgspec.Struct, gc=False):
    exported_namespace: str = ""
    exported_pod: str = ""
    pod_namespace: str = ""
    pod_name: str = ""
    namespace: str = ""
    pod: str = ""
    hpc_job: str = ""
    job_id: str = ""

    def name(self) -> str:
        """A GPU that nobody holds may get the name of its exporter's pod, which holds none."""
        namespace = self.exported_namespace or self.pod_namespace or self.namespace
        return self.hpc_job or self.job_id or f"{namespace}/{self.exported_pod or self.pod_name or self.pod}"


@dataclass(frozen=True)
class Exporter:
    """The values of a series' labels that may name its node."""

    names: tuple[str, ...]

    @classmethod
    def of(cls, labels: Mapping[str, str], settings: TelemetrySettings) -> "Exporter":
        return cls(tuple(labels[name] for name in settings.node_labels if labels.get(name)))


@dataclass
class CardErrors:
    """A card that shows an error now. The error may be an application's."""

    exporter: Exporter
    number: str
    uuid: str
    vendor: str
    xids: set[int] = field(default_factory=set)
    """Every code seen since the card last showed none, since a later one hides an earlier one."""
    remap_failed: bool = False
    unhealthy: bool = False
    parts: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The profile and the job of each MIG slice, by its id. A card that is not split has one part."""


@dataclass
class Readings:
    """Jobs are named `NAMESPACE/POD`, or by their number."""

    at: float
    summed_use: Mapping[str, float] = field(default_factory=dict)
    measured_gpus: Mapping[str, float] = field(default_factory=dict)
    idle_gpus: Mapping[str, float] = field(default_factory=dict)
    errors: list[CardErrors] = field(default_factory=list)
    exporters: Mapping[Exporter, list[str]] = field(default_factory=dict)
    """Those that report, each with the jobs that it sees. It is read only if it is needed."""


async def read(
    address: PrometheusAddress,
    settings: TelemetrySettings,
    needs_exporters: Callable[[list[CardErrors]], bool],
    now: float | None = None,
) -> Readings:
    """Four queries, or five."""
    queries, readings = Queries(settings, address.selector), Readings(round(now or time.time(), 3))
    async with connected(address, settings) as prometheus:
        readings.summed_use = _by_job(await prometheus.at(readings.at, queries.summed_use(), _Job))
        readings.measured_gpus = _by_job(await prometheus.at(readings.at, queries.measured_gpus(), _Job))
        readings.idle_gpus = _by_job(await prometheus.at(readings.at, queries.idle_gpus(), _Job))
        if query := queries.errors():
            step = round(min(_LONGEST_ERROR_STEP, settings.longest_gap / 4), 3)
            found = await prometheus.until(readings.at, query, step, _ERROR_STEPS)
            points = [(each.metric, round((readings.at - at) / step), v) for each in found for at, v in each.values]
            readings.errors = _errors(points, settings)
        if needs_exporters(readings.errors):
            exporters: dict[Exporter, list[str]] = {}
            for each in await prometheus.at(readings.at, queries.exporters(), dict[str, str]):
                exporters.setdefault(Exporter.of(each.metric, settings), []).append(_job_in(each.metric))
            readings.exporters = exporters
    return readings


def _job_in(labels: Mapping[str, str]) -> str:
    return msgspec.convert(labels, _Job).name()


def _by_job(samples: list[Sample[_Job]]) -> dict[str, float]:
    sums = {each.metric.name(): each.value[1] for each in samples}
    if len(sums) < len(samples):
        # Prometheus has told a job's nodes apart, by the pods of their exporters.
        sums = dict.fromkeys(sums, 0)
        for each in samples:
            sums[each.metric.name()] += each.value[1]
    return sums


def _errors(points: list[tuple[dict[str, str], int, float]], settings: TelemetrySettings) -> list[CardErrors]:
    """A point has its series' labels, its age in steps, and its value."""

    def first(labels: Mapping[str, str], *names: str) -> str:
        return next(filter(None, map(labels.get, names)), "")

    cards: dict[tuple[str, ...], CardErrors] = {}
    xid_age: dict[tuple[str, ...], int] = {}
    for labels, age, value in sorted(points, key=lambda point: point[1]):
        if age < 0 or not value < 1000:
            continue  # DCGM marks a missing value with a huge number.
        name = first(labels, "__name__")
        uuid, number = first(labels, "UUID", "uuid", "gpu_uuid"), first(labels, "gpu", "gpu_id")
        key = (uuid, number) if uuid else (*Exporter.of(labels, settings).names, number)
        if age == 0:
            vendor = "amd" if name in settings.health_metrics else "nvidia"
            card = cards.setdefault(key, CardErrors(Exporter.of(labels, settings), number, uuid, vendor))
            card.remap_failed |= name in settings.remap_metrics
            card.unhealthy |= name in settings.health_metrics
            card.parts[labels.get("GPU_I_ID", "")] = labels.get("GPU_I_PROFILE", ""), _job_in(labels)
        if name in settings.xid_metrics and age <= xid_age.get(key, -1) + 1:
            xid_age[key] = age
            cards[key].xids.add(int(value))
    return list(cards.values())
