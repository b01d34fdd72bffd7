import re
from typing import Any, get_args

import click

from gputally.errors import InputError
from gputally.fit import JobShape
from gputally.scheduling import SCHEDULER_NAME, Format, PlacementRequest
from gputally_cli.live_cluster import connect_to, live_clusters
from gputally_cli.options.flags import as_flags, from_flags
from gputally_cli.options.shape import shape_options
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.terminal import say_json, warn
from gputally_cli.reading import open_reader
from gputally_scheduler_config.placement.check import check
from gputally_scheduler_config.placement.planning import plan


@click.command("place")
@source_options
@shape_options
@click.option(
    "--resources",
    multiple=True,
    metavar="KEY=VALUE",
    help="Snakemake's gpu, gpu_manufacturer, machine_type, scale, mem_mb, disk_mb or threads.",
)
@click.option(
    "--format",
    type=click.Choice(get_args(Format), case_sensitive=False),
    help="[default: pod, or htcondor if only a pool has such GPUs]",
)
@click.option("--image", metavar="IMAGE", help="The container image.")
@click.option("--name", metavar="NAME", help="Of the pod, the job or the Snakemake rule.")
@click.option("--namespace", metavar="NAMESPACE", help="[default: none is written]")
@click.option("--priority-class", metavar="CLASS", help="The PriorityClass that gives the pod its priority.")
@click.option("--bin-pack", is_flag=True, help=f"Name {SCHEDULER_NAME} as the pod's scheduler.")
@click.option("--check", "dry_run", is_flag=True, help="Try it on the API server, storing nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, as POST /v1/placement does.")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def command(
    sources: SourceFlags, shape: JobShape, resources: tuple[str, ...], dry_run: bool, as_json: bool, **flags: Any
) -> int:
    """Write a job description that will schedule.

    It is written even if nothing fits now; standard error then says why. Exits 1 if --check fails.
    """
    if flags["command"] and re.fullmatch(r"\w+=\S*", flags["command"][0]):
        raise InputError(f"{flags['command'][0]!r} is not a program; give each resource its own --resources")
    given = {**shape.model_dump(exclude_unset=True), **flags, "source": sources.source, "resources": _pairs(resources)}
    request = from_flags(PlacementRequest, given)
    settings = sources.settings()
    if dry_run:
        if request.format == "htcondor":
            raise InputError("--check asks a Kubernetes API server; for a submit file use `condor_submit -dry-run -`")
        live_clusters(settings, "--check")
        # Naming the format keeps the job from going to a pool.
        request = request.model_copy(update={"format": request.format})
    planned = plan(open_reader(sources, settings), request, settings)
    placement, passed = planned.placement, True
    if dry_run:
        with connect_to(settings, placement.source, "--check") as api:
            passed, notes = check(api, planned)
        placement = placement.model_copy(update={"notes": placement.notes + notes})
    if as_json:
        say_json(placement)
    else:
        click.echo(placement.text, nl=False)
    for note in placement.notes:
        warn(as_flags(note))
    return 0 if passed else 1


def _pairs(given: tuple[str, ...]) -> dict[str, str]:
    """One flag may hold several, as a rule's block does: `gpu=2, scale=0`."""
    pairs: dict[str, str] = {}
    for text in given:
        for part in text.rstrip(", ").split(","):
            key, equals, value = (word.strip() for word in part.partition("="))
            if not (key and equals):
                raise InputError(f"--resources takes KEY=VALUE, not {text[:80]!r}")
            value = value[1:-1] if value[:1] in "'\"" and value[-1:] == value[:1] else value
            if pairs.setdefault(key, value) != value:
                raise InputError(f"--resources gives {key[:80]!r} two values")
    return pairs
