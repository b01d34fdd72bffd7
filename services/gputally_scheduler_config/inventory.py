"""What the query service knows about one source: all that anything here is generated from."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from gputally.availability import NodeSnapshot, Source
from gputally.errors import InputError
from gputally.facts import Device, NodeFacts
from gputally.reader import Reader, all_nodes
from gputally_core.wording import listed
from gputally_schedulers.table import traits_of


class Version(NamedTuple):
    major: int
    minor: int
    patch: int = 0

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


def parse_version(text: str | None) -> Version | None:
    """Without the provider's suffix: v1.34.3-eks-1a2b3c, v1.33.5-gke.1200 and v1.31.4+k3s1 have no image."""
    match = re.fullmatch(r"v?([0-9]{1,3})\.([0-9]{1,3})(?:\.([0-9]{1,4}))?([-+][-+.\w]*)?", (text or "").strip())
    return Version(int(match[1]), int(match[2]), int(match[3] or 0)) if match else None


def given_version(text: str, of: str, example: str) -> Version:
    if version := parse_version(text):
        return version
    raise InputError(f"{text[:80]!r} is not a {of} version; write it like {example}")


@dataclass(frozen=True)
class Inventory:
    source: Source
    as_of: datetime
    nodes: list[NodeSnapshot]

    @property
    def facts(self) -> list[NodeFacts]:
        return [node.facts for node in self.nodes if node.facts]

    @property
    def devices(self) -> list[Device]:
        return [device for facts in self.facts for device in facts.devices if device.count]

    @property
    def resources(self) -> list[str]:
        """The extended resources through which pods ask for its GPUs."""
        return sorted({device.resource for device in self.devices if device.resource})

    @property
    def drivers(self) -> list[str]:
        return sorted({device.driver for device in self.devices if device.driver})

    def version(self, given: str | None = None) -> Version | None:
        return given_version(given, "Kubernetes", "v1.34.3") if given else parse_version(self.source.version)

    def doubts(self) -> list[str]:
        if self.source.status == "stale":
            return [f"{self.source.name} is stale: this uses its last known nodes, if any."]
        return [f"{self.source.name} is simulated."] if self.source.simulated else []


def read_source(reader: Reader, source: Source, as_of: datetime) -> Inventory:
    return Inventory(source, as_of, list(all_nodes(reader, source.name)))


def read_cluster(reader: Reader, name: str | None) -> Inventory:
    """The Kubernetes source of that name, or the only one."""
    availability = reader.availability(source=name)
    clusters = [source for source in availability.sources if traits_of(source.type).bin_packing]
    if len(clusters) > 1:
        raise InputError(f"choose one cluster with `source`: {listed((each.name for each in clusters), 10)}")
    if not clusters:
        others = listed(f"{traits_of(source.type).title} ({source.name})" for source in availability.sources)
        raise InputError("bin packing is for Kubernetes clusters" + (f", not {others}" if others else ""))
    return read_source(reader, clusters[0], availability.as_of)
