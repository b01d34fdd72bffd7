"""The tolerations that a GPU pod needs: the ordinary taints really on its nodes, and no other unasked."""

from collections.abc import Iterable

from gputally.facts import Taint
from gputally_scheduler_config.documents import Document
from gputally_scheduler_config.placement.target import VENDOR_RESOURCES, Target


def for_taints(taints: Iterable[Taint]) -> list[Document]:
    """Exact ones: `sku=gpu` is ordinary, but another value of `sku` dedicates its node."""
    ordinary = {(t.key, t.value, t.effect) for t in taints if t.sort == "ordinary" and t.effect != "PreferNoSchedule"}
    return [
        {"key": key, "operator": "Equal", **({"value": value} if value else {}), "effect": effect}
        for key, value, effect in sorted(ordinary)
    ]


def needed(target: Target) -> list[Document]:
    if target.right:
        return for_taints(taint for offer in target.hosts for taint in offer.taints)
    # The node to come is likely to be tainted as its vendor's others are, or as GKE and EKS do it.
    usual = VENDOR_RESOURCES.get(target.vendor)
    alike = [facts for facts in target.inventory.facts if any(d.vendor == target.vendor for d in facts.devices)]
    seen = for_taints(taint for facts in alike for taint in facts.taints if taint.key != usual)
    return [{"key": usual, "operator": "Exists", "effect": "NoSchedule"}, *seen] if usual else seen


def tolerated(taint: Taint, tolerations: Iterable[Document]) -> bool:
    return any(
        each.get("effect") in (None, "", taint.effect)
        and each.get("key") in (None, "", taint.key)
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.value)
        for each in tolerations
    )
