"""The PromQL of a poll. Prometheus sums by job, so no query names a node or a job."""

import json
import math
from collections.abc import Callable, Mapping

from gputally_runtime.settings.telemetry import TelemetrySettings

_JOB = "exported_namespace, pod_namespace, namespace, exported_pod, pod_name, hpc_job, job_id"
# With MIG or time-slicing, `UUID` is the parent card's. AMD's exporter may give no UUID.
_GPU = "UUID, uuid, GPU_I_ID, vgpu, hostname, gpu_id, gpu_partition_id"
# A whole card's figure is 0 or absent on a partition, however busy that is.
_UNPARTITIONED = ('GPU_I_ID=""', 'gpu_partition_id!~"[1-9].*"')
_Term = Callable[[str, str, float], str]
"""An expression, from one metric's series, the labels to keep, and its value at full use."""


class Queries:
    def __init__(self, settings: TelemetrySettings, selector: Mapping[str, str]) -> None:
        self._settings = settings
        self._selector = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in selector.items()]

    def summed_use(self) -> str:
        """By job. Each GPU adds 0 to 1."""
        return f"sum by ({_JOB}, pod) ({self._recent_use(_GPU)})"

    def measured_gpus(self) -> str:
        """By job."""
        return f"count by ({_JOB}, pod) ({self._recent_use(_GPU)})"

    def idle_gpus(self) -> str:
        """By job, the GPUs that have a sample in every part of the window, and none at or above the threshold."""
        window, gap = self._settings.idle_seconds, self._settings.longest_gap
        parts = math.ceil(2 * window / gap)
        step = math.ceil(1000 * window / parts)

        def parts_sampled(series: str, labels: str, _: float) -> str:
            # One step more than the window, so that the job's first sample is older than the window.
            sampled = f"max by ({labels}) (min_over_time({series}[{_ms(gap)}])) >= 0"
            return f"count_over_time(({sampled})[{(parts + 1) * step}ms:{step}ms])"

        quiet = f"{self._each_gpu(_use('max', window), _GPU)} < {self._settings.idle_below}"
        return f"count by ({_JOB}, pod) ({quiet} and {self._each_gpu(parts_sampled, _GPU)} > {parts})"

    def exporters(self) -> str:
        """Which exporters report, and which jobs each of them sees."""
        return self._each_gpu(_use("max", self._settings.longest_gap), ", ".join(self._settings.node_labels))

    def errors(self) -> str:
        """Only the series that show something. The comparisons keep each metric's name."""
        settings = self._settings
        named = ((settings.xid_metrics + settings.remap_metrics, "> 0"), (settings.health_metrics, "== 0"))
        return " or ".join(
            self._series("", f'__name__=~"{"|".join(names)}"') + f" {test}" for names, test in named if names
        )

    def _recent_use(self, by: str) -> str:
        """DCGM's marks for a missing value are huge numbers."""
        seconds = max(self._settings.longest_gap, self._settings.poll_seconds)
        return f"{self._each_gpu(_use('avg', seconds), by)} >= 0 <= 1.01"

    def _each_gpu(self, term: _Term, by: str) -> str:
        """Where two metrics differ, the higher one counts."""

        def terms(metrics: Mapping[str, float], *matchers: str) -> list[str]:
            # Unless Prometheus honours the exporter's labels, it renames them `exported_…`. `pod` is then the
            # exporter's own, and changes when that restarts.
            return [
                term(self._series(name, renamed, *matchers), labels, full_scale)
                for renamed, labels in (
                    ('exported_pod!=""', f"{_JOB}, {by}"),
                    ('exported_pod=""', f"{_JOB}, pod, {by}"),
                )
                for name, full_scale in metrics.items()
            ]

        # `or` drops a series that has the labels of an earlier one. That suits a time-slice, whose own figure
        # outranks the copy of its card's. The others get a label, to stay.
        cards, engines = self._settings.card_metrics, self._settings.engine_metrics
        first = _any_of([*terms(cards, *_UNPARTITIONED), *terms(engines, 'vgpu!=""')])
        second = _any_of(terms(engines, 'vgpu=""'))
        return f'max without (engine) ({first} or label_replace({second}, "engine", "yes", "", ""))'

    def _series(self, name: str, *matchers: str) -> str:
        return f"{name}{{{', '.join((*matchers, *self._selector))}}}"


def _use(function: str, seconds: float) -> _Term:
    return lambda series, labels, full: f"max by ({labels}) ({function}_over_time({series}[{_ms(seconds)}])) / {full:g}"


def _any_of(terms: list[str]) -> str:
    """As a balanced tree, since Prometheus goes through all the series again at each `or` above them."""
    half = len(terms) // 2
    return f"({_any_of(terms[:half])} or {_any_of(terms[half:])})" if half else terms[0]


def _ms(seconds: float) -> str:
    return f"{round(1000 * seconds)}ms"
