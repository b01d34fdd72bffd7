import signal
from collections.abc import Callable
from typing import Any, get_args

import click
from pydantic import RootModel

from gputally.errors import InputError, UnreachableError
from gputally.scheduling import (
    SCHEDULER_NAME,
    Engine,
    Generated,
    ManifestOptions,
    MutatorOptions,
    PackingOptions,
    Preview,
    Strategy,
)
from gputally_cli.live_cluster import connect_to, live_clusters
from gputally_cli.options.flags import as_flags, errors_as_flags, from_flags
from gputally_cli.options.sources import Command, SourceFlags, source_options
from gputally_cli.output.terminal import say, say_json, say_table, say_wrapped, styled, warn
from gputally_cli.reading import open_reader
from gputally_core.wording import counted, listed
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import comments
from gputally_scheduler_config.inventory import Inventory, read_cluster
from gputally_scheduler_config.packing.config import config, overrides
from gputally_scheduler_config.packing.installed import assign_fields
from gputally_scheduler_config.packing.manifests import manifests
from gputally_scheduler_config.packing.mutator import CREATE_ONLY_SINCE, chosen_namespaces, mutator
from gputally_scheduler_config.packing.preview import preview
from gputally_scheduler_config.packing.verify import Trial, Verification

_MUTATORS = {
    "none": "no mutator",
    "gpu_pods": "a mutator takes GPU pods",
    "all_pods": "a mutator takes all pods",
    "not_working": "the mutator is installed and not working",
    "not_tested": "a mutator is installed, and was not tested",
}
# Every subcommand takes all four, so that one line of flags serves them all; its help shows those that it uses.
_SHARED: dict[str, dict[str, Any]] = {
    "--strategy": {"type": click.Choice(get_args(Strategy), case_sensitive=False), "help": "[default: MostAllocated]"},
    "--weight": {"multiple": True, "metavar": "RESOURCE=N", "help": "A resource's weight, from 1 to 100."},
    "--namespace": {"multiple": True, "metavar": "NS", "help": "A namespace of the jobs.  [default: default]"},
    "--engine": {"type": click.Choice(get_args(Engine), case_sensitive=False), "help": "[default: gatekeeper]"},
}
_kubernetes_version = click.option("--kubernetes-version", metavar="VERSION", help="[default: the cluster's]")
_registry = click.option("--registry", metavar="HOST[/PATH]", help=f"[default: {ManifestOptions().registry}]")


@click.group("scheduler")
def command() -> None:
    """Generate, preview and verify bin packing: a second kube-scheduler that keeps whole nodes free."""


def _subcommand(name: str, *used: str) -> Callable[[Command], click.Command]:
    def register(function: Command) -> click.Command:
        function = click.option("--json", "as_json", is_flag=True, help="Print JSON.")(function)
        for flag, options in reversed(_SHARED.items()):
            function = click.option(flag, hidden=flag not in used, **options)(function)
        registered: click.Command = command.command(name)(source_options(errors_as_flags()(function)))
        return registered

    return register


def _cluster(sources: SourceFlags, flags: dict[str, Any]) -> Inventory:
    _check_shared(flags)
    return read_cluster(open_reader(sources), sources.source)


def _check_shared(flags: dict[str, Any]) -> None:
    """Before the cluster is read, which may take a while."""
    overrides(from_flags(PackingOptions, flags))
    for namespace in flags["namespace"]:
        names.dns_label(namespace, "namespace")


def _say_generated(generated: Generated, as_json: bool) -> None:
    notes = [as_flags(note) for note in generated.notes]
    if as_json:
        say_json(generated)
    else:
        click.echo(comments(notes) + generated.text, nl=False)
    # The comments are lost on the way into `kubectl apply -f -`.
    for note in notes:
        warn(note)


@_subcommand("config", "--strategy", "--weight")
def config_command(sources: SourceFlags, as_json: bool, **flags: Any) -> None:
    """Print a KubeSchedulerConfiguration that packs."""
    _say_generated(config(_cluster(sources, flags), from_flags(PackingOptions, flags)), as_json)


@_subcommand("manifests", "--strategy", "--weight")
@click.option("--scheduler-namespace", metavar="NS", help="Where the scheduler runs.  [default: kube-system]")
@_registry
@_kubernetes_version
@click.option("--feature-gates", metavar="NAME=true,…", help="The feature gates of the cluster's own scheduler.")
@click.option("--replicas", type=int, metavar="N", help="[default: 2]")
def manifests_command(sources: SourceFlags, as_json: bool, **flags: Any) -> None:
    """Print all that `kubectl apply -f -` needs to run bp-scheduler."""
    _say_generated(manifests(_cluster(sources, flags), from_flags(ManifestOptions, flags)), as_json)
    if flags["namespace"] and not flags["scheduler_namespace"]:
        warn("--namespace is for the mutator; the scheduler runs in kube-system unless given --scheduler-namespace.")


@_subcommand("mutator", "--namespace", "--engine")
@click.option("--all-pods", is_flag=True, help="Also take pods without GPUs. Gatekeeper always does.")
@click.option("--label", metavar="KEY[=VALUE]", help="Take only pods with this label.")
@click.option("--gatekeeper-version", metavar="VERSION", help="[default: a live cluster's, else v3.21.0]")
@_kubernetes_version
def mutator_command(sources: SourceFlags, as_json: bool, **flags: Any) -> None:
    """Print the admission rule that sends new pods to bp-scheduler."""
    options = from_flags(MutatorOptions, flags)
    chosen_namespaces(options.namespace)
    inventory = _cluster(sources, flags)
    if options.engine == "gatekeeper" and not options.gatekeeper_version:
        options = options.model_copy(update={"gatekeeper_version": _live_gatekeeper(sources, inventory.source.name)})
    _say_generated(mutator(inventory, options), as_json)


def _live_gatekeeper(sources: SourceFlags, source: str) -> str | None:
    """A release whose Assign is limited to new pods, if the cluster is live and takes that."""
    settings = sources.settings()
    try:
        with connect_to(settings, source, "mutator") as api:
            fields = assign_fields(api)
    except InputError:
        return None
    except UnreachableError as error:
        warn(f"could not ask {source} which Gatekeeper it has: {error}")
        return None
    if fields is None:
        warn(f"{source} has no Gatekeeper Assign. Install Gatekeeper first, or use --engine policy.")
    return str(CREATE_ONLY_SINCE) if fields and "operations" in fields else None


@_subcommand("preview", "--strategy", "--weight")
def preview_command(sources: SourceFlags, as_json: bool, **flags: Any) -> None:
    """Show how fragmented the cluster is, and what packing would free."""
    answer = preview(_cluster(sources, flags), from_flags(PackingOptions, flags))
    if as_json:
        say_json(answer)
    else:
        _say_preview(answer)


def _say_preview(answer: Preview) -> None:
    say(
        f"{answer.source}: {answer.whole_nodes_free:,} of {counted(answer.nodes, 'GPU node')} whole and free now; ",
        styled(f"{answer.whole_nodes_free_if_packed:,}", bold=True),
        f" would be with its {counted(answer.holders_packed, 'GPU pod')} packed.",
    )
    for group in answer.groups:
        say()
        idle = f"{group.free:,} free" + (f" and {group.reserved:,} reserved" if group.reserved else "")
        say(
            styled(group.label + (" (prioritized)" if group.tier == "prioritized" else ""), bold=True),
            f": {idle} of {group.total:,}, on {counted(group.nodes, 'node')}. ",
            f"Whole nodes free: {group.whole_nodes_free:,} now, {group.whole_nodes_free_if_packed:,} if packed.",
        )
        if group.stranded or group.stranded_if_packed:
            say(
                f"Stranded by too little CPU or memory: {group.stranded:,} now, {group.stranded_if_packed:,} if packed."
            )
        rows = [(s.gpus, s.jobs, s.unusable, s.jobs_if_packed, s.unusable_if_packed) for s in group.sizes]
        headings = ["JOB SIZE", "JOBS NOW", "UNUSABLE NOW", "JOBS IF PACKED", "UNUSABLE IF PACKED"]
        say_table(headings, ([f"{number:,}" for number in row] for row in rows), numeric=range(5))
    say()
    for caveat in answer.caveats:
        say_wrapped("", caveat, dim=True)


@_subcommand("verify", "--namespace")
@click.option("--yes", is_flag=True, help="Agree to three short-lived pods in each namespace.")
@click.option("--label", metavar="KEY[=VALUE]", help="The label that the mutator looks for.")
@_registry
@click.option(
    "--timeout",
    type=click.IntRange(1, 3600),
    default=30,
    metavar="SECONDS",
    help="How long a pod may wait for its scheduler.  [default: 30]",
)
def verify_command(
    sources: SourceFlags, as_json: bool, yes: bool, label: str | None, registry: str | None, timeout: int, **flags: Any
) -> int:
    """Create three pods, report which scheduler binds each, and remove them.

    Exits 0 if each did what it should, and 1 if not.
    """
    _check_shared(flags)
    namespaces = chosen_namespaces(list(flags["namespace"]))
    image = f"{names.registry(registry or ManifestOptions().registry)}/pause:3.10"
    settings = sources.settings()
    live_clusters(settings, "verify")
    if not yes:
        raise InputError(f"verify creates three pods in {listed(namespaces)} and removes them; add --yes to agree")
    reader = open_reader(sources, settings)
    inventory = read_cluster(reader, sources.source)
    # As Ctrl-C does, so that the pods are removed.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    results = []
    with connect_to(settings, inventory.source.name, "verify") as api:
        for namespace in namespaces:
            warn(f"trying three pods in {namespace}; a scheduler that is not running is given {timeout} s")
            results.append(Trial(api, reader, inventory, namespace, label, image, timeout).run())
            if not as_json:
                _say_verification(results[-1])
    if as_json:
        say_json(RootModel[list[Verification]](results))
    return 0 if all(result.passed for result in results) else 1


def _say_verification(result: Verification) -> None:
    verdict = styled("Passed", bold=True, fg="green") if result.passed else styled("Failed", bold=True, fg="red")
    say(verdict, f" in {result.namespace}: {_MUTATORS[result.mutator]}.")
    rows = [
        [
            probe.names or "(no scheduler)",
            probe.expected or "(waits)",
            probe.bound_by or "(waited)",
            probe.node or "-",
            ("ok " if probe.passed else "WRONG ") + probe.detail,
        ]
        for probe in result.pods
    ]
    if rows:
        say_table(["POD NAMES", "EXPECTED", "BOUND BY", "NODE", "RESULT"], rows)
    for note in result.notes:
        say_wrapped("", as_flags(note))
    if result.passed and result.mutator == "none":
        say(styled(f"Only pods that name {SCHEDULER_NAME} are packed here.", dim=True))
