"""The node labels that name a GPU's model, memory and count. Ingest reads them, and job descriptions select by them."""

import re
from typing import NamedTuple


class Scheme(NamedTuple):
    model: str
    memory: str | None = None
    cards: str | None = None
    vendor: str | None = None
    """None if the label can name any vendor's card."""
    memory_mib: int = 1
    """The MiB in one unit of the memory label."""
    autoscaled: bool = False
    """The provider's autoscaler knows the label before a node exists."""
    prefix: str = ""
    """What its values put before the model."""
    spellings: str = ""
    """Common values, separated by spaces."""


GFD = Scheme(
    "nvidia.com/gpu.product",
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.count",
    "nvidia",
    prefix="NVIDIA-",
    spellings="Tesla-T4 Tesla-V100-SXM2-16GB Tesla-V100-SXM2-32GB Tesla-V100-PCIE-16GB NVIDIA-A10 NVIDIA-A10G "
    "NVIDIA-A30 NVIDIA-A40 NVIDIA-L4 NVIDIA-L40 NVIDIA-L40S NVIDIA-A100-SXM4-40GB NVIDIA-A100-PCIE-40GB "
    "NVIDIA-A100-SXM4-80GB NVIDIA-A100-80GB-PCIe NVIDIA-H100-80GB-HBM3 NVIDIA-H100-PCIe NVIDIA-H100-NVL "
    "NVIDIA-H200 NVIDIA-B200",
)
AMD = Scheme(
    "amd.com/gpu.product-name",
    vendor="amd",
    prefix="AMD_Instinct_",
    spellings="AMD_Instinct_MI210 AMD_Instinct_MI300X_OAM AMD_Instinct_MI325_OAM",
)
ANY_VENDOR = Scheme("skypilot.co/accelerator")
_KARPENTER = ("karpenter.k8s.aws", "eks.amazonaws.com")
SCHEMES = (
    GFD,
    AMD,
    Scheme("beta.amd.com/gpu.product-name", vendor="amd"),
    Scheme("gpu.intel.com/product", cards="gpu.intel.com/device.count", vendor="intel"),
    Scheme("habana.ai/product.name", vendor="intel"),
    Scheme("gpu.nvidia.com/class", "gpu.nvidia.com/vram", "gpu.nvidia.com/count", "nvidia", 1000),
    Scheme("gpu.nvidia.com/model", "gpu.nvidia.com/vram", "gpu.nvidia.com/count", "nvidia", 1000),
    Scheme(
        "cloud.google.com/gke-accelerator",
        cards="cloud.google.com/gke-accelerator-count",
        autoscaled=True,
        prefix="nvidia-",
        spellings="nvidia-tesla-p4 nvidia-tesla-t4 nvidia-tesla-p100 nvidia-tesla-v100 nvidia-l4 nvidia-tesla-a100 "
        "nvidia-a100-80gb nvidia-h100-80gb nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200",
    ),
    Scheme("cloud.google.com/gke-tpu-accelerator", vendor="google", autoscaled=True),
    *(
        Scheme(f"{at}/instance-gpu-name", f"{at}/instance-gpu-memory", f"{at}/instance-gpu-count", autoscaled=True)
        for at in _KARPENTER
    ),
    *(Scheme(f"{at}/instance-accelerator-name", autoscaled=True) for at in _KARPENTER),
    Scheme("karpenter.azure.com/sku-gpu-name", cards="karpenter.azure.com/sku-gpu-count", autoscaled=True),
    Scheme("nebius.com/gpu-name"),
    Scheme("doks.digitalocean.com/gpu-model"),
    ANY_VENDOR,
    Scheme("k8s.amazonaws.com/accelerator"),
)
"""In the order in which they are trusted."""
INFORMAL_LABELS = ("accelerator", "gpu-type", "gpu-model")
"""Sites put anything in these, so they count only where they name a model of the catalogue."""
MODEL_LABELS = (*(scheme.model for scheme in SCHEMES), *INFORMAL_LABELS)
INSTANCE_TYPE_LABELS = ("node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type")
MEMORY_LABELS = (
    *dict.fromkeys(each.memory for each in sorted(SCHEMES, key=lambda each: not each.autoscaled) if each.memory),
    "amd.com/gpu.vram",
)
SHARING_LABELS = (
    "cloud.google.com/gke-gpu-sharing-strategy",
    "cloud.google.com/gke-gpu-partition-size",
    "nvidia.com/gpu.sharing-strategy",
    "nvidia.com/vgpu.present",
    "amd.com/compute-memory-partition",
    "amd.com/gpu.compute-memory-partition",
)
# Each MIG resource has a product label of its own, and AMD's labeller may put the value in the key.
_MORE_MODEL_LABELS = re.compile(r"nvidia\.com/.*\.product|(beta\.)?amd\.com/gpu\.(product-name|device-id).*")


def names_a_model(label: str) -> bool:
    return label in MODEL_LABELS or bool(_MORE_MODEL_LABELS.fullmatch(label))


def scheme_of(label: str) -> Scheme:
    return next((scheme for scheme in SCHEMES if scheme.model == label), Scheme(label))


def usual_scheme(vendor: str) -> Scheme | None:
    """The one that the vendor's own labeller writes."""
    return next((scheme for scheme in SCHEMES if scheme.vendor == vendor), None)
