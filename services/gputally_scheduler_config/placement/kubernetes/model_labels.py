"""The node labels that a selector can rest on, and what they would say on a node that is not there yet."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from gputally.facts import Device
from gputally_core.label_schemes import AMD, GFD, names_a_model, scheme_of, usual_scheme
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.placement.target import Target, least_reported_mib

HOSTNAME = "kubernetes.io/hostname"


def model_keys(labels: Mapping[str, str], site_keys: Sequence[str]) -> list[str]:
    """The keys among `labels` that name the model, best first."""

    def rank(key: str) -> tuple[bool, bool, bool, str]:
        scheme = scheme_of(key)
        return key not in site_keys, not scheme.autoscaled, not scheme.spellings, key

    return sorted((key for key in labels if key in site_keys or names_a_model(key)), key=rank)


def guessed_requirement(target: Target, site_keys: Sequence[str]) -> Document | None:
    """In the scheme that the vendor's other nodes use."""
    wanted = target.wanted
    schemes = Counter(
        key
        for facts in target.inventory.facts
        if any(device.vendor == target.vendor for device in facts.devices)
        for key in [key for key in model_keys(facts.labels, site_keys) if "device-id" not in key][:1]
    )
    if not (scheme := scheme_of(schemes.most_common(1)[0][0]) if schemes else usual_scheme(target.vendor)):
        return None
    key = scheme.model

    def is_wanted(spelling: str) -> bool:
        unit = target.catalogue.identify(spelling).model_dump(exclude={"kind", "profile"})
        asked = {
            "resource": wanted.shape.resource,
            "capability": wanted.shape.min_capability,
            "profile": wanted.profile,
        }
        return wanted.matches(Device(id=spelling, kind=wanted.kind or "whole", **unit, **asked))

    values = list(filter(is_wanted, scheme.spellings.split())) if not wanted.shape.min_capability else []
    if not values and wanted.model:
        value = re.sub(r"[^A-Za-z0-9]+", "-", scheme.prefix + wanted.model)[:63].strip("-")
        lower_case = key.endswith(("-gpu-name", "accelerator", "accelerator-name"))
        values = [value.lower() if lower_case else value.replace("-", "_") if scheme is AMD else value]
    if values:
        return {"key": key, "operator": "In", "values": values}
    if not wanted.shape.min_gpu_memory or target.vendor != "nvidia":
        return None
    memory_key = scheme.memory if scheme.memory and scheme.memory_mib == 1 else GFD.memory
    return {"key": memory_key, "operator": "Gt", "values": [str(least_reported_mib(wanted.shape.min_gpu_memory))]}
