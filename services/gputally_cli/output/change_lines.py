"""Says how availability differs from what it was, a line for each change."""

from collections.abc import Iterator

from gputally.availability import Availability, Group, Source
from gputally.base import STATES
from gputally.findings import Finding
from gputally_cli.output.terminal import STATUS_COLOURS, Cell, say, styled
from gputally_core.wording import counted

_COUNTS = (*STATES, "backfill_available", "total")
_MOST_FINDING_LINES = 5


def say_changes(before: Availability | None, now: Availability) -> None:
    """With nothing before, it says how everything stands."""
    width = max((len(_name(source)) for source in now.sources), default=0)
    label_width = max((len(_label(group)) for group in now.groups), default=0)
    earlier = {source.name: source for source in before.sources} if before else {}
    for source in now.sources:
        old = earlier.get(source.name)
        lines = [*_status(old, source, now), *_groups(before if old else None, now, source.name, label_width)]
        if before and old:
            lines += _findings(before, now, old, source)
        for line in lines:
            say(styled(f"{now.as_of:%H:%M:%S}", dim=True), "  ", _name(source).ljust(width), "  ", *line)


def _name(source: Source) -> str:
    return f"{source.name} (simulated)" if source.simulated else source.name


def _label(group: Group) -> str:
    return group.label + (", prioritized" if group.tier == "prioritized" else "")


def _status(old: Source | None, source: Source, now: Availability) -> Iterator[list[Cell]]:
    if old and old.status == source.status:
        return
    if source.status == "stale":
        causes = (f.evidence.get("cause") for f in now.findings if (f.source, f.code) == (source.name, "stale_source"))
        cause = next(causes, None) or f"its figures expired at {source.valid_until:%H:%M:%S}"
        detail = f": {cause}; its GPUs are unknown"
    elif source.status == "degraded":
        detail = ": in touch, but part of it cannot be read"
    else:
        detail = " again" if old else f": {counted(source.nodes, 'GPU node')}"
    yield [styled(source.status, fg=STATUS_COLOURS[source.status], bold=True), detail]


def _groups(before: Availability | None, now: Availability, source: str, width: int) -> Iterator[list[Cell]]:
    old = {group.key: group for group in before.groups if group.source == source} if before else {}
    for group in (group for group in now.groups if group.source == source):
        label = f"{_label(group):<{width}}  "
        if (was := old.pop(group.key, None)) is None:
            rest = ", ".join(f"{getattr(group, state):,} {state}" for state in STATES[1:] if getattr(group, state))
            yield [label, _free(group), f" of {group.total:,}", styled(f"  {rest}", dim=True)]
        elif moves := _moves(was, group):
            yield [label, _free(group), f" of {group.total:,}", f"  ({moves})"]
    for group in old.values():
        yield [f"{_label(group):<{width}}  ", "gone"]


def _moves(was: Group, group: Group) -> str:
    steps = {name: getattr(group, name) - getattr(was, name) for name in _COUNTS}
    return ", ".join(f"{name.replace('_', ' ')} {step:+,}" for name, step in steps.items() if step)


def _free(group: Group) -> Cell:
    return styled(f"{group.free:>3,} free", bold=True, fg="green" if group.free else None)


def _findings(before: Availability, now: Availability, old: Source, source: Source) -> Iterator[list[Cell]]:
    was, are = (
        {f.key: f for f in each.findings if f.source == source.name and f.code != "stale_source"}
        for each in (before, now)
    )
    # Only the worst findings are carried, so one may enter or leave the list without opening or closing.
    opened = [f for key, f in are.items() if key not in was and (_lists_all(before, old) or _is_new(f, before))]
    closed = [f for key, f in was.items() if key not in are and _lists_all(now, source)]
    for word, findings, colour in (("opened", opened, "yellow"), ("closed", closed, "green")):
        for finding in findings[:_MOST_FINDING_LINES]:
            yield [styled(f"{finding.code} {word}", fg=colour), f": {finding.message}"]
        if len(findings) > _MOST_FINDING_LINES:
            yield [f"{len(findings) - _MOST_FINDING_LINES:,} more findings {word}"]


def _lists_all(availability: Availability, source: Source) -> bool:
    return sum(f.source == source.name for f in availability.findings) >= sum(source.finding_counts.values())


def _is_new(finding: Finding, before: Availability) -> bool:
    return finding.since is not None and finding.since >= before.as_of
