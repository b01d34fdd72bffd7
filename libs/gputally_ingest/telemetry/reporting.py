"""What a source's report says about its measurements."""

from gputally.findings import Finding
from gputally.hosts import shown_url
from gputally.inventory import SourceReport
from gputally_ingest.telemetry.faults import BrokenCards
from gputally_ingest.telemetry.jobs import RunningJobs
from gputally_ingest.telemetry.readings import Readings
from gputally_runtime.settings.telemetry import PrometheusAddress


def why_unusable(readings: Readings, address: PrometheusAddress, jobs: RunningJobs) -> str | None:
    if readings.measured_gpus or not jobs.by_name:
        return None
    chosen = " that the selector matches" if address.selector else ""
    return f"Prometheus at {shown_url(address.url)} has no recent sample of any GPU's use{chosen}"


def amended(report: SourceReport, measured: bool, unreadable: str | None, broken: BrokenCards) -> SourceReport:
    findings = [*report.findings, *broken.unplaced()]
    if unreadable:
        findings.append(
            Finding(
                code="telemetry_unreadable",
                severity="warning",
                message=f"{unreadable}. Idle jobs and newly broken GPUs cannot be seen",
                remedy="Run `gputally doctor`, and check Prometheus and the GPU exporter. The counts are not affected.",
                evidence={"cause": unreadable},
            )
        )
    return report.model_copy(update={"measured": measured or report.measured, "findings": findings})
