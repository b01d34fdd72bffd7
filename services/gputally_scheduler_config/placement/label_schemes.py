"""The node labels that a selector can rest on, and what they would say on a node that is not there yet."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from gputally.facts import Device
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.placement.target import Target

HOSTNAME = "kubernetes.io/hostname"
INSTANCE_TYPE_KEYS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
MEMORY_KEYS = (
    "karpenter.k8s.aws/instance-gpu-memory",
    "eks.amazonaws.com/instance-gpu-memory",
    "nvidia.com/gpu.memory",
    "gpu.nvidia.com/vram",
    "amd.com/gpu.vram",
)
SHARING_KEYS = (
    "cloud.google.com/gke-gpu-sharing-strategy",
    "cloud.google.com/gke-gpu-partition-size",
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/vgpu.present",
    "amd.com/compute-memory-partition",
    "amd.com/gpu.compute-memory-partition",
)

_GKE, _NVIDIA, _AMD = "cloud.google.com/gke-accelerator", "nvidia.com/gpu.product", "amd.com/gpu.product-name"
_NAMES_A_MODEL = re.compile(
    r".*(accelerator|accelerator-name|gpu-name|gpu-model|gpu-type|product|product[-.]name)"
    r"|gpu\.nvidia\.com/(class|model)|(beta\.)?amd\.com/gpu\.(product-name|device-id).*"
)
# These come first: the provider's autoscaler knows them before a node exists, unlike feature discovery's.
_PROVIDERS = ("cloud.google.com/", "karpenter.", "eks.amazonaws.com/")
# It names only the vendor.
_AKS = "kubernetes.azure.com/accelerator"
_SPELLINGS = {
    _GKE: "nvidia-tesla-p4 nvidia-tesla-t4 nvidia-tesla-p100 nvidia-tesla-v100 nvidia-l4 nvidia-tesla-a100 "
    "nvidia-a100-80gb nvidia-h100-80gb nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200",
    _NVIDIA: "Tesla-T4 Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-16GB NVIDIA-A10 NVIDIA-A10G "
    "NVIDIA-A30 NVIDIA-A40 NVIDIA-L4 NVIDIA-L40 NVIDIA-L40S NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB "
    "NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL "
    "NVIDIA-H200 NVIDIA-B200",
    _AMD: "AMD_Instinct_MI210 AMD_Instinct_MI300X_OAM AMD_Instinct_MI325_OAM",
}
_PREFIXES = {_GKE: "nvidia-", _NVIDIA: "NVIDIA-", _AMD: "AMD_Instinct_"}


def model_keys(labels: Mapping[str, str], site_keys: Sequence[str]) -> list[str]:
    """The keys among `labels` that name the model, best first."""
    keys = (key for key in labels if key in site_keys or (key != _AKS and _NAMES_A_MODEL.fullmatch(key)))
    return sorted(
        keys, key=lambda key: (key not in site_keys, not key.startswith(_PROVIDERS), key not in _SPELLINGS, key)
    )


def guessed_requirement(target: Target, site_keys: Sequence[str]) -> Document | None:
    """In the scheme that the vendor's other nodes use."""
    wanted = target.wanted
    schemes = Counter(
        key
        for facts in target.inventory.facts
        if any(device.vendor == target.vendor for device in facts.devices)
        for key in [key for key in model_keys(facts.labels, site_keys) if "device-id" not in key][:1]
    )
    usual = {"nvidia": _NVIDIA, "amd": _AMD, "intel": "gpu.intel.com/product"}.get(target.vendor)
    if not (key := schemes.most_common(1)[0][0] if schemes else usual):
        return None

    def is_wanted(spelling: str) -> bool:
        unit = target.catalogue.identify(spelling).model_dump(exclude={"kind", "profile"})
        asked = {
            "resource": wanted.shape.resource,
            "capability": wanted.shape.min_capability,
            "profile": wanted.profile,
        }
        return wanted.matches(Device(id=spelling, kind=wanted.kind or "whole", **unit, **asked))

    values = list(filter(is_wanted, _SPELLINGS.get(key, "").split())) if not wanted.shape.min_capability else []
    if not values and wanted.model:
        value = re.sub(r"[^A-Za-z0-9]+", "-", _PREFIXES.get(key, "") + wanted.model)[:63].strip("-")
        lower_case = key == _GKE or key.endswith(("-gpu-name", "accelerator", "accelerator-name"))
        values = [value.lower() if lower_case else value.replace("-", "_") if key == _AMD else value]
    if values:
        return {"key": key, "operator": "In", "values": values}
    if not wanted.shape.min_gpu_memory or target.vendor != "nvidia":
        return None
    memory_key = (
        key.replace("-gpu-name", "-gpu-memory") if key.endswith("/instance-gpu-name") else "nvidia.com/gpu.memory"
    )
    return {"key": memory_key, "operator": "Gt", "values": [str(int(wanted.shape.min_gpu_memory * 1024 * 0.92))]}
