"""Takes the names of users and workloads out, for the setting `hide_names`. Projects stay."""

import re

from gputally.demand import WaitingJob
from gputally.digests import digest_of
from gputally.facts import NodeFacts
from gputally.findings import Finding
from gputally.inventory import SourceReport

HIDDEN = "(hidden)"
_NAME_KEYS = ("users", "workloads")
_QUOTED = re.compile(r'"[^"]*"')


def hide_in_facts(facts: NodeFacts) -> NodeFacts:
    holders = [
        holder.model_copy(update={"id": hidden_id(holder.id), "workload": HIDDEN, "user": holder.user and HIDDEN})
        for holder in facts.holders
    ]
    return facts.model_copy(
        update={
            "holders": holders,
            "other_jobs": [job.model_copy(update={"workload": HIDDEN}) for job in facts.other_jobs],
            "promises": [promise.model_copy(update={"workload": HIDDEN}) for promise in facts.promises],
            # A START expression may name the machine's owner.
            "slots": [slot.model_copy(update={"start": slot.start and _unquoted(slot.start)}) for slot in facts.slots],
            "findings": [hide_in_finding(finding) for finding in facts.findings],
        }
    )


def hide_in_job(job: WaitingJob) -> WaitingJob:
    """Its id changes too: remove it by `hidden_id`."""
    reason = job.reason and _unquoted(job.reason)
    return job.model_copy(
        update={"id": hidden_id(job.id), "workload": HIDDEN, "user": job.user and HIDDEN, "reason": reason}
    )


def hide_in_report(report: SourceReport) -> SourceReport:
    return report.model_copy(update={"findings": [hide_in_finding(finding) for finding in report.findings]})


def hide_in_finding(finding: Finding) -> Finding:
    return finding.model_copy(update={"evidence": {k: v for k, v in finding.evidence.items() if k not in _NAME_KEYS}})


def hidden_id(job_id: str) -> str:
    return digest_of(job_id)


def _unquoted(text: str) -> str:
    return _QUOTED.sub(f'"{HIDDEN}"', text)
