"""Which job files and packing configuration each scheduler has."""

from gputally.capabilities import Capabilities, SourceCapabilities
from gputally.reader import Reader
from gputally_scheduler_config.formats import job_formats
from gputally_schedulers.table import traits_of


def capabilities(reader: Reader) -> Capabilities:
    return Capabilities(
        sources=[
            SourceCapabilities(source=each.name, formats=job_formats(each), packing=traits_of(each.type).bin_packing)
            for each in reader.availability().sources
        ]
    )
