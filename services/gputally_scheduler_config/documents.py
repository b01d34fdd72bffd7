"""Data as YAML that Kubernetes reads back unchanged, with notes as comments above it."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

Document = dict[str, Any]

# Go's YAML takes more bare words for booleans and numbers than PyYAML does: y, n, 74e5, 0o17.
_NO_STRING_IN_GO = re.compile(r"[yYnN]|[-+.]?[0-9][-+0-9a-fA-FoOxX_.]*")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    style = "|" if "\n" in text else '"' if _NO_STRING_IN_GO.fullmatch(text) else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: Document) -> str:
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100_000)


def one_line(text: str) -> str:
    """It can neither end a comment nor steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def comments(notes: Iterable[str]) -> str:
    lines = (textwrap.wrap(one_line(note), 116, break_long_words=False, break_on_hyphens=False) for note in notes)
    return "".join(f"# {line}\n" for wrapped in lines for line in wrapped)
