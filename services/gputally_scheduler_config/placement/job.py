"""One checked description of a job, from the flags' shape and Snakemake's resources."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

from gputally import quantities
from gputally.errors import InputError
from gputally.fit import JobShape
from gputally.scheduling import Format, PlacementRequest
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.formats import FORMATS
from gputally_scheduler_config.placement.command import runnable

_KEYS = ("gpu", "gpu_manufacturer", "machine_type", "scale", "mem_mb", "disk_mb", "threads")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_SCALES = {"0": False, "false": False, "1": True, "true": True}


@dataclass(frozen=True)
class Job:
    request: PlacementRequest
    format: Format
    shape: JobShape
    gpus: int
    """Unlike the shape's, it may be 0."""
    scale: bool | None
    """False where limits must equal requests; None if not given."""
    command: list[str]
    tolerations: list[Document]


def read_job(request: PlacementRequest, format: Format) -> Job:
    resources = {key: str(value).strip() for key, value in request.resources.items()}
    for key in resources.keys() - _KEYS:
        near = get_close_matches(key, _KEYS, n=1)
        hint = f"did you mean {near[0]}?" if near else f"use {', '.join(_KEYS)}"
        raise InputError(f"{key[:80]!r} is not a resource; {hint}")
    fields = request.model_dump(include=set(JobShape.model_fields), exclude_unset=True, exclude_none=True)

    def take(key: str, field: str, value: int | str) -> None:
        given = fields.get(field, value)
        if _comparable(field, given) != _comparable(field, value):
            raise InputError(f"{key}={resources[key]} contradicts `{field}={given}`; give only one")
        fields[field] = value

    if "gpu" in resources:
        take("gpu", "gpus", _whole(resources, "gpu", least=0, most=1_000_000))
    if "gpu_manufacturer" in resources:
        if (vendor := resources["gpu_manufacturer"].lower()) not in ("nvidia", "amd"):
            raise InputError(f"gpu_manufacturer must be nvidia or amd, not {resources['gpu_manufacturer'][:80]!r}")
        take("gpu_manufacturer", "vendor", vendor)
    if "machine_type" in resources:
        take("machine_type", "machine_type", resources["machine_type"])
    if "threads" in resources:
        take("threads", "cpu", str(_whole(resources, "threads", most=1_000_000)))
    for key, field in (("mem_mb", "memory"), ("disk_mb", "disk")):
        # Snakemake's Kubernetes plugin takes a megabyte as decimal, and batch systems as binary.
        if key in resources:
            take(key, field, f"{_whole(resources, key)}{'Mi' if FORMATS[format].is_batch else 'M'}")
    if (scale := resources.get("scale")) is not None and scale.lower() not in _SCALES:
        raise InputError(f"scale must be 1 (no limits) or 0 (limits equal to the requests), not {scale[:80]!r}")
    if "machine_type" in fields and not names.label_value(fields["machine_type"], "machine type"):
        raise InputError("machine_type is empty; give an instance type, such as p5.48xlarge")

    if request.copies > 1 and format == "snakemake":
        raise InputError("Snakemake runs each rule in one pod; leave out `copies`, or use `format=job`")

    gpus = fields.get("gpus", 1)
    shape = JobShape.model_validate({**fields, "gpus": gpus or 1})
    shape.check_units()
    _check_names(request, shape, format)
    return Job(
        request=request,
        format=format,
        shape=shape,
        gpus=gpus,
        scale=None if scale is None else _SCALES[scale.lower()],
        command=runnable(request.command),
        tolerations=[_toleration(text) for text in dict.fromkeys(shape.toleration)],
    )


def _comparable(field: str, value: int | str) -> int | str:
    return quantities.milli(value) if field in ("cpu", "memory", "disk") else str(value).lower()


def _whole(resources: dict[str, str], key: str, least: int = 1, most: int = 10**11) -> int:
    text = resources[key]
    if not (match := re.fullmatch(r"([0-9]{1,12})(\.0*)?", text)) or not least <= int(match[1]) <= most:
        shared = "; for part of a GPU use `kind=fractional` or `profile`" if key == "gpu" and "." in text else ""
        raise InputError(f"{key} must be a whole number from {least} to {most:,}, not {text[:80]!r}{shared}")
    return int(match[1])


def _check_names(request: PlacementRequest, shape: JobShape, format: Format) -> None:
    if request.image:
        names.image(request.image, may_be_url=FORMATS[format].is_batch)
    if request.namespace:
        names.dns_label(request.namespace, "namespace")
    if request.priority_class:
        names.dns_subdomain(request.priority_class, "priority class")
    if shape.resource:
        names.extended_resource(shape.resource)
    if shape.profile and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.+]{0,40}", shape.profile):
        raise InputError(f"{shape.profile[:80]!r} is not a valid profile: write it like 1g.10gb")
    if shape.model and not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_.+()/ ,;|]*", shape.model):
        raise InputError(f"{shape.model[:80]!r} is not a valid model: write it like H100, or A100-80GB,H100 for either")


def _toleration(text: str) -> Document:
    taint, colon, effect = text.partition(":")
    if colon and effect not in _EFFECTS:
        raise InputError(f"{text[:80]!r} is not a valid toleration: an effect is one of {', '.join(_EFFECTS)}")
    key, equals, value = taint.partition("=")
    names.label_key(key, "toleration key")
    match = {"operator": "Equal", "value": names.label_value(value, "toleration value")}
    return {"key": key, **(match if equals else {"operator": "Exists"}), **({"effect": effect} if effect else {})}
