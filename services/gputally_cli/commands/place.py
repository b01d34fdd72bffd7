import re
from dataclasses import replace
from typing import Any, get_args

import click

from gputally.errors import InputError
from gputally.fit import MOST_COPIES, JobShape
from gputally.scheduling import SCHEDULER_NAME, Format, PlacementRequest
from gputally_cli.live_cluster import connect_to, live_clusters
from gputally_cli.options.flags import as_flags, from_flags
from gputally_cli.options.shape import shape_options
from gputally_cli.options.sources import SourceFlags, source_options
from gputally_cli.output.terminal import say_json, warn
from gputally_cli.reading import open_reader
from gputally_scheduler_config.formats import FORMATS
from gputally_scheduler_config.placement.kubernetes.check import check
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
    help="[default: the scheduler's own; htcondor if only a pool has such GPUs]",
)
@click.option("--image", metavar="IMAGE", help="The container image.")
@click.option("--name", metavar="NAME", help="The name of the pod, job or Snakemake rule.")
@click.option("--namespace", "-n", metavar="NAMESPACE", help="Its quota is checked too.  [default: none is written]")
@click.option("--copies", type=click.IntRange(1, MOST_COPIES), metavar="N", help="Run this many at once, as one job.")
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
    if dry_run and FORMATS[request.format].is_batch:
        raise InputError(f"--check asks a Kubernetes API server; {FORMATS[request.format].dry_run}")
    # With --url, a kubeconfig is only for the dry run.
    inventory = replace(sources, live=()) if dry_run and sources.url else sources
    settings = inventory.settings()
    if dry_run:
        own = replace(sources, url=None, may_use_url=False).settings() if settings.url else settings
        clusters = live_clusters(own, "--check")
        # Naming the format keeps the job from going to a pool.
        request = request.model_copy(update={"format": request.format})
    reader = open_reader(inventory, settings, judging=True)
    if dry_run and settings.url and not request.source:
        known = {source.name for source in reader.availability().sources}
        if len(clusters) == 1 and clusters[0].name in known:
            request = request.model_copy(update={"source": clusters[0].name})
    planned = plan(reader, request, settings)
    placement, passed = planned.placement, True
    if dry_run:
        cluster, notes = placement.source, []
        if settings.url and all(spec.name != cluster for spec in clusters):
            cluster = clusters[0].name
            notes.append(f"It was tried on {cluster}, from your kubeconfig. Make sure that this is {placement.source}.")
        with connect_to(own, cluster, "--check") as api:
            passed, found = check(api, planned)
        placement = placement.model_copy(update={"notes": [*placement.notes, *notes, *found]})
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
