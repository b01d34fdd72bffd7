"""The findings that accounting itself raises about a source."""

from datetime import datetime, timedelta

from gputally.availability import stale_finding
from gputally.findings import Finding


def conflict(source: str, cause: str, fingerprint: str | None) -> Finding:
    repin = f" If the cluster or pool was rebuilt, set accounting.fingerprints to {{{source!r}: {fingerprint!r}}}."
    return Finding(
        code="source_conflict",
        severity="error",
        source=source,
        message=f"An ingest that calls itself {source} is refused: {cause}",
        remedy=f"Give each cluster and pool a name of its own.{repin if fingerprint else ''}",
        evidence={"refused_fingerprint": fingerprint},
    )


def stale(source: str, since: datetime, cause: str | None) -> Finding:
    finding = stale_finding(source, since, cause)
    return finding.model_copy(
        update={"remedy": f"{finding.remedy} If it is gone for good, name it in accounting.retired."}
    )


def contact_failed(source: str, message: str) -> Finding:
    return Finding(
        code="contact_failed",
        severity="warning",
        source=source,
        message=f"{source} is out of touch, and its figures will expire: {message}",
        remedy="Run `gputally doctor`.",
        evidence={"cause": message},
    )


def clock_ahead(source: str, by: timedelta) -> Finding:
    seconds = by.total_seconds()
    return Finding(
        code="clock_skew",
        severity="warning",
        source=source,
        message=f"The heartbeats of {source} are dated {seconds:.0f} s ahead of the clock of NATS or of accounting",
        remedy="Synchronise the clocks of ingest, NATS and accounting. Until then the earliest time is used.",
        evidence={"seconds": round(seconds)},
    )


def clock_set_back(source: str, reached: datetime) -> Finding:
    return Finding(
        code="clock_skew",
        severity="warning",
        source=source,
        message=f"A clock was set back: the history of {source} has reached {reached:%Y-%m-%d %H:%M:%S} UTC already",
        remedy="Synchronise the clocks of ingest, NATS and accounting. History goes on once they pass that moment.",
        evidence={"history_reached": reached.isoformat()},
    )


def rejected_events(source: str, count: int, reason: str) -> Finding:
    return Finding(
        code="rejected_events",
        severity="warning",
        source=source,
        message=f"{count} event(s) of {source} could not be read and were set aside; the last because {reason}",
        remedy="Upgrade accounting before ingest. The events are in the database's table rejected_events.",
        evidence={"events": count, "reason": reason},
    )
