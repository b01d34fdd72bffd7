"""Which job files and packing configuration each scheduler has."""

from gputally.availability import Source
from gputally.capabilities import Capabilities, JobFormat, SourceCapabilities
from gputally.reader import Reader

_POD_FIELDS = ["image", "name", "namespace", "priority_class", "bin_pack"]
_FORMATS = {
    "kubernetes": [
        JobFormat(name="pod", title="Pod", fields=[*_POD_FIELDS, "command", "copies"]),
        JobFormat(name="job", title="Job", fields=[*_POD_FIELDS, "command", "copies"]),
        JobFormat(name="snakemake", title="Snakemake", fields=_POD_FIELDS),
    ],
    "htcondor": [JobFormat(name="htcondor", title="HTCondor", fields=["image", "name", "command", "copies"])],
}
_PACKED = {"kubernetes"}


def format_names(source: Source) -> list[str]:
    """Empty for a scheduler whose job files are not known here."""
    return [each.name for each in _FORMATS.get(source.type, [])]


def capabilities(reader: Reader) -> Capabilities:
    return Capabilities(
        sources=[
            SourceCapabilities(source=each.name, formats=_FORMATS.get(each.type, []), packing=each.type in _PACKED)
            for each in reader.availability().sources
        ]
    )
