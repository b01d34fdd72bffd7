"""Which source, and which of its GPUs, a job description is aimed at."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from gputally.availability import NodeSnapshot, Source
from gputally.errors import InputError
from gputally.facts import Device, NodeFacts, Resources, Taint
from gputally.fit import FitAnswer
from gputally.reader import LARGEST_PAGE, Reader
from gputally_core.catalogue.models import Catalogue
from gputally_core.fit.matching import Wanted
from gputally_core.wording import listed
from gputally_scheduler_config.formats import FORMATS
from gputally_scheduler_config.inventory import Inventory
from gputally_scheduler_config.placement.job import Job

VENDOR_RESOURCES = {
    "nvidia": "nvidia.com/gpu",
    "amd": "amd.com/gpu",
    "intel": "gpu.intel.com/i915",
    "google": "google.com/tpu",
    "aws": "aws.amazon.com/neuron",
}
SNAKEMAKE_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")


class Channel(NamedTuple):
    """How a job asks for units: an extended resource, a DRA driver and class, or in a batch system neither."""

    resource: str | None = None
    driver: str | None = None
    device_class: str | None = None

    @classmethod
    def of(cls, device: Device) -> "Channel":
        return cls(device.resource) if device.resource else cls(None, device.driver, device.device_class)

    @property
    def label(self) -> str:
        return self.resource or f"DRA claims on {self.device_class or self.driver}"

    def reaches(self, device: Device) -> bool:
        """A DRA class may select more of its driver's devices than those that name it."""
        return device.count > 0 and (self.resource, self.driver) == Channel.of(device)[:2]


class Offer(NamedTuple):
    """Some devices of one node."""

    node: NodeSnapshot
    facts: NodeFacts
    devices: list[Device]

    @property
    def units(self) -> int:
        """The most that one job could get."""
        return _most_for_one_job(self.devices)

    @property
    def idle(self) -> int:
        ids = {device.id for device in self.devices}
        uncounted = sum(device.count for device in self.devices if not device.counted)
        idle = ("free", "reserved", "stranded")
        return uncounted + sum(units.count for units in self.node.units if units.device in ids and units.state in idle)

    @property
    def taints(self) -> list[Taint]:
        """The node's taints that stay, and that keep a pod away."""
        return [t for t in self.facts.taints if t.sort != "blocking" and t.effect != "PreferNoSchedule"]


@dataclass(frozen=True)
class Target:
    inventory: Inventory
    wanted: Wanted
    catalogue: Catalogue
    vendor: str
    channel: Channel
    right: list[Offer]
    """What the job wants, of all that the channel reaches."""
    wrong: list[Offer]
    """The rest, which the description must rule out."""
    alternatives: list[Channel]
    fit: FitAnswer
    smallest_job: Resources

    @property
    def names_hardware(self) -> bool:
        shape = self.wanted.shape
        return bool(self.wanted.model or shape.min_gpu_memory or shape.min_capability)

    @property
    def large_enough(self) -> list[Offer]:
        return [offer for offer in self.right if offer.units >= self.wanted.shape.gpus]

    @property
    def hosts(self) -> list[Offer]:
        """The nodes that the job is likely to run on: large enough and open to it, as far as there are any."""
        return [offer for offer in self.large_enough if is_open(offer, self.wanted)] or self.large_enough or self.right


def is_open(offer: Offer, wanted: Wanted) -> bool:
    tolerated = all(t.sort == "ordinary" or wanted.tolerates(t.key, t.value, t.effect) for t in offer.taints)
    owned = all(device.owners and not wanted.is_among(device.owners) for device in offer.devices)
    return tolerated and (wanted.shape.backfill or not owned)


def least_reported_mib(marketed_gb: float) -> int:
    """A card reports less memory than it is sold with."""
    return int(marketed_gb * 1024 * 0.92)


def ask_fit(reader: Reader, wanted: Wanted, source: Source) -> FitAnswer:
    return reader.fit(wanted.shape, source=source.name, limit=LARGEST_PAGE)


def aim(
    inventory: Inventory, job: Job, wanted: Wanted, catalogue: Catalogue, fit: FitAnswer, smallest_job: Resources
) -> Target:
    by_channel = matching_offers(inventory, wanted) if job.gpus else {}
    if job.format == "snakemake" and by_channel:
        others = listed(channel.label for channel in by_channel)
        by_channel = {c: offers for c, offers in by_channel.items() if c.resource in SNAKEMAKE_RESOURCES}
        if not by_channel:
            raise _beyond_snakemake(others)
    fitting = {node.node for node in fit.nodes if node.placements}

    def merit(channel: Channel) -> tuple[object, ...]:
        offers = [offer for offer in by_channel[channel] if offer.units >= job.gpus]
        return (
            any(offer.node.node in fitting and offer.idle >= job.gpus for offer in offers),
            any(is_open(offer, wanted) for offer in offers),
            bool(offers),
            # With no vendor named, the image is most likely built for CUDA.
            by_channel[channel][0].devices[0].vendor == "nvidia",
            bool(channel.resource),
            sum(offer.units for offer in offers),
        )

    if by_channel:
        channel = max(by_channel, key=merit)
        vendor = by_channel[channel][0].devices[0].vendor
    else:
        # Labels are guessed for one model only.
        wanted = wanted.options[0]
        vendor = _likely_vendor(inventory, wanted, catalogue)
        channel = _likely_channel(inventory, job, wanted, vendor)
    right = by_channel.pop(channel, [])
    wrong = [
        Offer(node, node.facts, devices)
        for node in inventory.nodes
        if node.facts and wanted.matches_machine(node.facts.instance_type)
        if (devices := [d for d in node.facts.devices if channel.reaches(d) and not wanted.matches(d)])
    ]
    # The scheduler would bind the pod to these too, and there it would fail or get the wrong model.
    several = {offer.facts.name for offer in wrong}
    unsafe = [
        offer
        for offer in right
        if offer.facts.name in several or (offer.units < job.gpus and any(d.most_per_job for d in offer.devices))
    ]
    if unsafe and any(offer.units >= job.gpus and offer not in unsafe for offer in right):
        right, wrong = [offer for offer in right if offer not in unsafe], wrong + unsafe
    return Target(inventory, wanted, catalogue, vendor, channel, right, wrong, list(by_channel), fit, smallest_job)


def matching_offers(inventory: Inventory, wanted: Wanted) -> dict[Channel, list[Offer]]:
    found: dict[Channel, list[Offer]] = defaultdict(list)
    for node in inventory.nodes:
        if node.facts and not node.excluded and wanted.matches_machine(node.facts.instance_type):
            for channel, devices in _by_channel(filter(wanted.matches, node.facts.devices)).items():
                found[channel].append(Offer(node, node.facts, devices))
    return dict(found)


def _by_channel(devices: Iterable[Device]) -> dict[Channel, list[Device]]:
    found: dict[Channel, list[Device]] = defaultdict(list)
    for device in devices:
        if device.count:
            found[Channel.of(device)].append(device)
    return found


def _most_for_one_job(devices: Iterable[Device]) -> int:
    return sum(min(device.count, device.most_per_job or device.count) for device in devices)


def check_vendor(inventories: list[Inventory], wanted: Wanted, catalogue: Catalogue) -> None:
    if not (vendor := (wanted.shape.vendor or "").lower()):
        return
    known = {*VENDOR_RESOURCES, *(device.vendor for inventory in inventories for device in inventory.devices)}
    if vendor not in known:
        raise InputError(f"{vendor[:80]!r} is not a known vendor; use one of {', '.join(sorted(known - {'unknown'}))}")
    makers = [catalogue.identify(option.model).vendor for option in wanted.options]
    if {vendor, "unknown"}.isdisjoint(makers):
        raise InputError(f"the {wanted.model} is made by {makers[0]}, not {vendor}")


def check_size(inventories: list[Inventory], wanted: Wanted, advice: str) -> None:
    """Refuses a job that no node known could hold, unless it names a machine type that an autoscaler may add."""
    shape = wanted.shape
    nodes = [f for inventory in inventories for f in inventory.facts if wanted.matches_machine(f.instance_type)]

    def largest(kind: str | None) -> int:
        channels = (_by_channel(d for d in facts.devices if kind in (None, d.kind)) for facts in nodes)
        return max((_most_for_one_job(devices) for each in channels for devices in each.values()), default=0)

    if 0 < (most := largest(wanted.kind) or largest(None)) < shape.gpus:
        if wanted.kind == "fractional" and any(device.most_per_job for facts in nodes for device in facts.devices):
            raise InputError(
                f"{shape.gpus:,} shares are asked for, but no node gives one job more than {most:,}. "
                "Ask for fewer shares, or for whole GPUs"
            )
        where = f"a {shape.machine_type} node has" if shape.machine_type else "the largest node known has"
        raise InputError(f"{shape.gpus:,} GPUs are asked for, but {where} {most:,}. {advice}")


def _likely_vendor(inventory: Inventory, wanted: Wanted, catalogue: Catalogue) -> str:
    machine = catalogue.by_instance_type(wanted.shape.machine_type)
    present = Counter(device.vendor for device in inventory.devices).most_common()
    clues = (
        (wanted.shape.vendor or "").lower(),
        catalogue.identify(wanted.model).vendor,
        machine[0].vendor if machine else "",
        *sorted((vendor for vendor, _ in present), key=lambda vendor: vendor != "nvidia"),
    )
    return next((vendor for vendor in clues if vendor in VENDOR_RESOURCES), "nvidia")


def _likely_channel(inventory: Inventory, job: Job, wanted: Wanted, vendor: str) -> Channel:
    """No node matches, so the next one is taken to be set up as the vendor's others are."""
    if FORMATS[job.format].is_batch:
        return Channel()
    devices = [device for device in inventory.devices if device.vendor == vendor]
    channel = Channel(wanted.shape.resource or VENDOR_RESOURCES[vendor])
    if wanted.shape.resource or not job.gpus:
        pass
    elif devices and not any(device.resource for device in devices) and job.format != "snakemake":
        channel = Channel.of(max(devices, key=lambda device: device.kind == wanted.kind))
    elif alike := [device.resource for device in devices if device.kind == wanted.kind and not device.profile]:
        channel = Channel(alike[0] or channel.resource)
    elif vendor == "nvidia" and wanted.profile and not any(d.profile and d.resource == channel[0] for d in devices):
        channel = Channel(f"nvidia.com/mig-{wanted.profile.replace('+', '.').rstrip('-_.')}")
    elif vendor == "intel" and (wanted.model or "").startswith("GAUDI"):
        channel = Channel("habana.ai/gaudi")
    if job.format == "snakemake" and job.gpus and channel.resource not in SNAKEMAKE_RESOURCES:
        raise _beyond_snakemake(channel.label)
    return channel


def _beyond_snakemake(channels: str) -> InputError:
    return InputError(
        f"Snakemake's Kubernetes plugin can ask only for {listed(SNAKEMAKE_RESOURCES)}, and these GPUs need "
        f"{channels}; use `format=pod` or `format=job`"
    )
