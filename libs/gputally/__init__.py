"""What other systems import: messages, subjects and the client.

Names are imported when first used, so that a program pays only for what it needs.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gputally.availability import Availability, Group, ModelSnapshot, NodeSnapshot, SourceSnapshot
    from gputally.demand import DemandSnapshot
    from gputally.errors import GputallyError, InputError, NotFoundError, UnreachableError
    from gputally.findings import Finding, FindingChanged
    from gputally.fit import FitAnswer, JobShape
    from gputally.following import current, follow
    from gputally.http_client import HttpClient

__version__ = "0.2.0"

__all__ = [
    "Availability",
    "DemandSnapshot",
    "Finding",
    "FindingChanged",
    "FitAnswer",
    "GputallyError",
    "Group",
    "HttpClient",
    "InputError",
    "JobShape",
    "ModelSnapshot",
    "NodeSnapshot",
    "NotFoundError",
    "SourceSnapshot",
    "UnreachableError",
    "current",
    "follow",
]

_HOMES = {
    "availability": ("Availability", "Group", "ModelSnapshot", "NodeSnapshot", "SourceSnapshot"),
    "demand": ("DemandSnapshot",),
    "errors": ("GputallyError", "InputError", "NotFoundError", "UnreachableError"),
    "findings": ("Finding", "FindingChanged"),
    "fit": ("FitAnswer", "JobShape"),
    "following": ("current", "follow"),
    "http_client": ("HttpClient",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
