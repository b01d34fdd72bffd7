"""A profile and a rule's resources for snakemake-executor-plugin-kubernetes."""

import json
import keyword
import math
import re
from collections import Counter

from gputally import quantities
from gputally.errors import InputError
from gputally.fit import JobShape
from gputally_core.label_schemes import INSTANCE_TYPE_LABELS
from gputally_core.wording import counted, listed
from gputally_scheduler_config.documents import Document, to_yaml
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.kubernetes.node_selection import machine_selection
from gputally_scheduler_config.placement.kubernetes.tolerations import tolerated
from gputally_scheduler_config.placement.target import Offer, Target

_INSTANCE_TYPE = INSTANCE_TYPE_LABELS[0]
# The plugin requests this share of the threads, and Snakemake gives a rule this much memory by default.
_CPU_SHARE, _DEFAULT_MEM_MB = 0.95, 1000


def as_the_plugin_runs_it(shape: JobShape) -> JobShape:
    """It takes whole threads and megabytes, and can add neither a toleration nor a priority."""
    cpu, memory = f"{int(_threads(shape) * _CPU_SHARE * 1000)}m", f"{_mem_mb(shape)}M"
    return shape.model_copy(update={"cpu": cpu, "memory": memory, "toleration": [], "priority": 0, "backfill": False})


def _threads(shape: JobShape) -> int:
    return max(1, quantities.whole(shape.cpu or 1))


def _mem_mb(shape: JobShape) -> int:
    return _megabytes(shape.memory) if shape.memory else _DEFAULT_MEM_MB


def _megabytes(size: str) -> int:
    return max(1, math.ceil(quantities.whole(size) / 10**6))


def _toleration(target: Target) -> Document:
    return {"key": target.channel.resource, "operator": "Equal", "value": "present", "effect": "NoSchedule"}


def _barring(target: Target, offer: Offer) -> list[str]:
    return [f"{taint.label}:{taint.effect}" for taint in offer.taints if not tolerated(taint, [_toleration(target)])]


def machine_type(target: Target) -> str | None:
    """The plugin's only selector. One is chosen where the job could otherwise get the wrong GPUs."""
    if given := machine_selection(target):
        return given[0][1]
    if not (target.wrong or target.names_hardware):
        return None
    fitting = {node.node: node.placements for node in target.fit.nodes}
    mixed = {offer.facts.labels.get(_INSTANCE_TYPE) for offer in target.wrong}
    merits: Counter[str] = Counter()
    for offer in target.large_enough:
        if (name := offer.facts.labels.get(_INSTANCE_TYPE)) and name not in mixed:
            merits[name] += 0 if _barring(target, offer) else 1 + 1000 * fitting.get(offer.node.node, 0)
    return merits.most_common(1)[0][0] if merits else None


def reachable(target: Target) -> set[str]:
    """The nodes with the right GPUs that the plugin's pod can get to."""
    machine = machine_type(target)
    return {
        offer.node.node
        for offer in target.right
        if not _barring(target, offer) and machine in (None, offer.facts.labels.get(_INSTANCE_TYPE))
    }


def describe_snakemake(target: Target, job: Job) -> Description:
    request, machine = job.request, machine_type(target) if job.gpus or job.shape.machine_type else None
    rule = request.name
    if rule and not (rule.isascii() and rule.isidentifier() and not keyword.iskeyword(rule)):
        raise InputError(f"{rule[:80]!r} is not a valid rule name: use letters, digits and '_'")
    resources: dict[str, int | str] = {}
    if job.gpus:
        resources |= {"gpu": job.gpus, "gpu_manufacturer": (target.channel.resource or "").partition(".")[0]}
    if machine:
        resources["machine_type"] = machine
    # Under the default scale=1 the plugin omits the GPU limit, and the API server refuses its Job.
    resources |= {"scale": 0, "mem_mb": _mem_mb(job.shape)}
    if job.shape.disk:
        resources["disk_mb"] = _megabytes(job.shape.disk)
    threads = _threads(job.shape)
    lines = [f"threads: {threads}", "resources:", *(f"    {key}={json.dumps(v)}," for key, v in resources.items())]

    evaluated = {key: _literal(value) if key == "machine_type" else value for key, value in resources.items()}
    profile: Document = {"executor": "kubernetes", "jobs": max(1, target.fit.placements if job.gpus else 1)}
    if request.namespace:
        profile["kubernetes-namespace"] = request.namespace
    if request.image:
        profile["container-image"] = request.image
    if rule:
        profile |= {"set-threads": {rule: threads}, "set-resources": {rule: evaluated}}
    else:
        profile["default-resources"] = evaluated
    scope = f"the rule {rule}" if rule else "every rule"
    heading = [f"A Snakemake profile that gives these resources to {scope}.", "Or put this in a rule:", ""]
    text = "".join(f"# {line}".rstrip() + "\n" for line in (*heading, *(f"    {line}" for line in lines)))
    rule_block = "".join(f"{line}\n" for line in lines)
    pod = _plugins_pod(target, job, machine)
    return Description(text + to_yaml(profile), "config.yaml", _notes(target, job, machine), [pod], rule_block)


def _literal(value: int | str) -> int | str:
    """Snakemake evaluates a profile's values as Python, and keeps the text only where that fails."""
    return value if re.match(r"[A-Za-z_]+[0-9]", str(value)) else repr(value)


def _plugins_pod(target: Target, job: Job, machine: str | None) -> Document:
    shape = as_the_plugin_runs_it(job.shape)
    limits: Document = {"cpu": _threads(job.shape), "memory": shape.memory}
    if shape.disk:
        limits["ephemeral-storage"] = f"{_megabytes(shape.disk)}M"
    if job.gpus and target.channel.resource:
        limits[target.channel.resource] = job.gpus
    resources = {"requests": {**limits, "cpu": shape.cpu}, "limits": limits}
    spec = {
        "restartPolicy": "Never",
        "nodeSelector": {_INSTANCE_TYPE: machine} if machine else {},
        "tolerations": [_toleration(target)] if job.gpus else [],
        "containers": [
            {"name": "snakemake", "image": job.request.image or "snakemake/snakemake", "resources": resources}
        ],
    }
    where = {"namespace": job.request.namespace} if job.request.namespace else {}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "snakejob", **where}, "spec": spec}


def _notes(target: Target, job: Job, machine: str | None) -> list[str]:
    request, notes = job.request, []
    if job.scale:
        notes.append("scale is 0, not 1: under scale=1 the plugin omits the GPU limit, and its Job is refused.")
    hosts = [offer for offer in target.large_enough if machine in (None, offer.facts.labels.get(_INSTANCE_TYPE))]
    if barred := [taints for offer in hosts if (taints := _barring(target, offer))]:
        notes.append(
            f"The plugin tolerates only {target.channel.resource}=present:NoSchedule, so it cannot use "
            f"{len(barred):,} of the {counted(len(hosts), 'matching node')}, tainted "
            f"{listed(sorted({taint for taints in barred for taint in taints}))}."
        )
    others = listed(sorted({device.label for offer in target.wrong for device in offer.devices})) or "any GPU"
    if machine and not job.shape.machine_type:
        aim = f"get {target.wanted.noun}" if target.names_hardware else f"keep off {others}"
        notes.append(f"The plugin selects nodes only by instance type, so to {aim} this names {machine}.")
    elif job.gpus and (target.wrong or (target.names_hardware and not target.right and not machine)):
        notes.append(
            f"The plugin selects nodes only by {_INSTANCE_TYPE}, and no value of it selects only {target.wanted.noun}: "
            f"the job may get {others}."
        )
    if hosts != target.large_enough and job.shape.machine_type and not hosts:
        notes.append(f"The plugin selects nodes by {_INSTANCE_TYPE}, which the {machine} nodes lack.")
    if request.bin_pack:
        notes.append("The plugin cannot name a scheduler. To pack its jobs, apply `gputally scheduler mutator`.")
    if job.tolerations or job.shape.priority or job.shape.backfill or request.priority_class or request.command:
        notes.append("The plugin takes no tolerations, priority or command, so those were left out.")
    return notes
