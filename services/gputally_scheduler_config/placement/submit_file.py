"""An HTCondor submit file."""

import json
import re
from collections.abc import Iterable
from typing import Any

from gputally.errors import InputError
from gputally_scheduler_config.placement.batch import batch_job
from gputally_scheduler_config.placement.command import SHELL
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.target import Offer, Target, is_open, least_reported_mib

# Text that means itself both to condor_submit's macros and inside a ClassAd string.
_PLAIN = r"[-A-Za-z0-9 _.,:/@+()]"


def describe_submit_file(target: Target, job: Job, settings: Any) -> Description:
    batch, shape, copies = batch_job(target, job), job.shape, job.request.copies
    commands, notes = _program(batch.command), list(batch.notes)
    if job.command[:2] == SHELL and (scripts := re.findall(r"(?:^|[&|;]\s*)\./([-\w.]+)(?=[\s;]|$)", job.command[-1])):
        commands["transfer_input_files"] = ",".join(dict.fromkeys(scripts))
    if batch.image:
        commands = {"universe": "container", "container_image": batch.image, **commands}
        notes.append("Whether these machines can run containers was not checked.")
    commands |= {"request_cpus": str(batch.cpus), "request_memory": f"{batch.memory_mb}MB"}
    if shape.disk:
        commands["request_disk"] = f"{batch.disk_mb}MB"
    if job.gpus:
        commands["request_gpus"] = str(job.gpus)
        on_gpus, on_machines = _constraints(target)
        on_machines += _not_kept_for_others(target, settings)
        commands |= {"require_gpus": " && ".join(on_gpus), "requirements": " && ".join(on_machines)}
    commands = _of_the_ordinary_job(settings) | commands
    if shape.project:
        if not re.fullmatch(f"{_PLAIN}+", shape.project):
            raise InputError(f"{shape.project[:80]!r} is not a valid project: use letters, digits and -_.:/@+")
        commands[f"MY.{settings.job_project_attribute}"] = f'"{shape.project}"'
    if shape.backfill:
        commands[f"MY.{settings.backfill_job_attribute}"] = "true"
    files = {"output": "$(Process).out", "error": "$(Process).err", "log": "log"}
    commands |= {command: f"{batch.name}.$(Cluster).{ending}" for command, ending in files.items()}
    text = "".join(f"{command} = {value}\n" for command, value in commands.items() if value)
    return Description(text + (f"queue {copies}\n" if copies > 1 else "queue\n"), f"{batch.name}.sub", notes)


def _of_the_ordinary_job(settings: Any) -> dict[str, str]:
    """The attributes without which the site's machines might refuse the job. Submit sets the others itself."""
    return {
        f"MY.{name}": json.dumps(value, ensure_ascii=False).replace("$", "$(DOLLAR)")
        for name, value in settings.ordinary_job.items()
        if not re.fullmatch("owner|user|jobuniverse|request(cpus|memory|disk|gpus)", name, re.IGNORECASE)
    }


def _program(command: list[str]) -> dict[str, str]:
    executable, *arguments = command
    if not re.fullmatch(r"[-A-Za-z0-9_./+@]+", executable):
        raise InputError(f"{executable[:80]!r} cannot be a submit file's executable: give a plain path")
    for word in arguments:
        # `$$(NAME)` is expanded again when the job is matched, and nothing escapes that.
        if not word.isprintable() or "$$" in word:
            raise InputError(f"a submit file cannot hold the argument {word[:80]!r}: put it in a script")
    quoted = (word if re.fullmatch(r"[^\s']+", word) else "'" + word.replace("'", "''") + "'" for word in arguments)
    line = " ".join(quoted).replace('"', '""').replace("$", "$(DOLLAR)")
    return {
        "executable": executable,
        "arguments": f'"{line}"' if arguments else "",
        # A relative path is the user's own script, which the machine does not have.
        "transfer_executable": "false" if executable.startswith("/") else "",
    }


def _is_one_of(attribute: str, values: Iterable[str]) -> str:
    """Names come from the pool. Whatever is not plain text in one stands as a wildcard."""
    tests = [
        f'{attribute} =?= "{value}"'
        if re.fullmatch(f"{_PLAIN}+", value)
        else f'regexp("^{re.sub("[^A-Za-z0-9 ]+", ".+", value)}", {attribute} ?: "", "s")'
        for value in sorted(set(values))
    ]
    return tests[0] if len(tests) == 1 else f"({' || '.join(tests)})"


def _is_old(offer: Offer) -> bool:
    """Before GPUs had ads of their own, `require_gpus` matched nothing."""
    return "CUDADeviceName" in offer.facts.labels and "GPUs_DeviceName" not in offer.facts.labels


def _constraints(target: Target) -> tuple[list[str], list[str]]:
    """Conditions on each GPU, and on the machine."""
    wanted, shape = target.wanted, target.wanted.shape
    products = {device.product or "" for offer in target.right for device in offer.devices}
    on_gpus: list[str] = []
    on_machines: list[str] = []
    missed = target.wrong
    if not target.right:
        if wanted.model:
            words = ".?".join(re.findall(r"[A-Za-z0-9]+", wanted.model))
            on_gpus.append(f'regexp("(?<![A-Z0-9]){words}(?![A-Z0-9])", DeviceName, "i")')
            missed = [offer for offer in missed if any(device.model == wanted.model for device in offer.devices)]
        if least := wanted.memory_gb or shape.min_gpu_memory:
            on_gpus.append(f"GlobalMemoryMb >= {least_reported_mib(least)}")
            missed = [offer for offer in missed if any((d.memory_gb or 0) >= least * 0.9 for d in offer.devices)]
        if shape.min_capability:
            on_gpus.append(f"Capability >= {shape.min_capability:g}")
    elif "" in products or any(map(_is_old, target.right)):
        if target.names_hardware:
            return [], [_is_one_of("TARGET.Machine", (offer.facts.name for offer in target.right))]
    elif target.wrong or target.names_hardware:
        on_gpus.append(_is_one_of("DeviceName", products))
        missed = [offer for offer in missed if any(device.product in products for device in offer.devices)]
    if missed:
        on_machines.append(f"!({_is_one_of('TARGET.Machine', (offer.facts.name for offer in missed))})")
    return on_gpus, on_machines


def _not_kept_for_others(target: Target, settings: Any) -> list[str]:
    """Keeps off other projects' machines, unless only they could run it: then the pool's own policy decides."""
    open_to_it = [is_open(offer, target.wanted) for offer in target.large_enough]
    if all(open_to_it) or not any(open_to_it):
        return []
    # Sites write the owners as text or as a list; `size` and `join` take both.
    owners = f'TARGET.{settings.owners_attribute} ?: ""'
    if project := target.wanted.shape.project:
        return [f'(size({owners}) == 0 || stringListIMember("{project}", join(",", {owners})))']
    return [f"size({owners}) == 0"]
