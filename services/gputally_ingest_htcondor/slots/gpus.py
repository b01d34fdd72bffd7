"""Which GPUs a machine has, and what each one is."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gputally_core.catalogue.models import Catalogue, marketed
from gputally_ingest_htcondor.classads.attributes import lowered, number
from gputally_ingest_htcondor.slots.ads import (
    MOST_UNITS,
    Ad,
    Properties,
    common_properties,
    first_known,
    key_of,
    properties,
)
from gputally_ingest_htcondor.slots.startds import Startd

UNNAMED = "GPUs"
"""The one device of a machine that is configured with a number of GPUs and no ids."""
_NUMBERED = re.compile(r"(CUDA|OCL|HIP)\d+\b", re.IGNORECASE)


@dataclass(slots=True)
class Gpu:
    id: str
    count: int
    properties: Properties


@dataclass(slots=True)
class MachineGpus:
    gpus: dict[str, Gpu] = field(default_factory=dict)
    by_key: list[dict[str, str]] = field(default_factory=list)
    """For each startd, the device behind each of the ids that it uses."""

    @property
    def cards(self) -> int | None:
        cards = set()
        for gpu in self.gpus.values():
            if gpu.id == UNNAMED:
                return gpu.count
            if not _is_mig(gpu.id, gpu.properties.product):
                cards.add(gpu.id)
            elif card := gpu.properties.bus or ("/" in gpu.id and gpu.id.partition("/")[0]):
                cards.add(card)
            else:
                return None
        return len(cards)


def gpus_of(startds: list[Startd]) -> MachineGpus:
    """Startds on one host see the same hardware, so an id counts as often as the one that repeats it most says."""
    machine = MachineGpus()
    for startd in startds:
        devices = {}
        counts = _counts(startd)
        described = _describe(startd, list(counts))
        earlier = list(machine.gpus.values())
        for gpu_id, count in counts.items():
            found = described[gpu_id]
            known = next((gpu for gpu in earlier if _is_same(gpu, gpu_id, found)), None)
            if known:
                known.count = max(known.count, count)
                known.properties = known.properties if known.properties.product else found
            else:
                name = f"{gpu_id} ({found.uuid or found.bus})" if gpu_id in machine.gpus else gpu_id
                known = machine.gpus[name] = Gpu(name, count, found)
            devices[key_of(gpu_id)] = known.id
        machine.by_key.append(devices)
    return machine


def _is_same(gpu: Gpu, gpu_id: str, found: Properties) -> bool:
    """Each pilot numbers the GPUs that it was given from CUDA0, so a UUID or a bus id says more than such an id."""
    if not _is_mig(gpu_id, found.product):
        for mine, theirs in ((gpu.properties.uuid, found.uuid), (gpu.properties.bus, found.bus)):
            if mine and theirs and (gpu.id == gpu_id or _NUMBERED.match(gpu.id) or _NUMBERED.match(gpu_id)):
                return mine == theirs
    return gpu.id == gpu_id


def _counts(startd: Startd) -> Counter[str]:
    listings = [ad for ad in startd.parents if ad.detected] or [ad for ad in startd.ads if ad.detected]
    if listings:
        return Counter(max(listings, key=lambda ad: (ad.heard, len(ad.detected))).detected)
    counts: Counter[str] = Counter()
    for slots in (startd.parents, startd.children):
        for backfill in (False, True):
            counts |= Counter(gpu for ad in slots if startd.is_backfill(ad) == backfill for gpu in ad.assigned)
    if counts:
        return counts
    total = max(number(ad.raw.get(name)) or 0 for ad in startd.ads for name in ("totalgpus", "detectedgpus"))
    return Counter({UNNAMED: int(total)} if 1 <= total <= MOST_UNITS else {})


def _describe(startd: Startd, ids: list[str]) -> dict[str, Properties]:
    described = {}
    for gpu_id in ids:
        name = f"gpus_{key_of(gpu_id)}"
        for ad in startd.ads:
            if isinstance(nested := ad.raw.get(name), dict):
                described[gpu_id] = properties(lowered(nested))
                break
    for gpu_id in ids:
        if gpu_id not in described or not described[gpu_id].product:
            others = [found for found in described.values() if found.product]
            known = [described.get(gpu_id, Properties()), *(properties(ad.raw, key_of(gpu_id)) for ad in startd.ads)]
            if len(ids) == 1:
                known += [common_properties(ad.raw) for ad in startd.ads]
            if not any(found.product for found in known):
                known.append(_from_neighbours(startd.ads, gpu_id, others)._replace(uuid=None, bus=None))
            elif len(ids) > 1:
                shared = (common_properties(ad.raw) for ad in startd.parents if gpu_id in ad.assigned)
                known += [found._replace(uuid=None, bus=None) for found in shared]
            described[gpu_id] = first_known(known)
    return described


def _from_neighbours(ads: list[Ad], gpu_id: str, others: list[Properties]) -> Properties:
    """For a GPU that no ad describes: an old pool's, or one that is offline. The other GPUs count if they agree."""
    holding = [ad for ad in ads if gpu_id in ad.assigned]
    for candidates in (holding, ads):
        named = [found for ad in candidates if (found := common_properties(ad.raw)).product]
        named += others if candidates is ads else []
        if len({found.product for found in named}) == 1:
            return named[0]
    return common_properties(holding[0].raw)._replace(product=None) if holding else Properties()


def _is_mig(gpu_id: str, product: str | None) -> bool:
    return gpu_id[:4].upper() == "MIG-" or " MIG " in (product or "")


def unit_type(gpu: Gpu, catalogue: Catalogue) -> dict[str, Any]:
    """The fields of a `Device` that say what one unit is."""
    product, memory, card_memory, capability, _, _ = gpu.properties
    shared = gpu.count > 1 and gpu.id != UNNAMED
    nvidia = bool(capability) or gpu.id[:4] in ("CUDA", "MIG-")
    return _unit_type(catalogue, product, memory, card_memory, capability, shared, _is_mig(gpu.id, product), nvidia)


@lru_cache(maxsize=1024)
def _unit_type(
    catalogue: Catalogue,
    product: str | None,
    memory: float | None,
    card_memory: float | None,
    capability: float | None,
    shared: bool,
    mig: bool,
    nvidia: bool,
) -> dict[str, Any]:
    card = catalogue.identify(product, memory_mib=card_memory or memory)
    fields: dict[str, Any] = card.model_dump() | {"product": product, "capability": capability}
    if card.vendor == "unknown" and nvidia:
        fields["vendor"] = "nvidia"
    if mig and card.kind != "partition":
        fields |= {"kind": "partition", "memory_gb": marketed(card_memory or memory or 0)}
    if shared:
        fields["kind"] = "fractional"
    if fields["memory_gb"] and memory and card_memory and card_memory >= 1.5 * memory >= 1:
        share = round(fields["memory_gb"] / round(card_memory / memory), 2)
        fields |= {"kind": "fractional", "memory_gb": int(share) if share == int(share) else share}
    return fields
