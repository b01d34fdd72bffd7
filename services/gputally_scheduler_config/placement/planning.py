"""From a request to a job description, and why the job cannot start now if it cannot."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from gputally.availability import Availability, Source
from gputally.base import FIRST_SOURCE_TYPES
from gputally.errors import InputError
from gputally.fit import FitAnswer
from gputally.reader import Reader
from gputally.scheduling import Format, Placement, PlacementRequest
from gputally_core.fit.matching import Wanted
from gputally_core.fit.merging import copies_of
from gputally_core.wording import listed
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from gputally_scheduler_config.documents import one_line
from gputally_scheduler_config.formats import FORMATS, format_names
from gputally_scheduler_config.inventory import Inventory, read_source
from gputally_scheduler_config.placement.batch_script import describe_batch_script
from gputally_scheduler_config.placement.command import SHELL
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job, read_job
from gputally_scheduler_config.placement.judging import judged, most_promising
from gputally_scheduler_config.placement.kubernetes import snakemake
from gputally_scheduler_config.placement.kubernetes.pods import describe_pod
from gputally_scheduler_config.placement.submit_file import describe_submit_file
from gputally_scheduler_config.placement.target import Target, aim, ask_fit, check_size, check_vendor, matching_offers
from gputally_schedulers.table import traits_of
from gputally_schedulers.verdicts import BEFORE_THE_NODES

_NODES_SHOWN, _REASONS_SHOWN = 10, 3
_CAN_NEVER_FIT = ("other_type", "too_small", "too_large", "no_nodes")
_WRITERS: dict[Format, Callable[[Target, Job, Settings], Description]] = {
    "pod": lambda target, job, settings: describe_pod(target, job, settings.kubernetes.model_labels),
    "job": lambda target, job, settings: describe_pod(target, job, settings.kubernetes.model_labels),
    "snakemake": lambda target, job, _: snakemake.describe_snakemake(target, job),
    "htcondor": lambda target, job, settings: describe_submit_file(target, job, settings.htcondor),
    "slurm": lambda target, job, _: describe_batch_script(target, job),
}


@dataclass(frozen=True)
class Plan:
    placement: Placement
    job: Job
    target: Target
    description: Description


def plan(reader: Reader, request: PlacementRequest, settings: Settings) -> Plan:
    availability = reader.availability(source=request.source)
    format, sources = _sources_for(request, availability)
    others = [source for source in availability.sources if source not in sources and format_names(source)]
    job = read_job(request, format)
    hints = []
    if others and job.gpus and (other := _better_scheduler(reader, job, sources, others)):
        other_format = format_names(other.source)[0]
        # A program written for the first release names no format, and cannot read a later scheduler's.
        may_change = "format" not in request.model_fields_set and other.source.type in FIRST_SOURCE_TYPES
        if other.only_there and may_change and not _needs_kubernetes(job):
            old, new = FORMATS[format], FORMATS[other_format]
            hints.append(f"Only {new.needs} has such GPUs, so this is {new.noun}. `format={format}` writes {old.noun}.")
            job, format = read_job(request, other_format), other_format
            sources = [source for source in others if format in format_names(source)]
        else:
            has = "has such GPUs" if other.only_there else "can start it now"
            hints.append(f"{other.source.name} {has}: use `format={other_format}` for it.")
    if request.copies > 1 and format == "pod":
        job, format = read_job(request, "job"), "job"
        hints.append("Several copies need a Job, so this is one.")
    chosen_among = len(sources)
    sources = most_promising(reader, job, sources) if job.gpus else sources
    catalogue = load_catalogue(settings)
    wanted = Wanted.of(snakemake.as_the_plugin_runs_it(job.shape) if format == "snakemake" else job.shape, catalogue)

    fits = {source.name: ask_fit(reader, wanted, source) for source in sources}
    # Nodes are costly to read, and those of the other sources matter only if the job fits nowhere.
    roomiest = max(sources, key=lambda source: fits[source.name].placements)
    candidates = [roomiest] if fits[roomiest.name].placements else sources
    inventories = [read_source(reader, source, availability.as_of) for source in candidates]
    check_vendor(inventories, wanted, catalogue)
    if job.gpus:
        check_size(inventories, wanted, FORMATS[format].too_large)
    inventory = max(inventories, key=lambda each: _promise(each, wanted, fits[each.source.name]))
    source = inventory.source
    smallest = (
        inventory.nodes[0].smallest_job if inventory.nodes else settings.rules.smallest_job(traits_of(source.type))
    )
    target = aim(inventory, job, wanted, catalogue, fits[source.name], smallest)
    target = replace(target, fit=_as_written(reader, target, job))

    description = _WRITERS[format](target, job, settings)
    if job.gpus:
        target = replace(target, fit=judged(reader, target, job, description))
    notes = [f"This is for {source.name}; `source` chooses another."] if chosen_among > 1 else []
    notes += hints + inventory.doubts()
    if target.wanted.options != wanted.options:
        notes.append(f"No node has any of these models, so this asks only for the first: {target.wanted.noun}.")
    if job.command[:2] == SHELL and job.command != request.command and format != "snakemake":
        notes.append(f"The command has shell syntax, so it runs in {SHELL[0]}.")
    in_words = Wanted.of(job.shape, catalogue).full_description
    if not job.gpus:
        in_words = ", ".join(["no GPU", *in_words.split(", ")[1:]])
    in_words = copies_of(in_words, request.copies)
    text = description.text
    if request.source or len(availability.sources) > 1:
        head = text.index("\n") + 1 if text.startswith("#!") else 0
        about = one_line(f"# For the {FORMATS[format].place} {source.name}: {in_words}.")
        text = f"{text[:head]}{about}\n{text[head:]}"
    notes += _about_fit(target, job) if job.gpus else ["The job has no GPU, so whether it fits was not checked."]
    placement = Placement(
        source=source.name,
        format=format,
        text=text,
        job=in_words,
        filename=description.filename,
        rule=description.rule,
        fits_now=target.fit.verdict == "yes" if job.gpus else None,
        notes=notes + description.notes,
        fit=target.fit.model_copy(update={"nodes": target.fit.nodes[:_NODES_SHOWN]}) if job.gpus else None,
    )
    return Plan(placement, job, target, description)


def _sources_for(request: PlacementRequest, availability: Availability) -> tuple[Format, list[Source]]:
    if not availability.sources:
        raise InputError("no source is known, so there is nothing to place a job on")
    known = [source for source in availability.sources if format_names(source)]
    if not known:
        raise InputError(f"gputally writes no job files for {listed(source.name for source in availability.sources)}")
    usual = min((format_names(source)[0] for source in known), key=list(FORMATS).index)
    format = request.format if "format" in request.model_fields_set else usual
    sources = [source for source in known if format in format_names(source)]
    if not sources:
        given = listed(source.name for source in known if usual in format_names(source))
        raise InputError(f"the format {format} needs {FORMATS[format].needs}; for {given}, use `format={usual}`")
    return format, sources


class _Elsewhere(NamedTuple):
    source: Source
    only_there: bool
    """The first choice of scheduler has no such GPUs at all."""


def _better_scheduler(reader: Reader, job: Job, sources: list[Source], others: list[Source]) -> _Elsewhere | None:
    """One of `others` that has the GPUs that `sources` lack, or that has room where they have none."""
    here = [reader.fit(job.shape, source=source.name, limit=0) for source in sources]
    if any(fit.placements for fit in here):
        return None
    there = [(reader.fit(job.shape, source=source.name, limit=0), source) for source in others]
    fit, source = max(there, key=lambda each: (each[0].placements, _has_such_gpus(each[0])))
    only_there = _has_such_gpus(fit) and not any(map(_has_such_gpus, here))
    return _Elsewhere(source, only_there) if only_there or fit.placements else None


def _has_such_gpus(fit: FitAnswer) -> bool:
    return fit.total_nodes > 0 or any(miss.reason not in _CAN_NEVER_FIT for miss in fit.why_not)


def _needs_kubernetes(job: Job) -> bool:
    request, shape = job.request, job.shape
    return any((request.namespace, request.priority_class, request.bin_pack, shape.machine_type, shape.resource))


def _promise(inventory: Inventory, wanted: Wanted, fit: FitAnswer) -> tuple[bool, ...]:
    offers = [offer for offers in matching_offers(inventory, wanted).values() for offer in offers]
    large_enough = any(offer.units >= wanted.shape.gpus for offer in offers)
    return fit.placements_by_eviction > 0, large_enough, bool(offers), inventory.source.status != "stale"


def _as_written(reader: Reader, target: Target, job: Job) -> FitAnswer:
    """The description names one channel, and Snakemake's reaches fewer nodes still."""
    fit = target.fit
    reached = snakemake.reachable(target) if job.format == "snakemake" else {o.node.node for o in target.right}
    if all(node.node in reached for node in fit.nodes):
        return fit
    machine = snakemake.machine_type(target) if job.format == "snakemake" else target.wanted.shape.machine_type
    shape = target.wanted.shape.model_copy(update={"vendor": target.vendor, "machine_type": machine})
    fit = ask_fit(reader, replace(target.wanted, shape=shape), target.inventory.source)
    if all(node.node in reached for node in fit.nodes):
        return fit
    nodes = [node for node in fit.nodes if node.node in reached]
    placements = sum(node.placements for node in nodes)
    return fit.model_copy(
        update={
            "nodes": nodes,
            "total_nodes": len(nodes),
            "placements": placements,
            "placements_by_eviction": sum(node.placements_by_eviction for node in nodes),
            "verdict": "yes" if placements else "unknown" if fit.unknown_nodes else "no",
        }
    )


def _about_fit(target: Target, job: Job) -> list[str]:
    fit, shape, notes = target.fit, job.shape, []
    if fit.verdict != "yes":
        verdict = "It is not known whether it can start now" if fit.verdict == "unknown" else "It cannot start now"
        reasons = "; ".join(reason.message.rstrip(".") for reason in fit.why_not[:_REASONS_SHOWN])
        notes.append(f"{verdict}: {reasons or 'it cannot reach the nodes that have room'}.")
        lead = fit.why_not[0].reason if fit.why_not else None
        if not FORMATS[job.format].is_batch and lead not in BEFORE_THE_NODES:
            notes.append("It will wait until there is room, or until an autoscaler adds a node.")
    if not target.right and (kinds := {d.kind for offer in target.wrong for d in offer.devices} - {target.wanted.kind}):
        choices = " or ".join(f"`kind={kind}`" for kind in sorted(kinds))
        notes.append(f"It avoids GPUs of another kind: give {choices} to take those.")
    if shape.machine_type and not any(target.wanted.matches_machine(f.instance_type) for f in target.inventory.facts):
        notes.append(_about_unseen_machine(target, shape.machine_type))
    if target.alternatives:
        others = listed(channel.label for channel in target.alternatives)
        notes.append(f"It asks for {target.channel.label}; `vendor`, `model` or `profile` can choose {others} instead.")
    return notes


def _about_unseen_machine(target: Target, machine_type: str) -> str:
    unseen = f"No GPU node of the instance type {machine_type} is known"
    if known := target.catalogue.by_instance_type(machine_type):
        return f"{unseen}. That type has {known[1]} of {known[0].label}."
    if target.catalogue.knows(model := target.catalogue.identify(machine_type).model) and len(machine_type) < 16:
        return f"{unseen}. machine_type is the instance type, not the GPU model: did you mean `model={model}`?"
    types = listed(sorted({facts.instance_type for facts in target.inventory.facts if facts.instance_type}), 8)
    return f"{unseen}; those seen are {types}." if types else f"{unseen}."
