"""Keeps messages within the 1 MB that NATS carries."""

from gputally.demand import WaitingJob
from gputally.facts import NodeFacts
from gputally.findings import Finding, worst_first
from gputally.inventory import SourceReport

MOST_FACTS_BYTES = 500_000
"""Half a message, since a node's snapshot carries its counts beside its facts."""
_MOST_DEVICES = 1000


def cut_facts(facts: NodeFacts, size: int) -> NodeFacts:
    """An oversized node without its detail: its units stay in the total, as unknown."""
    finding = Finding(
        code="oversized_node",
        severity="error",
        node=facts.name[:253],
        message=f"Its facts take {size:,} bytes, above the limit of {MOST_FACTS_BYTES:,}, so its GPUs are unknown.",
        remedy="Look for very large labels, or thousands of devices or holders, on this node.",
        evidence={"bytes": size, "devices": len(facts.devices), "holders": len(facts.holders)},
    )
    devices = [device.model_copy(update={"consumes": {}}) for device in facts.devices[:_MOST_DEVICES]]
    cut = NodeFacts(
        name=facts.name[:253],
        devices=devices,
        taints=facts.taints[:100],
        unreadable=True,
        silent_since=facts.silent_since,
        physical_gpus=facts.physical_gpus,
        findings=[finding],
    )
    if len(cut.model_dump_json(exclude_defaults=True).encode()) <= MOST_FACTS_BYTES:
        return cut
    return cut.model_copy(update={"devices": [], "taints": []})


def cut_job(job: WaitingJob) -> WaitingJob:
    """The scheduler's reason can list every node of the cluster."""
    return job.model_copy(update={"reason": job.reason[:2000]}) if job.reason and len(job.reason) > 2000 else job


def cut_report(report: SourceReport) -> SourceReport:
    """The report, with as many of its worst findings as fit."""
    kept, room = [], MOST_FACTS_BYTES
    for finding in worst_first(report.findings):
        if (size := len(finding.model_dump_json().encode())) <= room:
            kept.append(finding)
            room -= size
    return report if len(kept) == len(report.findings) else report.model_copy(update={"findings": kept})
