"""Selectors of nodes, pods and namespaces, and how labels meet them."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from gputally_ingest_kubernetes.objects.schema import Part

NODE_NAME = "the node's name"
"""A label that every node is given here, so that `matchFields` is one more requirement. No real key has spaces."""
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")
_SIGNS = {"In": "=", "NotIn": "!=", "Gt": ">", "Lt": "<"}


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def accepts(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists" | "DoesNotExist":
                return (value is None) == (self.operator == "DoesNotExist")
        if value is None or not (_INTEGER.fullmatch(value) and _INTEGER.fullmatch(self.values[0])):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])

    def __str__(self) -> str:
        if sign := _SIGNS.get(self.operator):
            return f"{self.key}{sign}{','.join(self.values[:8])}"
        return f"the label {self.key}" if self.operator == "Exists" else f"no label {self.key}"


Selector = tuple[Requirement, ...]
"""All must hold."""
Alternatives = tuple[Selector, ...]
"""One must hold."""


def matches(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    """An empty selector matches everything, and a missing one nothing."""
    return selector is not None and all(each.accepts(labels.get(each.key)) for each in selector)


def equal_to(labels: Mapping[str, str] | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in (labels or {}).items())


class Expression(Part):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None

    def __post_init__(self) -> None:
        count = len(self.values or ())
        if bool(count) != (self.operator in _SIGNS):
            raise ValueError(f"the operator {self.operator} {'takes no' if count else 'needs'} `values`")
        if count > 1 and self.operator in ("Gt", "Lt"):
            raise ValueError(f"the operator {self.operator} takes one value")


def _all_of(expressions: Iterable[Expression] | None, key: str | None = None) -> Selector:
    return tuple(Requirement(key or each.key, each.operator, tuple(each.values or ())) for each in expressions or ())


class LabelSelector(Part):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


def selector_of(given: LabelSelector | None) -> Selector | None:
    return None if given is None else equal_to(given.match_labels) + _all_of(given.match_expressions)


class NodeTerm(Part):
    match_expressions: list[Expression] | None = None
    match_fields: list[Expression] | None = None


class NodeSelector(Part):
    node_selector_terms: list[NodeTerm] | None = None


def alternatives_of(given: NodeSelector | None) -> Alternatives:
    """An empty term matches no node."""
    if given is None:
        return ((),)
    terms = given.node_selector_terms or ()
    return tuple(filter(None, (_all_of(t.match_expressions) + _all_of(t.match_fields, NODE_NAME) for t in terms)))
