"""The findings that accounting itself raises about a source."""

from gputally.findings import Finding


def conflict(source: str, cause: str, fingerprint: str | None) -> Finding:
    repin = (
        f" If it was rebuilt and the new one is meant, set accounting.fingerprints to {{{source!r}: {fingerprint!r}}}."
    )
    return Finding(
        code="source_conflict",
        severity="error",
        source=source,
        message=f"An ingest that calls itself {source} is refused: {cause}",
        remedy=f"Give each cluster and pool a name of its own.{repin if fingerprint else ''}",
        evidence={"refused_fingerprint": fingerprint},
    )


def clock_skew(source: str, seconds: float) -> Finding:
    return Finding(
        code="clock_skew",
        severity="warning",
        source=source,
        message=f"The heartbeats of {source} are dated {seconds:.0f} s ahead of the clock of NATS or of accounting",
        remedy="Synchronise the clocks of ingest, NATS and accounting. Until then the earliest of them is believed.",
        evidence={"seconds": round(seconds)},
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
