"""Which cards are broken, which node each is in, and which of its units that takes out of service."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from gputally.facts import Device, Holder, NodeFacts
from gputally.findings import Finding
from gputally_core.wording import listed
from gputally_ingest.telemetry.readings import CardErrors, Exporter, Readings
from gputally_runtime.settings.telemetry import TelemetrySettings

_MOST_UNPLACED = 20
_SHORTEST_UUID = len("GPU-01234567")
_NUMBER_IN_ID = re.compile(r"(?:gpu|cuda|ocl|hip|idx)[-:]?(\d+)(?:-mig-.*)?$", re.IGNORECASE)
_XIDS = {
    48: "a memory error that could not be corrected",
    64: "bad memory could not be retired",
    74: "an NVLink error",
    79: "it has fallen off the bus",
    95: "a memory error that could not be contained",
    119: "its system processor does not answer",
    120: "its system processor failed",
    140: "a memory error that could not be recovered",
}


class _NodeNames:
    """An exporter may give a node's name in another case, with or without its domain, or with a port."""

    def __init__(self, nodes: Iterable[str]) -> None:
        self._full = {node.lower(): node for node in nodes}
        self._short: dict[str, str | None] = {}
        for name, node in self._full.items():
            short = name.partition(".")[0]
            self._short[short] = None if short in self._short else node

    def of(self, exporter: Exporter) -> str | None:
        for name in exporter.names:
            host = name.lower().partition(":")[0]
            if node := self._full.get(host) or self._full.get(host.partition(".")[0]) or self._short.get(host):
                return node
        return None


class BrokenCards:
    """A card stays broken until its node's exporter reports again without the error."""

    def __init__(self, nodes: Mapping[str, NodeFacts], settings: TelemetrySettings) -> None:
        self._nodes, self._broken_xids = nodes, frozenset(settings.broken_xids)
        self._by_node: dict[str, dict[str, CardErrors]] = {}
        self._unplaced: list[CardErrors] = []

    def needs_exporters(self, errors: list[CardErrors]) -> bool:
        if not (self._by_node or any(map(self._is_broken, errors))):
            return False
        names = _NodeNames(self._nodes)
        placed = [(names.of(card.exporter), card) for card in errors]
        shown = {(node, card.number) for node, card in placed}
        return any(node is None and self._is_broken(card) for node, card in placed) or any(
            (node, number) not in shown for node, cards in self._by_node.items() for number in cards
        )

    def judge(self, readings: Readings) -> set[str]:
        """Gives the nodes whose broken cards have changed."""
        if not (self._by_node or self._unplaced or any(map(self._is_broken, readings.errors))):
            return set()
        names, before = _NodeNames(self._nodes), self._by_node
        reporting = self._nodes_of(readings.exporters, names)
        self._by_node, self._unplaced = {}, []
        shown = set()
        for card in readings.errors:
            node = names.of(card.exporter) or reporting.get(card.exporter)
            earlier = before.get(node or "", {}).get(card.number)
            same_run = earlier.xids if earlier and card.xids and earlier.uuid == card.uuid else set()
            card = replace(card, xids=(card.xids | same_run) & self._broken_xids)
            shown.add((node, card.number))
            if self._is_broken(card) and node:
                self._by_node.setdefault(node, {})[card.number] = card
            elif self._is_broken(card):
                self._unplaced.append(card)
        for node in (before.keys() & self._nodes.keys()) - set(reporting.values()):
            for number, card in before[node].items():
                if (node, number) not in shown:
                    self._by_node.setdefault(node, {})[number] = card
        return {node for node in {*before, *self._by_node} if before.get(node) != self._by_node.get(node)}

    def marked(self, facts: NodeFacts) -> NodeFacts:
        if not (cards := self._by_node.get(facts.name)):
            return facts
        node = _Units(facts)
        found = [_finding(card, facts.name, node.take_out(card)) for _, card in sorted(cards.items())]
        return facts.model_copy(update={"devices": node.devices(), "findings": [*facts.findings, *found]})

    def unplaced(self) -> list[Finding]:
        """Findings about the whole source, for cards whose node is not known."""
        return [_finding(card, None, []) for card in self._unplaced[:_MOST_UNPLACED]]

    def _is_broken(self, card: CardErrors) -> bool:
        return card.remap_failed or card.unhealthy or not self._broken_xids.isdisjoint(card.xids)

    def _nodes_of(self, exporters: Mapping[Exporter, list[str]], names: _NodeNames) -> dict[Exporter, str | None]:
        """Without NODE_NAME, dcgm-exporter gives its own pod's name as the host. It is where the jobs it sees are."""
        nodes = {exporter: names.of(exporter) for exporter in exporters}
        if nameless := [exporter for exporter, node in nodes.items() if node is None]:
            homes: dict[str, str | None] = {}
            for facts in self._nodes.values():
                for name in {name for holder in facts.holders for name in (holder.workload, holder.id)}:
                    homes[name] = None if name in homes else facts.name
            nodes |= {each: next(filter(None, map(homes.get, exporters[each])), None) for each in nameless}
        return nodes


class _Units:
    """A node's units, as broken cards are taken out of them. What a job holds stays allocated."""

    def __init__(self, facts: NodeFacts) -> None:
        self._facts = facts
        self._left = Counter({device.id: device.count - sum(device.faults.values()) for device in facts.devices})
        for holder in facts.holders:
            self._left.subtract(holder.units)
        self._withdrawn = Counter({device.id: device.faults.get("unhealthy", 0) for device in facts.devices})
        self._taken = Counter[str]()

    def take_out(self, card: CardErrors) -> list[Holder]:
        """Gives the jobs that are on the card."""
        jobs = {job for _, job in card.parts.values()}
        holders = [holder for holder in self._facts.holders if holder.workload in jobs or holder.id in jobs]
        if own := [device for device in self._facts.devices if _is_on(device, card)]:
            for device in own:
                self._take([device], device.count, card)
            ids = {device.id for device in own}
            return [holder for holder in self._facts.holders if not ids.isdisjoint(holder.units)]
        for profile, job in card.parts.values():
            devices = list(self._could_be(card, profile))
            held = any(job in (holder.workload, holder.id) for holder in holders)
            if devices:
                self._take(devices, self._per_card(devices[0], profile) - held, card)
        return holders

    def devices(self) -> list[Device]:
        return [
            device.model_copy(update={"faults": device.faults | {"gpu_fault": count}})
            if (count := self._taken[device.id])
            else device
            for device in self._facts.devices
        ]

    def _could_be(self, card: CardErrors, profile: str) -> Iterator[Device]:
        """The likeliest first."""
        devices = [device for device in self._facts.devices if device.counted]
        devices = [device for device in devices if device.vendor in (card.vendor, "unknown")] or devices
        yield from [device for device in devices if (device.profile or "") == profile] or devices

    def _per_card(self, device: Device, profile: str) -> int:
        if device.kind != "fractional" or profile:
            return 1
        return -(-device.count // (self._facts.physical_gpus or 1))

    def _take(self, devices: list[Device], units: int, card: CardErrors) -> None:
        # The device plugin withdraws a card for the same errors, but does not look at remapping.
        for device in devices if card.xids or card.unhealthy else ():
            already = min(units, self._withdrawn[device.id])
            self._withdrawn[device.id] -= already
            units -= already
        for device in devices:
            taken = max(0, min(units, self._left[device.id]))
            self._left[device.id] -= taken
            self._taken[device.id] += taken
            units -= taken


def _is_on(device: Device, card: CardErrors) -> bool:
    """For a scheduler that names each card, by its UUID, the start of that, or its number."""
    name, uuid = device.id.lower(), card.uuid.lower()
    if len(uuid) >= _SHORTEST_UUID and uuid[:_SHORTEST_UUID] in name:
        return True
    number = _NUMBER_IN_ID.search(name) if device.vendor in (card.vendor, "unknown") else None
    return number is not None and number[1] == card.number


def _finding(card: CardErrors, node: str | None, holders: list[Holder]) -> Finding:
    causes = [f"XID {xid} ({_XIDS.get(xid, 'it needs a reset')})" for xid in sorted(card.xids)]
    causes += ["bad memory could not be remapped"] * card.remap_failed + ["its health check fails"] * card.unhealthy
    host = node or f"{next(iter(card.exporter.names), 'a host')}, which is not a node of this source,"
    return Finding(
        code="gpu_fault",
        severity="error" if node else "warning",
        about=card.number if node else card.uuid or f"{host} {card.number}",
        message=f"GPU {card.number} of {host} is broken: {listed(causes)}",
        remedy=(
            "Drain the node, since its scheduler may still give this GPU to a job. Reset or replace the GPU, and "
            "then restart the exporter, which keeps showing an old error."
            if node
            else "The GPU may still count as free. Give the exporter's series a label with the node's name (see "
            "telemetry.node_labels). If the host is another cluster's, give this source's `prometheus` a selector."
        ),
        evidence={
            "gpu": card.number,
            "uuid": card.uuid or None,
            "xids": [*sorted(card.xids)],
            "workloads": [holder.workload or holder.id for holder in holders],
            "projects": [*sorted({holder.project for holder in holders if holder.project})],
        },
    )
