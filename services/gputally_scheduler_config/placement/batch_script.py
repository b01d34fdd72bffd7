"""A Slurm batch script."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterable

from gputally.errors import InputError
from gputally_scheduler_config.placement.batch import BatchJob, batch_job
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.target import Offer, Target

_PLAIN = re.compile(r"[-\w.:+@]+", re.ASCII)


def describe_batch_script(target: Target, job: Job) -> Description:
    batch, shape, copies = batch_job(target, job), job.shape, job.request.copies
    partition, gpu_type, narrowing = _where(target) if job.gpus else ("", "", {})
    gpus = f"{gpu_type}:{job.gpus}".lstrip(":") if job.gpus else ""
    options = {"job-name": batch.name, "partition": partition, "account": shape.project or ""}
    if copies > 1:
        per_cpu = math.ceil(batch.memory_mb / batch.cpus)
        options |= {"ntasks": str(copies), "gpus-per-task": gpus, "mem-per-cpu": f"{per_cpu}M"}
    else:
        options |= {"nodes": "1", "gres": gpus and f"gpu:{gpus}", "mem": f"{batch.memory_mb}M"}
    options |= {"cpus-per-task": str(batch.cpus), "tmp": f"{batch.disk_mb}M" if shape.disk else "", **narrowing}
    for option, value in options.items():
        if value and not all(map(_PLAIN.fullmatch, value.split(",") if option == "exclude" else [value])):
            raise InputError(f"{value[:80]!r} cannot be a batch script's --{option}: use letters, digits and -_.:+@")
    notes = ["It has its partition's default time limit. A shorter --time may start sooner.", *batch.notes]
    if batch.image:
        notes.append("The image runs in Apptainer. Whether the nodes have that was not checked.")
    if shape.backfill and job.gpus and not any(slot.backfill for offer in target.right for slot in offer.facts.slots):
        notes.append("No preemptible partition has such GPUs, so this is an ordinary job.")
    head = "".join(f"#SBATCH --{option}={value}\n" for option, value in options.items() if value)
    text = f"#!/bin/bash\n{head}\n{_command(batch, target.vendor, copies)}\n"
    return Description(text, f"{batch.name}.sbatch", notes)


def _command(batch: BatchJob, vendor: str, copies: int) -> str:
    words = batch.command
    if batch.image:
        words = ["apptainer", "exec", "--rocm" if vendor == "amd" else "--nv", batch.image, *words]
    return shlex.join(["srun", "--", *words] if copies > 1 else words)


def _partition_of(offer: Offer, backfill: bool) -> str:
    """A node's slots are named after the partitions through which it can be had."""
    slots = sorted(offer.facts.slots, key=lambda slot: slot.backfill != backfill)
    named = (slot.name.removeprefix("partition ") for slot in slots if slot.name.startswith("partition "))
    return next(named, offer.facts.labels.get("Partitions", "").partition(",")[0])


def _labelled(offer: Offer, label: str) -> set[str]:
    return set(filter(None, offer.facts.labels.get(label, "").split(",")))


def _where(target: Target) -> tuple[str, str, dict[str, str]]:
    """The partition and the type of GPU with the most room, and the options that keep the job off other GPUs."""
    wanted, room = target.wanted, {node.node: node.placements for node in target.fit.nodes}
    if not target.right:
        return "", "_".join(re.findall(r"[\w.]+", f"{wanted.model or ''} {wanted.profile or ''}")).lower(), {}
    choices: dict[tuple[str, str], list[Offer]] = defaultdict(list)
    mixed = {name for offer in target.wrong for name in _labelled(offer, "Partitions")}
    for offer in target.hosts:
        partition = _partition_of(offer, wanted.shape.backfill)
        if partition in mixed or target.names_hardware:
            for device in offer.devices:
                choices[partition, device.product or ""].append(offer._replace(devices=[device]))
        else:
            choices[partition, ""].append(offer)

    def merit(choice: tuple[str, str]) -> tuple[int, int]:
        offers, gpus = choices[choice], wanted.shape.gpus
        now = sum(min(room.get(offer.facts.name, 0), offer.idle // gpus) for offer in offers)
        return now, sum(offer.units // gpus for offer in offers)

    partition, gpu_type = best = max(choices, key=merit)
    reached = (offer for offer in target.wrong if partition in _labelled(offer, "Partitions"))
    wrong = [offer for offer in reached if any(gpu_type in ("", device.product) for device in offer.devices)]
    return partition, gpu_type, _keeping_off(wrong, choices[best])


def _keeping_off(wrong: list[Offer], right: Iterable[Offer]) -> dict[str, str]:
    if not wrong:
        return {}
    telling = set.intersection(*(_labelled(offer, "Features") for offer in right))
    telling = telling.difference(*(_labelled(offer, "Features") for offer in wrong))
    if plain := sorted(filter(_PLAIN.fullmatch, telling)):
        return {"constraint": plain[0]}
    return {"exclude": ",".join(sorted({offer.facts.name for offer in wrong}))}
