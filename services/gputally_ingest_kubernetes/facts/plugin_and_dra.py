"""A node whose cards are offered by a device plugin and by a DRA driver at once."""

from collections.abc import Collection

from gputally.base import UNKNOWN_MODEL
from gputally.facts import Device
from gputally.findings import Finding
from gputally_ingest_kubernetes.facts.dra_devices import DraView
from gputally_ingest_kubernetes.records.types import NodeRecord


def count_once(
    name: str, node: NodeRecord, plugin: list[Device], dra: DraView, requested: Collection[str]
) -> tuple[list[Device], int | None, list[Finding]]:
    """The node's devices, cards and findings. In `dra.held`, claims on the same cards become the plugin's units.

    Nothing says which cards the plugin has handed out, so a claim is taken to hold another one.
    """
    vendors = {device.vendor for device in dra.devices}
    # What a removed plugin leaves behind is no second offer.
    alive = {
        device.id: device
        for device in plugin
        if device.vendor not in vendors
        or device.resource in requested
        or device.faults.get("unhealthy", 0) < device.count
    }
    if not alive:
        return dra.devices, dra.physical_gpus, []
    rivals = [device for device in alive.values() if device.vendor in vendors]
    together = node.physical_gpus + dra.physical_gpus if node.physical_gpus and dra.physical_gpus else None
    if not rivals or (together and together <= (node.labelled_cards or 0)):
        return [*alive.values(), *dra.devices], together, []

    held = {device_id for units in dra.held.values() for device_id in units}
    matched = dict.fromkeys(alive, 0)
    apart = []
    # Held devices are matched first, so that any beyond the plugin's count are idle ones.
    for device in sorted(dra.devices, key=lambda device: device.id not in held):
        twin, weight = _twin(
            device, sorted(rivals, key=lambda each: matched[each.id] >= each.count), node.physical_gpus
        )
        if twin is None or (device.counted and matched[twin.id] >= twin.count):
            apart.append(device)
            continue
        if not device.counted:
            continue
        matched[twin.id] += weight
        for units in dra.held.values():
            if units.pop(device.id, None):
                units[twin.id] = units.get(twin.id, 0) + weight
        alive[twin.id] = _merged(alive[twin.id], device, 0 if device.id in held else weight)
    drivers = sorted({device.driver or "" for device in dra.devices if device.vendor == rivals[0].vendor})
    finding = Finding(
        code="offered_twice",
        severity="warning",
        message=f"{name} offers its GPUs as {rivals[0].resource} and through {drivers[0]}, so two pods can get one GPU",
        remedy="Run either the device plugin or the DRA driver's GPU plugin on a node, not both.",
        evidence={"resources": [device.id for device in rivals], "drivers": [*drivers]},
    )
    return [*alive.values(), *apart], max(node.physical_gpus or 0, dra.physical_gpus or 0) or None, [finding]


def _twin(device: Device, rivals: list[Device], cards: int | None) -> tuple[Device | None, int]:
    """The plugin's resource for the same hardware, and how many of its units one device is."""
    same = [rival for rival in rivals if rival.vendor == device.vendor]
    for rival in same:
        if (rival.kind, rival.profile) == (device.kind, device.profile):
            return rival, 1
    for rival in same:
        if rival.kind == "fractional" and rival.profile == device.profile:
            cards = cards if rival.id == rival.resource else 1
            return rival, max(1, rival.count // cards) if cards and not rival.profile else 1
    return None, 0


def _merged(twin: Device, device: Device, idle_units: int) -> Device:
    """The plugin's resource, with what only the driver knows."""
    update: dict[str, object] = {"usage_known": twin.usage_known and device.usage_known}
    if idle_units and any(taint.sort != "ordinary" for taint in device.taints):
        update["faults"] = twin.faults | {"tainted": twin.faults.get("tainted", 0) + idle_units}
    if twin.model == UNKNOWN_MODEL:
        update |= {"model": device.model, "product": device.product, "memory_gb": device.memory_gb}
    return twin.model_copy(update=update)
