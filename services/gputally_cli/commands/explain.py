import click

from gputally.availability import NodeDetail
from gputally.base import STATES
from gputally.errors import InputError, NotFoundError
from gputally.findings import worst_first
from gputally.reader import LARGEST_PAGE, Reader
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.terminal import say, say_finding, say_json, say_wrapped, styled
from gputally_cli.reading import open_reader
from gputally_core.wording import listed


@click.command("explain")
@click.argument("node")
@source_options
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as /v1/nodes/{source}/{node} does.")
def command(node: str, sources: SourceFlags, as_json: bool) -> None:
    """Show the labels, pods, slots and GPU ids behind each count on NODE.

    NODE is a node's name, or its host name without the domain.
    """
    reader = open_reader(sources)
    detail = reader.node(*_find(reader, node, sources.source))
    if as_json:
        say_json(detail)
    else:
        _say_detail(detail)


def _find(reader: Reader, name: str, source: str | None) -> tuple[str, str]:
    similar = reader.nodes(source=source, search=name, limit=LARGEST_PAGE).nodes
    found = [node for node in similar if node.node == name] or [
        node for node in similar if name.lower() in (node.node.lower(), node.node.lower().partition(".")[0])
    ]
    if len(found) == 1:
        return found[0].source, found[0].node
    if found:
        places = listed(f"{node.node} in {node.source}" for node in found)
        raise InputError(f"{name!r} could be {places}; give the full name, and --source")
    if similar:
        hint = f"; there are {listed((node.node for node in similar), 5)}"
    else:
        hint = "".join(f"; names look like {node.node}" for node in reader.nodes(source=source, limit=1).nodes)
    raise NotFoundError(f"no GPU node is named {name!r}{hint}")


def _say_detail(node: NodeDetail) -> None:
    notes = f"{node.status}, simulated" if node.simulated else node.status
    say(styled(node.node, bold=True), f" in {node.source} ({notes})")
    for group in node.groups:
        counts = ", ".join(f"{count} {state}" for state in STATES if (count := getattr(group, state)))
        say(f"  {group.total} {group.label}, {group.tier}: {counts}")
    say()
    width = max((len(step.topic) for step in node.trace), default=0) + 2
    for step in node.trace:
        say_wrapped(styled(step.topic.ljust(width), bold=step.topic in STATES), step.text)
        for line in step.evidence:
            say_wrapped(" " * (width + 2), line, dim=True)
    if node.findings:
        say()
        say("Findings:")
        for finding in worst_first(node.findings):
            say_finding(finding, remedy=True)
