"""The PromQL of a poll. Prometheus sums by job, so no query names a node or a job."""

import json
import math
from collections.abc import Mapping

from gputally_runtime.settings.telemetry import TelemetrySettings

# The first that a series has is taken. Unless Prometheus honours the exporter's labels, it renames them `exported_…`,
# and `pod` is then the exporter's own, which holds no GPU.
NAMESPACE_LABELS = ("exported_namespace", "pod_namespace", "namespace")
POD_LABELS = ("exported_pod", "pod_name", "pod")
BATCH_JOB_LABELS = ("hpc_job", "job_id")
_JOB = "held_in, held_by, batch_job"
# With MIG or time-slicing, `UUID` is the parent card's. AMD's exporter may give no UUID.
_GPU = "UUID, uuid, GPU_I_ID, vgpu, hostname, gpu_id, gpu_partition_id"
# A whole card's figure is 0 or absent on a partition, however busy that is.
_UNPARTITIONED = ('GPU_I_ID=""', 'gpu_partition_id!~"[1-9].*"')


class Queries:
    def __init__(self, settings: TelemetrySettings, selector: Mapping[str, str]) -> None:
        self._settings = settings
        self._selector = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in selector.items()]
        self._recent = max(settings.longest_gap, settings.poll_seconds)

    def mean_use(self) -> str:
        """By job, 0 to 1."""
        return f"avg by ({_JOB}) ({self._recent_use(_GPU)})"

    def measured_gpus(self) -> str:
        """By job."""
        return f"count by ({_JOB}) ({self._recent_use(_GPU)})"

    def idle_gpus(self) -> str:
        """By job, the GPUs that have a sample in every part of the window, and none at or above the threshold."""
        window, gap = self._settings.idle_seconds, self._settings.longest_gap
        # One step more than the window, so that the job's first sample is older than the window.
        parts = math.ceil(2 * window / gap)
        step = math.ceil(1000 * window / parts)
        quiet = f"{self._use('max', window, _GPU)} < {self._settings.idle_below}"
        sampled = f"{self._use('min', gap, _GPU)} >= 0"
        throughout = f"count_over_time(({sampled})[{(parts + 1) * step}ms:{step}ms]) > {parts}"
        return f"count by ({_JOB}) ({quiet} and {throughout} and {sampled})"

    def exporters(self) -> str:
        """Which exporters report, and which jobs each of them sees."""
        nodes = ", ".join(self._settings.node_labels)
        return f"count by ({_JOB}, {nodes}) ({self._use('min', self._settings.longest_gap, nodes)})"

    def errors(self) -> str:
        """Only the series that show something. The comparisons keep each metric's name."""
        settings = self._settings
        named = ((settings.xid_metrics + settings.remap_metrics, "> 0"), (settings.health_metrics, "== 0"))
        return " or ".join(
            self._series("", f'__name__=~"{"|".join(names)}"') + f" {test}" for names, test in named if names
        )

    def _recent_use(self, by: str) -> str:
        """DCGM's marks for a missing value are huge numbers."""
        return f"{self._use('avg', self._recent, by)} >= 0 <= 1.01"

    def _use(self, function: str, seconds: float, by: str) -> str:
        """Each GPU's use, 0 to 1. Where two metrics differ, the higher one counts."""

        def any_of(metrics: Mapping[str, float], *matchers: str) -> list[str]:
            return [
                f"{function}_over_time({self._series(name, *matchers)}[{round(1000 * seconds)}ms]) / {full_scale:g}"
                for name, full_scale in metrics.items()
            ]

        # `or` drops a series that has the labels of an earlier one. That suits a time-slice, whose own figure
        # outranks the copy of its card's. The others get a label, to stay.
        engines = " or ".join(any_of(self._settings.engine_metrics, 'vgpu=""'))
        use = " or ".join(
            [
                *any_of(self._settings.card_metrics, *_UNPARTITIONED),
                *any_of(self._settings.engine_metrics, 'vgpu!=""'),
                f'label_replace({engines}, "engine", "yes", "", "")',
            ]
        )
        for name, labels in (("held_in", NAMESPACE_LABELS), ("held_by", POD_LABELS), ("batch_job", BATCH_JOB_LABELS)):
            for label in reversed(labels):
                use = f'label_replace({use}, "{name}", "$1", "{label}", "(.+)")'
        # A batch job has no pod, so any that is named is the exporter's own, and differs from node to node.
        for name in ("held_in", "held_by"):
            use = f'label_replace({use}, "{name}", "", "batch_job", ".+")'
        return f"max by ({_JOB}, {by}) ({use})"

    def _series(self, name: str, *matchers: str) -> str:
        return f"{name}{{{', '.join((*matchers, *self._selector))}}}"
