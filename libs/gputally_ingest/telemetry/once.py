"""Asks Prometheus once: for a command that reads the sources itself, and for `gputally doctor`."""

import asyncio

from gputally.errors import UnreachableError
from gputally.hosts import shown_url
from gputally.inventory import Observation
from gputally_core.wording import counted
from gputally_ingest.telemetry.faults import BrokenCards
from gputally_ingest.telemetry.jobs import RunningJobs
from gputally_ingest.telemetry.readings import Readings, read
from gputally_ingest.telemetry.reporting import amended, why_unusable
from gputally_runtime.checks import Check
from gputally_runtime.settings.telemetry import PrometheusAddress, TelemetrySettings


class Measurement:
    """One observation, and what readings say about it."""

    def __init__(self, observation: Observation, settings: TelemetrySettings) -> None:
        self._observation, self._settings = observation, settings
        self.jobs = RunningJobs(settings)
        self._broken = BrokenCards({facts.name: facts for facts in observation.nodes}, settings)
        for facts in observation.nodes:
            self.jobs.put(facts)

    def ask(self, address: PrometheusAddress, now: float | None = None) -> Observation:
        try:
            readings = asyncio.run(read(address, self._settings, self._broken.needs_exporters, now))
        except UnreachableError as error:
            return self.judged(Readings(self._settings.idle_seconds), str(error))
        return self.judged(readings, why_unusable(readings, address, self.jobs))

    def judged(self, readings: Readings, unreadable: str | None = None) -> Observation:
        self.jobs.judge(readings)
        self._broken.judge(readings)
        nodes = [self._broken.marked(self.jobs.marked(facts, with_use=True)) for facts in self._observation.nodes]
        report = amended(self._observation.report, not unreadable, unreadable, self._broken)
        return self._observation.model_copy(update={"nodes": nodes, "report": report})


def diagnose(observation: Observation, address: PrometheusAddress, settings: TelemetrySettings) -> Check:
    measurement = Measurement(observation, settings)
    for finding in measurement.ask(address).report.findings:
        if finding.code == "telemetry_unreadable":
            remedy = "Check this source's `prometheus`: its URL, token, headers and selector. Then check the exporter."
            return Check("prometheus", False, str(finding.evidence["cause"]), remedy)
        if finding.code == "gpu_fault":
            return Check("prometheus", False, finding.message, finding.remedy)
    jobs = measurement.jobs.by_name.values()
    measured = sum(job.utilisation is not None for job in jobs)
    detail = f"{shown_url(address.url)} measures {measured:,} of {counted(len(jobs), 'running job')}"
    remedy = (
        "A job is measured if the series of each of its GPUs name it: by `pod` and `namespace`, `hpc_job` or `job_id`. "
        "Turn on the exporter's mapping of pods or jobs."
    )
    return Check("prometheus", bool(measured or not jobs), detail, remedy if measured < len(jobs) else "")
