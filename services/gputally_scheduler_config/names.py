"""Checks of the names that go into generated objects, by the API server's own rules."""

import re

from gputally.errors import InputError

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_SUBDOMAIN = rf"(?=[^/]{{1,253}}(/|\Z)){_LABEL}(\.{_LABEL})*"
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_WORD_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


def _checked(pattern: str, text: str, what: str, rule: str) -> str:
    if not re.fullmatch(pattern, text):
        raise InputError(f"{text[:80]!r} is not a valid {what}: {rule}")
    return text


def dns_label(text: str, what: str) -> str:
    return _checked(_LABEL, text, what, "use at most 63 lower-case letters, digits or '-', with no '-' at either end")


def dns_subdomain(text: str, what: str) -> str:
    return _checked(_SUBDOMAIN, text, what, "use lower-case letters, digits, '-' and '.'")


def label_key(text: str, what: str) -> str:
    return _checked(f"({_SUBDOMAIN}/)?{_WORD}", text, what, f"use an optional DOMAIN/, then {_WORD_RULE}")


def label_value(text: str, what: str) -> str:
    return _checked(f"({_WORD})?", text, what, f"use {_WORD_RULE}")


def extended_resource(text: str) -> str:
    return _checked(f"{_SUBDOMAIN}/{_WORD}", text, "resource name", "write it like nvidia.com/gpu")


def image(text: str, *, may_be_url: bool) -> str:
    if "://" in text and not may_be_url:
        raise InputError(f"{text[:80]!r} is not a valid image: leave out {text.partition('://')[0][:20]}://")
    return _checked(r"[A-Za-z0-9][-A-Za-z0-9_.:/@+]*", text, "image", "write it like HOST/PATH or HOST/PATH:TAG")


def registry(text: str) -> str:
    rule = "write it like HOST or HOST:PORT/PATH, without https:// or a tag"
    host = r"([A-Za-z0-9]([-A-Za-z0-9.]*[A-Za-z0-9])?|\[[0-9a-fA-F:]+\])(:[0-9]{1,5})?"
    return _checked(rf"{host}(/[a-z0-9]([-a-z0-9_.]*[a-z0-9])?)*/*", text, "registry", rule).rstrip("/")


def label(text: str) -> tuple[str, str | None]:
    """`KEY=VALUE`, or `KEY` for any value."""
    key, equals, value = text.partition("=")
    return label_key(key, "label key"), label_value(value, "label value") if equals else None
