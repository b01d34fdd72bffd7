"""A Pod or a Job."""

import hashlib
import json
from collections.abc import Sequence

from gputally import quantities
from gputally.errors import InputError
from gputally.scheduling import SCHEDULER_NAME
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import Document, to_yaml
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.kubernetes import tolerations
from gputally_scheduler_config.placement.kubernetes.claims import claim_api, claim_spec
from gputally_scheduler_config.placement.kubernetes.node_selection import machine_fields, node_selection
from gputally_scheduler_config.placement.target import Target

_PLAIN_IMAGE = "ubuntu:24.04"
_LONGEST_INDEXED_NAME = 58
"""A pod's host name adds its index, and may have 63 characters."""


def describe_pod(target: Target, job: Job, model_labels: Sequence[str]) -> Description:
    request, notes = job.request, []
    where = {"namespace": request.namespace} if request.namespace else {}
    container: Document = {"name": "main", "image": request.image or _PLAIN_IMAGE}
    if job.command or not request.image:
        # Kubernetes would expand $(NAME), and reads $$ as $.
        command = [word.replace("$$", "$$$$").replace("$(", "$$(") for word in job.command]
        container["command"] = command or (["nvidia-smi"] if job.gpus and target.vendor == "nvidia" else ["env"])
    if not request.image:
        notes.append("The image is a placeholder: give `image` and `command`.")
    container["resources"] = _resources(target, job)
    if job.scale is False and not job.shape.memory:
        notes.append(f"Memory is limited to {container['resources']['limits']['memory']}: give `memory`.")

    spec: Document = {"restartPolicy": "Never"}
    if request.bin_pack:
        spec["schedulerName"] = SCHEDULER_NAME
    if request.priority_class:
        spec["priorityClassName"] = request.priority_class
    elif job.shape.priority or job.shape.backfill:
        notes.append("A pod gets its priority, and so becomes backfill, only from a class: give `priority_class`.")
    # A claim picks its own devices, unless they do not say what they are.
    nameless = any(not device.product for offer in target.right for device in offer.devices)
    if job.gpus and (target.channel.resource or nameless):
        selection, doubts = node_selection(target, model_labels)
        spec |= selection
        notes += doubts
    else:
        spec |= machine_fields(target)
    needed = tolerations.needed(target) if job.gpus else []
    if tolerated := needed + [each for each in job.tolerations if each not in needed]:
        spec["tolerations"] = tolerated
    spec["containers"] = [container]

    documents = []
    if job.gpus and target.channel.driver:
        claim = claim_spec(target, job)
        # A template cannot be changed, so another claim needs another name.
        name = f"gpus-{_digest(claim)}"
        template = {"kind": "ResourceClaimTemplate", "metadata": {"name": name, **where}, "spec": {"spec": claim}}
        documents.append({"apiVersion": claim_api(target), **template})
        container["resources"]["claims"] = [{"name": "gpus"}]
        spec["resourceClaims"] = [{"name": "gpus", "resourceClaimTemplateName": name}]

    sized = {**spec, "copies": request.copies} if request.copies > 1 else spec
    name = names.dns_label(request.name, "name") if request.name else f"gpu-{job.format}-{_digest(sized)}"
    metadata = {"name": name, **where}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    if job.format == "job":
        body: Document = {"backoffLimit": 0}
        if request.copies > 1:
            documents.append(_service(name, where))
            body |= {"completionMode": "Indexed", "completions": request.copies, "parallelism": request.copies}
            spec["subdomain"], container["env"] = name, _rendezvous(name, request.copies)
            notes.append(
                "Each pod finds the first at MASTER_ADDR, and its own number in NODE_RANK. "
                "Without a queue such as Kueue, some pods may start while the others wait."
            )
        body["template"] = {"spec": spec}
        documents.append({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": body})
    # Limit ranges and most quotas act only on the Job's pod.
    admitted = [*documents, pod]
    return Description(to_yaml(*(documents if job.format == "job" else admitted)), f"{name}.yaml", notes, admitted)


def _service(name: str, where: Document) -> Document:
    """Gives each pod of an indexed Job a name in the cluster's DNS."""
    if not name[0].isalpha() or len(name) > _LONGEST_INDEXED_NAME:
        raise InputError(
            f"with `copies`, `name` must start with a letter, and have at most {_LONGEST_INDEXED_NAME} characters"
        )
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": {"job-name": name}}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, **where}, "spec": spec}


def _rendezvous(name: str, copies: int) -> list[Document]:
    index = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
    return [
        {"name": "MASTER_ADDR", "value": f"{name}-0.{name}"},
        {"name": "MASTER_PORT", "value": "29500"},
        {"name": "NNODES", "value": str(copies)},
        {"name": "NODE_RANK", "valueFrom": index},
    ]


def _resources(target: Target, job: Job) -> Document:
    shape, smallest = job.shape, target.smallest_job
    cpu = quantities.milli(shape.cpu) if shape.cpu else smallest.cpu_milli
    requests = {
        "cpu": quantities.cpu_text(cpu),
        "memory": shape.memory or quantities.memory_text(smallest.memory_bytes),
    }
    if shape.disk:
        requests["ephemeral-storage"] = shape.disk
    gpus = {target.channel.resource: job.gpus} if job.gpus and target.channel.resource else {}
    # The API server refuses a GPU request without an equal limit, whatever the scale.
    limits = {**(requests if job.scale is False else {}), **gpus}
    return {"requests": {**requests, **gpus}, **({"limits": limits} if limits else {})}


def _digest(document: Document) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()[:6]
