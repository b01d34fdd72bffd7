"""The ResourceClaimTemplate through which a pod gets DRA devices."""

import json
import re

from gputally.facts import Device
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.inventory import Version
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.kubernetes.tolerations import for_taints, tolerated
from gputally_scheduler_config.placement.target import Target, least_reported_mib

_GROUP = "resource.k8s.io"
_VERSIONS = ((Version(1, 34), "v1"), (Version(1, 33), "v1beta2"), (Version(1, 32), "v1beta1"))
# A driver lists its partitions, and NVIDIA's its passthrough twins, beside the cards.
_TYPES = {"gpu.nvidia.com": ("gpu", "mig"), "gpu.amd.com": ("amdgpu", "amdgpu-partition")}


def claim_api(target: Target) -> str:
    served, version = target.inventory.source.api_versions, target.inventory.version()
    by_release = (name for since, name in _VERSIONS if not version or version >= since)
    name = next((name for _, name in _VERSIONS if f"{_GROUP}/{name}" in served), None) or next(by_release, "v1")
    return f"{_GROUP}/{name}"


def claim_spec(target: Target, job: Job) -> Document:
    request: Document = {
        "deviceClassName": target.channel.device_class or _usual_class(target),
        "allocationMode": "ExactCount",
        "count": job.gpus,
    }
    if tests := _tests(target):
        request["selectors"] = [{"cel": {"expression": test}} for test in tests]
    taints = [taint for offer in target.right for device in offer.devices for taint in device.taints]
    asked = [each for each in job.tolerations if any(tolerated(taint, [each]) for taint in taints)]
    if tolerations := for_taints(taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute")) + asked:
        request["tolerations"] = tolerations
    body = request if claim_api(target).endswith("/v1beta1") else {"exactly": request}
    return {"devices": {"requests": [{"name": "gpus", **body}]}}


def _usual_class(target: Target) -> str | None:
    driver = target.channel.driver
    return "mig.nvidia.com" if driver == "gpu.nvidia.com" and target.wanted.kind == "partition" else driver


def _tests(target: Target) -> list[str]:
    """CEL, in which a JSON string is a string too. A missing attribute would abort the whole allocation."""
    wanted, driver = target.wanted, target.channel.driver or ""
    right = [device for offer in target.right for device in offer.devices]
    wrong = [device for offer in target.wrong for device in offer.devices]

    attributes = f"device.attributes[{json.dumps(driver)}]"
    # Intel's driver calls the product `model`.
    product = "model" if driver == "gpu.intel.com" else "productName"

    def attribute(name: str, default: str = "") -> str:
        return f"{attributes}.?{name}.orValue({json.dumps(default)})"

    def among(name: str, values: set[str | None]) -> str:
        return f"{attribute(name)} in {json.dumps(sorted(value or '' for value in values), ensure_ascii=False)}"

    tests = []
    if driver in _TYPES and wanted.kind:
        kind = _TYPES[driver][wanted.kind == "partition"]
        tests.append(f"{attribute('type', kind)} == {json.dumps(kind)}")
    if wanted.profile and driver == "gpu.nvidia.com":
        tests.append(among("profile", {device.profile for device in right} or {wanted.profile}))
    # What is left to rule out: devices of the same type and profile, but another product or size.
    wrong = [d for d in wrong if not tests or _cut(d, wanted.profile) == (wanted.kind == "partition", wanted.profile)]
    products = {device.product for device in right}
    if right and (wrong or target.names_hardware):
        tests.append(among(product, products))
    elif wanted.model and not right:
        words = "[^A-Za-z0-9]?".join(re.findall(r"[A-Za-z0-9]+", wanted.model))
        # The API server finds a match on an optional value too costly.
        pattern = json.dumps(f"(?i)(^|[^A-Z0-9]){words}([^A-Z0-9]|$)")
        tests.append(f"has({attributes}.{product}) && {attributes}.{product}.matches({pattern})")
    if wrong and not right and any(wanted.model in (None, device.model) for device in wrong):
        tests.append(f"!({among(product, {device.product for device in wrong})})")
    least = min(option.memory_gb or 0 for option in wanted.options) or wanted.shape.min_gpu_memory
    if least and (not right or any(device.product in products for device in wrong)):
        memory = f'device.capacity[{json.dumps(driver)}].?memory.orValue(quantity("0"))'
        tests.append(f'{memory}.isGreaterThan(quantity("{least_reported_mib(least)}Mi"))')
    return tests


def _cut(device: Device, profile: str | None) -> tuple[bool, str | None]:
    return device.kind == "partition", device.profile if profile else None
