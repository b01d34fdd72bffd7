"""Which GPUs a machine has, and what each one is."""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from gputally_core.catalogue.models import Catalogue, marketed
from gputally_ingest_htcondor.classads.attributes import lowered, number
from gputally_ingest_htcondor.slots.ads import MOST_UNITS, Ad, Properties, common_properties, key_of, properties
from gputally_ingest_htcondor.slots.startds import Startd

UNNAMED = "GPUs"
"""The one device of a machine that is configured with a number of GPUs and no ids."""


@dataclass(slots=True)
class Gpu:
    id: str
    count: int
    properties: Properties


@dataclass(slots=True)
class Inventory:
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


def inventory_of(startds: list[Startd]) -> Inventory:
    """Startds on one host see the same hardware, so an id counts as often as the one that repeats it most says."""
    inventory = Inventory()
    for startd in startds:
        devices = {}
        counts = _counts(startd)
        described = _describe(startd, list(counts))
        for gpu_id, count in counts.items():
            found, name = described[gpu_id], gpu_id
            known = inventory.gpus.get(name)
            if known and found.uuid and known.properties.uuid and found.uuid != known.properties.uuid:
                # Each glidein calls the GPU that it was given CUDA0.
                twin = next((gpu for gpu in inventory.gpus.values() if gpu.properties.uuid == found.uuid), None)
                name, known = (twin.id if twin else f"{gpu_id} ({found.uuid})"), twin
            if known:
                known.count = max(known.count, count)
                known.properties = known.properties if known.properties.product else found
            else:
                inventory.gpus[name] = Gpu(name, count, found)
            devices[key_of(gpu_id)] = name
        inventory.by_key.append(devices)
    return inventory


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
            own = described.get(gpu_id, Properties())
            others = [found for found in described.values() if found.product]
            guessed = _from_slots(startd.ads, gpu_id, others)
            described[gpu_id] = Properties._make(mine or theirs for mine, theirs in zip(own, guessed, strict=True))
    return described


def _from_slots(ads: list[Ad], gpu_id: str, others: list[Properties]) -> Properties:
    """For a GPU without a nested ad: an old pool's, or one that is offline. Its neighbours speak if they agree."""
    if own := next((found for ad in ads if (found := properties(ad.raw, key_of(gpu_id))).product), None):
        return own
    holding = [ad for ad in ads if gpu_id in ad.assigned]
    for candidates in (holding, ads):
        named = [found for ad in candidates if (found := common_properties(ad.raw)).product]
        named += others if candidates is ads else []
        if len({found.product for found in named}) == 1:
            return named[0]._replace(uuid=None, bus=None)
    return common_properties(holding[0].raw)._replace(product=None, uuid=None) if holding else Properties()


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
