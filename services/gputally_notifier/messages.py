"""Findings as the text of one message."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from gputally.findings import SEVERITIES, Finding
from gputally_core.wording import counted, listed, printable
from gputally_notifier.schedule import Batch

_SHOWN_OF_A_CODE = 5
_MOST_LINES = 40
_LONGEST_LINE = 500
# Chat services read these as mentions and links. A space of no width breaks the syntax, and keeps the look.
_MARKUP = re.compile(r"(?i)(?<!\w)@|@(?=everyone|here|channel|all\b|room)|\](?=[(\[])|&(?=#|\w+;)")
_BRACKETS = str.maketrans("<>", "\u2039\u203a")


class Message(NamedTuple):
    title: str
    body: str
    tone: str
    """Apprise's word for it: failure, warning, info or success."""


def compose(batch: Batch) -> Message:
    parts = [f"{counted(len(batch.opened), 'problem')}"] if batch.opened else []
    parts += [f"{len(batch.cleared):,} cleared"] if batch.cleared else []
    sources = sorted({finding.source for finding in (*batch.opened, *batch.cleared)})
    lines = [*_lines(batch.opened, cleared=False), *_lines(batch.cleared, cleared=True)]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["There are more. The dashboard's Findings page lists them."]
    worst = min((finding.severity for finding in batch.opened), key=SEVERITIES.index, default="success")
    title = f"gputally: {', '.join(parts)} in {listed(sources, 3)}"
    return Message(_as_text(title), "\n".join(map(_as_text, lines)), "failure" if worst == "error" else worst)


def _lines(findings: list[Finding], *, cleared: bool) -> Iterator[str]:
    def sort_of(finding: Finding) -> tuple[int, str, str]:
        return SEVERITIES.index(finding.severity), finding.source, finding.code

    for (_, source, code), group in groupby(sorted(findings, key=lambda f: (sort_of(f), f.key)), sort_of):
        alike = list(group)
        yield f"{'Cleared' if cleared else alike[0].severity.capitalize()} in {source} ({code}):"
        yield from (f"- {finding.message}{_names(finding)}" for finding in alike[:_SHOWN_OF_A_CODE])
        if rest := alike[_SHOWN_OF_A_CODE:]:
            nodes = [finding.node for finding in rest if finding.node]
            yield f"- and {len(rest):,} more" + (f", on {listed(nodes, 20)}" if nodes else "")
        if not cleared and alike[0].remedy:
            yield alike[0].remedy


def _names(finding: Finding) -> str:
    """Findings keep names in their evidence, where `hide_names` can take them out."""
    lists = (finding.evidence.get(key) for key in ("workloads", "users"))
    names = [str(name) for each in lists if isinstance(each, list) for name in each if str(name) not in finding.message]
    return f" ({listed(names, 6)})" if names else ""


def _as_text(line: str) -> str:
    return _MARKUP.sub("\\g<0>\u200b", printable(line[:_LONGEST_LINE])).translate(_BRACKETS)
