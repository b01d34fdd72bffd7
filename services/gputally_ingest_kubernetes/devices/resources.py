"""Which extended resources are GPUs, and what their names say about one unit."""

import re
from functools import lru_cache
from typing import NamedTuple

from gputally.base import Kind
from gputally_core.catalogue.models import Catalogue
from gputally_ingest_kubernetes.devices.uncounted import looks_like_accelerator
from gputally_ingest_kubernetes.settings import KubernetesSettings

MOST_UNITS = 1_000_000
"""Far above any real node. A quantity can be so much larger that sums of them would overflow the database."""
NVIDIA = "nvidia.com/gpu"
NEURON = "aws.amazon.com/neuron"
NEURON_DEVICE = "aws.amazon.com/neurondevice"
NEURON_CORE = "aws.amazon.com/neuroncore"


class GpuResource(NamedTuple):
    vendor: str | None
    kind: Kind | None = None
    """None where only the node's labels can tell."""
    profile: str | None = None
    product: str | None = None


_FIXED = {
    NVIDIA: GpuResource("nvidia"),
    "nvidia.com/gpu.shared": GpuResource("nvidia", "fractional"),
    "nvidia.com/pgpu": GpuResource("nvidia", "whole"),
    "volcano.sh/vgpu-number": GpuResource("nvidia", "fractional"),
    "amd.com/gpu": GpuResource("amd"),
    "gpu.intel.com/i915": GpuResource("intel"),
    "gpu.intel.com/xe": GpuResource("intel"),
    "habana.ai/gaudi": GpuResource("intel", "whole"),
    "google.com/tpu": GpuResource("google", "whole"),
    NEURON: GpuResource("aws", "whole"),
    NEURON_DEVICE: GpuResource("aws", "whole"),
    NEURON_CORE: GpuResource("aws", "partition", "core"),
}
_MIG = re.compile(r"nvidia\.com/mig-((?:\d+c\.)?\d+g\.\d{1,4}gb.*?)(\.shared)?")
_AMD_PARTITION = re.compile(r"amd\.com/(([sdtqc])px_nps\d)")
# KubeVirt's plugin names each PCI device as the PCI id list does: the chip, then the product.
_CHIP = re.compile(r"^(?:G[ABFHKMPV]|TU|AD)\d{2,3}[A-Z]{0,4}_+(?=.)", re.IGNORECASE)
_BRAND = re.compile(r"geforce|tesla|quadro|titan|grid|[rg]tx|^nvidia[-_]", re.IGNORECASE)
_NOT_A_GPU = re.compile(r"switch|bridge|audio|usb|ucsi|controller|connectx|bluefield", re.IGNORECASE)


class GpuResources:
    def __init__(self, settings: KubernetesSettings, catalogue: Catalogue) -> None:
        self._extra = settings.extra_resources
        self._catalogue = catalogue
        self.named = lru_cache(maxsize=1024)(self._named)

    def is_uncounted(self, name: str) -> bool:
        """Whether it looks like an accelerator, but is not counted."""
        return "/" in name and self.named(name) is None and looks_like_accelerator(name)

    def _named(self, name: str) -> GpuResource | None:
        built_in = _FIXED.get(name) or _partition(name) or self._named_for_a_model(name)
        if kind := self._extra.get(name):
            return (built_in or GpuResource(None))._replace(kind=kind)
        return built_in

    def _named_for_a_model(self, name: str) -> GpuResource | None:
        """As with `nvidia.com/a100`, or KubeVirt's `nvidia.com/GA102GL_A10`. Network cards share the prefix."""
        domain, _, rest = name.partition("/")
        if domain != "nvidia.com" or _NOT_A_GPU.search(rest):
            return None
        product = rest.removesuffix(".shared")
        kind: Kind | None = "fractional" if product != rest else None
        if self._catalogue.knows(self._catalogue.identify(product).model):
            return GpuResource("nvidia", kind, product=product)
        if _CHIP.match(product) or _BRAND.search(product):
            return GpuResource("nvidia", kind, product=_CHIP.sub("", product))
        return None


def _partition(name: str) -> GpuResource | None:
    if mig := _MIG.fullmatch(name):
        return GpuResource("nvidia", "fractional" if mig[2] else "partition", mig[1])
    if amd := _AMD_PARTITION.fullmatch(name):
        return GpuResource("amd", "whole") if amd[2] == "s" else GpuResource("amd", "partition", amd[1])
    return None
