"""Which devices a job's shape asks for, and which of them it is allowed."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from gputally import quantities
from gputally.base import UNKNOWN_MODEL, Gigabytes, Kind
from gputally.fit import JobShape
from gputally_core.catalogue import product_names
from gputally_core.catalogue.models import Catalogue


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
    """A shape, with its model spelled as the catalogue does."""

    shape: JobShape
    model: str | None
    memory_gb: int | None
    kind: Kind | None
    profile: str | None

    @classmethod
    def of(cls, shape: JobShape, catalogue: Catalogue, *, any_kind: bool = False) -> "Wanted":
        name = product_names.parse(shape.model or "")
        profile = shape.profile.lower() if shape.profile else name.profile
        kind: Kind | None = shape.kind
        if any_kind or shape.resource:
            kind = None
        elif kind == "whole":
            kind = name.kind if name.kind != "whole" or not profile else "partition"
        # The 80GB of "A100-80GB" is the card's, which a slice of it does not have.
        memory = None if kind == "partition" else catalogue.named_memory(shape.model or "")
        model = catalogue.identify(shape.model).model if shape.model else None
        if model == UNKNOWN_MODEL and (shape.model or "").lower() != UNKNOWN_MODEL:
            model = shape.model
        return cls(shape, model, memory, kind, profile)

    def matches(self, device: Matchable) -> bool:
        shape = self.shape
        return (
            self.kind in (None, device.kind)
            and self.model in (None, device.model)
            and self.memory_gb in (None, device.memory_gb)
            and self.profile in (None, device.profile and device.profile.lower())
            and shape.resource in (None, device.resource)
            and (not shape.vendor or shape.vendor.lower() == device.vendor)
            and (device.memory_gb or 0) >= (shape.min_gpu_memory or 0)
            and (device.capability or 0) >= (shape.min_capability or 0)
        )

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
        """What is asked for, in words: "H100", "GPUs of at least 80 GB"."""
        shape = self.shape
        kind = self.kind if self.kind != "whole" and not self.profile else None
        size = self.profile or (f"{self.memory_gb} GB" if self.memory_gb else None)
        words = (kind, shape.vendor, self.model or shape.resource or (None if self.profile else "GPUs"), size)
        noun = " ".join(filter(None, words))
        if shape.min_gpu_memory:
            noun += f" of at least {shape.min_gpu_memory:g} GB"
        if shape.min_capability:
            noun += f" with compute capability {shape.min_capability:g}"
        return f"{noun} on {shape.machine_type}" if shape.machine_type else noun

    def units(self, count: int) -> str:
        return f"{count:,} {self.noun.replace('GPUs', 'GPU') if count == 1 else self.noun}"

    @property
    def description(self) -> str:
        shape = self.shape
        parts = [self.units(shape.gpus)]
        if shape.cpu:
            parts.append(f"{quantities.cpu_text(quantities.milli(shape.cpu))} CPU")
        if shape.memory:
            parts.append(f"{quantities.memory_text(quantities.whole(shape.memory))} memory")
        return ", ".join([*parts, "as backfill"] if shape.backfill else parts)
