"""A report as plain text."""

import textwrap
from collections.abc import Iterator, Sequence

from gputally.history import Usage
from gputally.report import Report
from gputally_core.wording import printable
from gputally_query.reporting import summary
from gputally_query.reporting.outline import outline
from gputally_query.reporting.tables import Section

_WIDTH = 100


def as_text(report: Report, usage: Usage | None) -> str:
    lines = [printable(summary.title(report))]
    if report.sources:
        lines += [f"Sources: {printable(', '.join(report.sources))}"]
    for paragraph in (*summary.warnings(report), *summary.main_figures(report)):
        lines += ["", *_wrapped(paragraph, "")]
    for section in outline(report, usage):
        lines += ["", section.title.upper(), *_wrapped(section.lead), *_table(section), *_wrapped(section.foot)]
    return "\n".join(lines) + "\n"


def _wrapped(text: str, indent: str = "  ") -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, initial_indent=indent, subsequent_indent=indent)


def _table(section: Section) -> Iterator[str]:
    if not section.rows:
        return
    table = (section.headings, *(row.cells for row in section.rows))
    widths = [max(len(printable(cell)) for cell in column) for column in zip(*table, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = (
            cell.rjust(width) if position in section.numeric else cell.ljust(width)
            for position, (cell, width) in enumerate(zip(map(printable, cells), widths, strict=True))
        )
        return f"  {'  '.join(padded)}".rstrip()

    yield line(section.headings)
    for name, rows in section.groups():
        if name:
            yield f"  -- {name}"
        yield from (line(row.cells) for row in rows)
