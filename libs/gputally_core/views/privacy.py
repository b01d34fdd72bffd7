"""Takes the names of users and workloads out, for the setting `hide_names`. Projects stay."""

import re

from gputally.demand import WaitingJob
from gputally.digests import digest_of
from gputally.facts import NodeFacts
from gputally.findings import Finding
from gputally.inventory import SourceReport

HIDDEN = "(hidden)"
_NAMELESS_NEVER = "no node meets its requirements"
_NAME_KEYS = ("users", "workloads")
_QUOTED_EVIDENCE = {"jobs_prevented": "reason", "start_attribute_missing": "attributes", "malformed_object": "faults"}
"""Findings whose message ends in text from the source, after a colon, and the evidence that repeats it."""
_USUAL_WORDS = """no match found insufficient priority cpu memory storage ephemeral nodes node s are were is not
    available preemption helpful for scheduling victims incoming pod pods too many had untolerated taint didn t affinity
    anti selector rules unschedulable cannot allocate all claims new to deallocate group quota exceeded
    resources"""
NAMELESS_REASON = rf"(?i:(?:\b(?:{'|'.join(_USUAL_WORDS.split())}|[a-z]+\.com/gpu|[0-9]{{1,4}})\b|[ ,.:/()\x27-])*)"
"""A scheduler may put a name anywhere in its reason, quoted or not, so only its usual words are let through."""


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
            # Users are named in a START expression's strings, and also in the names of its attributes.
            "slots": [slot.model_copy(update={"start": slot.start and HIDDEN}) for slot in facts.slots],
            "labels": facts.labels | dict.fromkeys(facts.labels.keys() & facts.free_text_labels, HIDDEN),
            "findings": [hide_in_finding(finding) for finding in facts.findings],
        }
    )


def hide_in_job(job: WaitingJob) -> WaitingJob:
    """Its id changes too: remove it by `hidden_id`."""
    reason = job.reason if re.fullmatch(NAMELESS_REASON, job.reason or "") else HIDDEN
    names = {"id": hidden_id(job.id), "workload": HIDDEN, "user": job.user and HIDDEN}
    return job.model_copy(update={**names, "reason": reason, "never": job.never and _NAMELESS_NEVER})


def hide_in_report(report: SourceReport) -> SourceReport:
    return report.model_copy(update={"findings": [hide_in_finding(finding) for finding in report.findings]})


def hide_in_finding(finding: Finding) -> Finding:
    quoted = _QUOTED_EVIDENCE.get(finding.code)
    message = f"{finding.message.partition(': ')[0]}: {HIDDEN}" if quoted in finding.evidence else finding.message
    evidence = {key: value for key, value in finding.evidence.items() if key not in (*_NAME_KEYS, quoted)}
    return finding.model_copy(update={"message": message, "evidence": evidence})


def hidden_id(job_id: str) -> str:
    return digest_of(job_id)
