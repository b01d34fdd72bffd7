"""What a submit file and a batch script have in common."""

import math
from typing import NamedTuple

from gputally import quantities
from gputally.errors import InputError
from gputally_scheduler_config import names
from gputally_scheduler_config.formats import FORMATS
from gputally_scheduler_config.placement.command import SHELL
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.target import Target

# It stays long enough to be seen in the queue and by `gputally status`.
_PLACEHOLDER = [*SHELL, "printenv CUDA_VISIBLE_DEVICES; sleep 10"]


class BatchJob(NamedTuple):
    name: str
    command: list[str]
    image: str | None
    """As Apptainer takes it."""
    cpus: int
    memory_mb: int
    disk_mb: int
    notes: list[str]


def batch_job(target: Target, job: Job) -> BatchJob:
    request, shape, smallest, notes = job.request, job.shape, target.smallest_job, []
    if shape.machine_type or shape.resource:
        raise InputError(
            f"{FORMATS[job.format].needs} has no machine types or extended resources; choose by `model` instead"
        )
    cpu = quantities.milli(shape.cpu) if shape.cpu else smallest.cpu_milli
    memory_mb = math.ceil((quantities.whole(shape.memory) if shape.memory else smallest.memory_bytes) / 2**20)
    if not job.command:
        notes.append("The command is a placeholder: give `command`.")
    if not shape.memory:
        notes.append(
            f"No memory was given, so it asks for only {memory_mb}MB. A job that uses more may be stopped: "
            "give `memory`."
        )
    if job.tolerations or shape.priority or request.bin_pack or request.namespace or request.priority_class:
        notes.append("Tolerations, priorities, namespaces and schedulers belong to Kubernetes, and were left out.")
    image = request.image
    return BatchJob(
        name=names.label_value(request.name or "gpu-job", "name"),
        command=job.command or _PLACEHOLDER,
        image=f"docker://{image}" if image and "://" not in image and not image.endswith(".sif") else image,
        cpus=max(1, math.ceil(cpu / 1000)),
        memory_mb=memory_mb,
        disk_mb=math.ceil(quantities.whole(shape.disk or 0) / 2**20),
        notes=notes,
    )
