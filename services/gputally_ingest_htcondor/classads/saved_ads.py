"""Recognises saved `condor_status` and `condor_q` output."""

from collections.abc import Iterator

from gputally_ingest.dumps.parts import DumpFormat, Object, Part
from gputally_ingest_htcondor.classads.long_form import long_parts

_AD_NAMES = frozenset({"mytype", "machine", "slottype", "detectedgpus", "assignedgpus", "jobstatus", "activity"})


def _is_an_ad(part: Part) -> bool:
    """A pool without ads is saved as an empty array."""
    value = part[1]
    if not isinstance(value, dict):
        return bool(value == [])
    return "MyType" in value or ("kind" not in value and any(name.lower() in _AD_NAMES for name in value))


def _ads(parts: Iterator[Part]) -> Iterator[Object]:
    """What is no object becomes an empty ad, which the reader reports."""
    return (value if isinstance(value, dict) else {} for role, value, _ in parts if role != "list" and value != [])


DUMP_FORMAT = DumpFormat(
    command="condor_status -json",
    recognises=_is_an_ad,
    objects=_ads,
    parsers={r"\s*[A-Za-z_]\w*[ \t]*=(?!=)": long_parts},
    unusable={
        r"\s*(?:Name|Machine)[ \t]+(?:OpSys|Platform|User|ST|[A-Z]\w+[ \t]+[A-Z]\w+)\b|\s+Total\s+Owner|slot\S+@": (
            "condor_status's table output"
        ),
        r"<\?xml|<classads": "XML",
        r"\s*(?:\{\s*)?\[\s*\w+ = ": "in the new ClassAd syntax",
    },
)
