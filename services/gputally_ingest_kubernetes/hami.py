"""The cards that HAMi, or Volcano's vGPU plugin, registers in a node annotation."""

import json
from typing import NamedTuple

from gputally_ingest_kubernetes.objects import NodeAnnotations


class SharedCard(NamedTuple):
    shares: int
    memory_mib: int
    product: str
    healthy: bool


def registered_cards(annotations: NodeAnnotations | None) -> list[SharedCard] | None:
    """None without such an annotation, and empty if it cannot be read."""
    if annotations is None or not (register := (annotations.hami or annotations.volcano or "").strip()):
        return None
    try:
        if register.startswith("["):
            return [
                SharedCard(int(card["count"]), int(card["devmem"]), str(card["type"]), bool(card.get("health")))
                for card in json.loads(register)
            ]
        product_at, health_at = (4, 6) if annotations.hami else (3, 4)
        rows = [row.split(",") for row in register.split(":") if row.strip()]
        return [SharedCard(int(row[1]), int(row[2]), row[product_at], row[health_at] == "true") for row in rows]
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return []
