"""Looks into an object that failed validation, where any part may be of any type."""

from typing import Any


def value_at(tree: object, *path: str) -> object:
    for name in path:
        tree = tree.get(name) if isinstance(tree, dict) else None
    return tree


def mapping_at(tree: object, *path: str) -> dict[str, Any]:
    return found if isinstance(found := value_at(tree, *path), dict) else {}


def list_at(tree: object, *path: str) -> list[Any]:
    return found if isinstance(found := value_at(tree, *path), list) else []


def text_at(tree: object, *path: str) -> str:
    return found if isinstance(found := value_at(tree, *path), str) else ""
