"""Which devices a job's shape asks for, and which of them it is allowed."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

from gputally import quantities
from gputally.base import UNKNOWN_MODEL, Gigabytes, Kind
from gputally.fit import JobShape
from gputally_core import wording
from gputally_core.catalogue import product_names
from gputally_core.catalogue.models import Catalogue

_PLAIN_RESOURCES = {"nvidia.com/gpu": "NVIDIA GPUs", "amd.com/gpu": "AMD GPUs"}


class Matchable(Protocol):
    """A `Device`, or anything else that describes units as one does."""

    @property
    def vendor(self) -> str: ...
    @property
    def model(self) -> str: ...
    @property
    def memory_gb(self) -> Gigabytes | None: ...
    @property
    def kind(self) -> Kind: ...
    @property
    def profile(self) -> str | None: ...
    @property
    def capability(self) -> float | None: ...
    @property
    def resource(self) -> str | None: ...


@dataclass(frozen=True)
class Wanted:
    """A shape, with its model spelled as the catalogue does. Of several models this is the first: see `options`."""

    shape: JobShape
    model: str | None
    memory_gb: int | None
    kind: Kind | None
    profile: str | None
    catalogue: Catalogue
    others: tuple["Wanted", ...] = ()

    @classmethod
    def of(cls, shape: JobShape, catalogue: Catalogue, *, any_kind: bool = False) -> "Wanted":
        names = catalogue.split(shape.model) if shape.model else [""]
        first, *others = (cls._of_one(shape, name, catalogue, any_kind) for name in names)
        return replace(first, others=tuple(others))

    @classmethod
    def _of_one(cls, shape: JobShape, spelling: str, catalogue: Catalogue, any_kind: bool) -> "Wanted":
        name = product_names.parse(spelling)
        profile = shape.profile.lower() if shape.profile else name.profile
        kind: Kind | None = shape.kind
        if any_kind or shape.resource:
            kind = None
        elif kind == "whole":
            kind = name.kind if name.kind != "whole" or not profile else "partition"
        # The 80GB of "A100-80GB" is the card's, which a slice of it does not have.
        memory = None if kind == "partition" else catalogue.named_memory(spelling)
        model = catalogue.identify(spelling).model if spelling else None
        if model == UNKNOWN_MODEL and spelling.lower() != UNKNOWN_MODEL:
            model = spelling
        return cls(shape, model, memory, kind, profile, catalogue)

    @property
    def options(self) -> tuple["Wanted", ...]:
        """The same job for each model that it accepts."""
        return (replace(self, others=()), *self.others) if self.others else (self,)

    def matches(self, device: Matchable) -> bool:
        return self.doubt(device) == ""

    def doubt(self, device: Matchable) -> str | None:
        """What is not known about a device that may match; "" if it does match, and None if it does not."""
        doubts = (option._doubt(device) for option in (self, *self.others))
        return min((doubt for doubt in doubts if doubt is not None), default=None)

    def _doubt(self, device: Matchable) -> str | None:
        shape, doubt = self.shape, ""
        if not (
            self.kind in (None, device.kind)
            and self.model in (None, device.model)
            and self.profile in (None, device.profile and device.profile.lower())
            and shape.resource in (None, device.resource)
            and (not shape.vendor or shape.vendor.lower() == device.vendor)
        ):
            return None
        if device.memory_gb is None:
            doubt = "memory" if self.memory_gb or shape.min_gpu_memory else ""
        elif self.memory_gb not in (None, device.memory_gb) or device.memory_gb < (shape.min_gpu_memory or 0):
            return None
        if not shape.min_capability:
            return doubt
        if capability := device.capability or self.catalogue.capability(device.model):
            return doubt if capability >= shape.min_capability else None
        return "compute capability" if device.vendor in ("nvidia", "unknown") else None

    def matches_machine(self, instance_type: str | None) -> bool:
        return not self.shape.machine_type or self.shape.machine_type.lower() == (instance_type or "").lower()

    def tolerates(self, key: str, value: str, effect: str | None = None) -> bool:
        """`KEY` tolerates any value, and `*` any taint. kubectl's `:EFFECT` may follow, and narrows it to that."""
        return any(
            taint in ("*", key, f"{key}={value}") and (not effect or only.lower() in ("", effect.lower()))
            for taint, _, only in (given.partition(":") for given in self.shape.toleration)
        )

    def is_among(self, owners: Iterable[str]) -> bool:
        return (self.shape.project or "").lower() in (owner.lower() for owner in owners)

    @property
    def noun(self) -> str:
        """What is asked for, in words: "H100", "A100 or H100", "GPUs of at least 80 GB"."""
        shape = self.shape
        noun = " or ".join(dict.fromkeys(option._type_name for option in self.options))
        if shape.min_gpu_memory:
            noun += f" of at least {shape.min_gpu_memory:g} GB"
        if shape.min_capability:
            noun += f" with compute capability {shape.min_capability:g} or higher"
        return f"{noun} on {shape.machine_type}" if shape.machine_type else noun

    @property
    def _type_name(self) -> str:
        kind = self.kind if self.kind != "whole" and not self.profile else None
        size = self.profile or (f"{self.memory_gb} GB" if self.memory_gb else None)
        resource = _PLAIN_RESOURCES.get(self.shape.resource or "", self.shape.resource)
        name = self.model or resource or (None if self.profile else "GPUs")
        return " ".join(filter(None, (kind, self.shape.vendor, name, size)))

    def units(self, count: int) -> str:
        return f"{count:,} {self.noun.replace('GPUs', 'GPU') if count == 1 else self.noun}"

    @property
    def description(self) -> str:
        """What the job needs."""
        shape = self.shape
        parts = [self.units(shape.gpus)]
        if shape.cpu:
            parts.append(f"{quantities.milli(shape.cpu) / 1000:g} CPU")
        for name, amount in (("memory", shape.memory), ("disk", shape.disk)):
            if amount:
                parts.append(f"{wording.size(quantities.whole(amount))} {name}")
        return ", ".join([*parts, "as backfill"] if shape.backfill else parts)

    @property
    def full_description(self) -> str:
        """What the job needs, and what it is allowed."""
        shape = self.shape
        parts = (
            self.description,
            shape.project and f"project {shape.project}",
            f"priority {shape.priority}" if shape.priority else None,
            f"tolerating {wording.listed(shape.toleration)}" if shape.toleration else None,
        )
        return ", ".join(filter(None, parts))
