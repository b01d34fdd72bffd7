"""Slurm's reasons for a waiting job, in plain words."""

import re

ON_NODES = ("None", "Resources", "ReqNodeNotAvail", "Nodes", "Reservation", "NodeDown", "BadConstraints")
"""The nodes say more about these than the reason does."""
NEVER = ("PartitionNodeLimit", "PartitionTimeLimit", "PartitionConfig", "BadConstraints", "AccountNotAllowed")
"""Waiting does not end these."""

_REASONS = {
    "None": ("queue", "the scheduler has given none yet"),
    "Priority": ("queue", "jobs of higher priority are ahead of it"),
    "Resources": ("busy", "it is next in line, and waits for GPUs, CPUs or memory to come free"),
    "ReqNodeNotAvail": ("unavailable", "a node that it needs is down, drained, or reserved before the job would end"),
    "Nodes": ("unavailable", "the nodes that it needs are down, drained, or kept for a partition of higher priority"),
    "NodeDown": ("unavailable", "a node that it needs is down"),
    "Reservation": ("queue", "its reservation has not begun, or the nodes are reserved for others"),
    "ReservationDeleted": ("refused", "its reservation was deleted"),
    "ReservationInvalid": ("refused", "its reservation is not valid"),
    "BadConstraints": ("selector", "no node meets its constraint"),
    "Constraints": ("selector", "no node that meets its constraint is available now"),
    "JobHeldUser": ("queue", "its user has put it on hold. Release it with `scontrol release`"),
    "JobHeldAdmin": ("queue", "an admin has put it on hold"),
    "JobHoldMaxRequeue": ("queue", "it was requeued too often, and is held. Release it with `scontrol release`"),
    "Dependency": ("queue", "it waits for another job"),
    "DependencyNeverSatisfied": ("queue", "it waits for a job that failed, so it will never start. Cancel it"),
    "BeginTime": ("queue", "its start time has not come"),
    "JobArrayTaskLimit": ("queue", "its array already runs as many tasks at once as it may"),
    "Licenses": ("queue", "it waits for a license"),
    "Cleaning": ("queue", "it was requeued, and its last run is still being cleaned up"),
    "Prolog": ("queue", "its prolog is still running"),
    "SchedDefer": ("queue", "the scheduler will look at it in its next round"),
    "DeadLine": ("refused", "it can no longer end before its deadline"),
    "PartitionDown": ("unavailable", "its partition is down"),
    "PartitionInactive": ("unavailable", "its partition is inactive"),
    "PartitionNodeLimit": ("refused", "it asks for more or fewer nodes than its partition allows"),
    "PartitionTimeLimit": ("refused", "its time limit is longer than its partition allows"),
    "PartitionConfig": ("refused", "it asks for more than its partition has or allows"),
    "AccountNotAllowed": ("refused", "its account may not use this partition"),
    "InvalidAccount": ("refused", "its account is not valid"),
    "InvalidQOS": ("refused", "its QOS is not valid"),
    "QOSNotAllowed": ("refused", "its QOS may not use this partition"),
    "QOSUsageThreshold": ("queue", "its user's fair share is below what its QOS demands"),
    "AccountingPolicy": ("queue", "a limit on its account or QOS holds it back"),
}
_LIMITED = {
    "gres": "GPUs or other gres",
    "cpu": "CPUs",
    "mem": "memory",
    "node": "nodes",
    "wall": "time",
    "submit": "submitted jobs",
    "job": "running jobs",
    "billing": "billing units",
    "license": "licenses",
}


def code_of(reason: str | None) -> str:
    """Slurm adds details after the code, as in "ReqNodeNotAvail, Reserved for maintenance"."""
    return re.split(r"[\W_]", reason or "", maxsplit=1)[0] or "None"


def in_words(code: str) -> tuple[str, str]:
    """gputally's reason, and a clause that says what Slurm's means."""
    if code in _REASONS:
        return _REASONS[code]
    if not (limit := re.fullmatch(r"(QOS|Assoc(?:iation)?|(?=Max))(\w+)", code)):
        return "queue", "see JOB REASON CODES in `man squeue`"
    whose, rest = "its QOS" if limit[1] in ("QOS", "") else "its account", limit[2].lower()
    what = next((name for word, name in _LIMITED.items() if word in rest), "resources")
    if rest.startswith("min") and not rest.startswith("minutes"):
        return "queue", f"it asks for fewer {what} than {whose} demands"
    if "perjob" in rest or "pernode" in rest:
        return "queue", f"it asks for more {what} than {whose} allows one job"
    if "minutes" in rest:
        return "queue", f"{whose} has too little left of its budget for {what}"
    who = "each user" if "peruser" in rest else "each account" if "peraccount" in rest else "all its jobs together"
    return "queue", f"it would exceed the limit on {what} that {whose} sets for {who}"
