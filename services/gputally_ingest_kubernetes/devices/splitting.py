"""One extended resource as several devices, where its cards differ or are handed out one by one."""

from collections.abc import Sequence

from gputally.base import UnitType
from gputally.facts import Device, Taint
from gputally.findings import Finding
from gputally_core.catalogue.models import Catalogue
from gputally_core.wording import listed
from gputally_ingest_kubernetes.devices.hami import CORDON, SharedCard
from gputally_ingest_kubernetes.devices.schemes import Card

_CORDONED = Taint(key=CORDON, sort="blocking")


def part_id(resource: str | None, part: str) -> str:
    return f"{resource}#{part}"


def by_model(whole: Device, models: Sequence[tuple[Card, int]]) -> list[Device]:
    """Units beyond those that the labels name are of unknown model."""
    unnamed = Card(UnitType(vendor=whole.vendor))
    parts = []
    for index, (card, count) in enumerate([*models, (unnamed, whole.count)]):
        update = {"id": part_id(whole.resource, str(index + 1)), "count": count, "mixed": True}
        parts.append(_of_card(whole, card).model_copy(update=update))
    return _within(whole, parts)


def by_card(whole: Device, cards: Sequence[SharedCard], catalogue: Catalogue) -> list[Device]:
    """HAMi and Volcano give each of a container's shares a different card."""
    alike = len({(card.product, card.memory_mib) for card in cards}) == 1
    parts = []
    for card in cards:
        own = registered_card(card, catalogue)
        same = catalogue.knows(whole.model) and (own.type.model == whole.model or not catalogue.knows(own.type.model))
        update = {
            "id": part_id(whole.resource, card.id),
            "count": card.shares,
            "most_per_job": 1 if whole.kind == "fractional" else None,
            "faults": {} if card.healthy else {"unhealthy": card.shares},
            "taints": [_CORDONED] if card.cordoned else [],
        }
        parts.append((whole if alike and same else _of_card(whole, own)).model_copy(update=update))
    # Their schedulers place nothing on a card that is not registered.
    return _within(whole, [*parts, whole.model_copy(update={"usage_known": False, "faults": {}})])


def registered_card(card: SharedCard, catalogue: Catalogue) -> Card:
    """HAMi can be told to overstate memory, so the size counts only if the model comes in it."""
    usual = catalogue.identify(card.product, vendor="nvidia")
    sized = catalogue.identify(card.product, memory_mib=card.memory_mib, vendor="nvidia")
    inflated = usual.memory_gb and (sized.memory_gb or 0) >= 1.25 * usual.memory_gb
    return Card(usual if inflated else sized, card.product)


def mixed_models(node: str, parts: Sequence[Device]) -> Finding:
    resource, models = parts[0].resource or "", listed(f"{part.count} {part.label}" for part in parts)
    return Finding(
        code="mixed_models",
        severity="warning",
        about=resource,
        message=f"{node} offers {models} as {resource}. A pod cannot choose, and it is not known which are in use",
        remedy="Give each model its own resource name. If the cards are all alike, restart the node's labeller.",
        evidence={"resource": resource, "units": [part.count for part in parts]},
    )


def _of_card(whole: Device, card: Card) -> Device:
    if (card.type.model, card.type.memory_gb) == (whole.model, whole.memory_gb):
        return whole.model_copy(update={"faults": {}})
    own = {"model": card.type.model, "memory_gb": card.type.memory_gb, "product": card.product}
    return whole.model_copy(update={**own, "capability": None, "faults": {}})


def _within(whole: Device, parts: list[Device]) -> list[Device]:
    """Cuts the parts to the resource's capacity. Faults that no part explains go to the first parts."""
    room, kept = whole.count, []
    unexplained = {
        reason: max(0, count - sum(part.faults.get(reason, 0) for part in parts))
        for reason, count in whole.faults.items()
    }
    for part in parts:
        if not (count := min(room, part.count)):
            continue
        room -= count
        faults = {reason: min(count, each) for reason, each in part.faults.items()}
        for reason, left in unexplained.items():
            if more := min(left, count - sum(faults.values())):
                faults[reason] = faults.get(reason, 0) + more
                unexplained[reason] -= more
        kept.append(part.model_copy(update={"count": count, "faults": faults}))
    return kept
