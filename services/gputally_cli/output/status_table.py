"""Draws `gputally status`."""

from collections import Counter

from gputally.availability import Availability, Group, Source
from gputally.base import KINDS, STATES
from gputally.demand import Demand
from gputally_cli.output.terminal import (
    STATUS_COLOURS,
    Cell,
    say,
    say_finding,
    say_simulated,
    say_table,
    say_wrapped,
    styled,
)
from gputally_core.wording import counted, duration, unavailable_because

_HEADINGS = {"allocated": "IN USE", "unavailable": "UNAVAIL", "backfill_available": "BACKFILL OK"}
_WORST = 5


def say_status(answer: Availability, demand: Demand, *, by_source: bool, all_findings: bool) -> None:
    if any(source.simulated for source in answer.sources):
        say_simulated()
        say()
    if answer.groups:
        _say_groups(answer.groups, by_source)
    elif any(source.physical_gpus for source in answer.sources):
        say("No GPUs match.")
    else:
        say("No GPUs found." if answer.sources else "No source has reported yet.")
    if demand.jobs:
        say()
        oldest = min((group.oldest for group in demand.groups if group.oldest), default=None)
        live = not any(source.from_dump for source in answer.sources)
        wait = f", the oldest for {duration((answer.as_of - oldest).total_seconds())}" if oldest and live else ""
        say(f"Waiting: {counted(demand.jobs, 'job')} for {counted(demand.gpus, 'GPU')}{wait}")
    if answer.sources:
        say()
        rows = [_source_row(source, answer) for source in answer.sources]
        say_table(["SOURCE", "TYPE", "STATUS", "AGE", "NODES", "CARDS"], rows, numeric=(4, 5))
    _say_findings(answer, all_findings)


def _rank(kind: str) -> int:
    """A kind that a later release adds comes last."""
    return (*KINDS, kind).index(kind)


def _say_groups(groups: list[Group], by_source: bool) -> None:
    rows: dict[tuple[str, ...], list[Group]] = {}
    for group in groups:
        rows.setdefault((group.label, group.source) if by_source else (group.label,), []).append(group)
    # A column of zeros tells nobody anything.
    states = [state for state in STATES[1:] if state == "allocated" or any(getattr(g, state) for g in groups)]
    columns = ["total", *states, *(["backfill_available"] if any(g.backfill_available for g in groups) else [])]
    names = ["MODEL", "SOURCE"] if by_source else ["MODEL"]
    headings = [*names, "FREE", "MAX/NODE", *(_HEADINGS.get(name, name.upper()) for name in columns)]
    table = []
    for key, alike in sorted(rows.items(), key=lambda row: (_rank(row[1][0].kind), row[0])):
        free = sum(group.free for group in alike)
        counts = [max(group.largest_free_block for group in alike)]
        counts += [sum(getattr(group, name) for group in alike) for name in columns]
        cells: list[Cell] = [f"{count:,}" if count else styled("-", dim=True) for count in counts]
        table.append([*key, styled(f"{free:,}", bold=True, fg="green" if free else None), *cells])
    say_table(headings, table, numeric=range(len(names), len(headings)))
    if "backfill_available" in columns:
        say()
        say_wrapped("BACKFILL OK: ", "free or reserved GPUs that a backfill job could take", dim=True)
    reasons = sum((Counter(group.reasons) for group in groups), Counter[str]())
    if reasons:
        say()
        say_wrapped("Unavailable: ", ", ".join(f"{n} {unavailable_because(why)}" for why, n in reasons.most_common()))


def _source_row(source: Source, answer: Availability) -> list[Cell]:
    seen = source.dump_time or source.last_heartbeat
    age = duration((answer.as_of - seen).total_seconds()) if seen else "never seen"
    if source.from_dump:
        age = f"dump, {age} old" if source.dump_time else "dump"
    status = styled(source.status, fg=STATUS_COLOURS[source.status])
    cards = "?" if source.physical_gpus is None else f"{source.physical_gpus:,}"
    return [source.name, source.type, status, age, f"{source.nodes:,}", cards]


def _say_findings(answer: Availability, everything: bool) -> None:
    if not answer.findings:
        return
    total = max(len(answer.findings), sum(sum(source.finding_counts.values()) for source in answer.sources))
    shown = answer.findings if everything else answer.findings[:_WORST]
    say()
    more = "" if everything else "; --findings shows more, with remedies"
    say(f"Findings (the worst {len(shown)} of {total}{more}):" if len(shown) < total else "Findings:")
    for finding in shown:
        say_finding(finding, remedy=everything or len(shown) == total)
