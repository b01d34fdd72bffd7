"""What the service says that it can write agrees with what it takes."""

from types import SimpleNamespace
from typing import get_args

import pytest

from gputally.errors import InputError
from gputally.scheduling import Format, PlacementRequest
from gputally_runtime.settings import Settings
from gputally_scheduler_config.capabilities import capabilities
from gputally_scheduler_config.placement.planning import plan
from gputally_schedulers.table import SCHEDULERS


def reader_of(*types):
    site = SimpleNamespace(sources=[SimpleNamespace(name=f"a {each}", type=each) for each in types])
    return SimpleNamespace(availability=lambda source=None: site)


def capabilities_of(*types):
    return capabilities(reader_of(*types)).sources


def test_every_format_is_offered_with_fields_that_a_request_has():
    formats = [each for source in capabilities_of(*SCHEDULERS) for each in source.formats]
    assert sorted(each.name for each in formats) == sorted(get_args(Format))
    assert {field for each in formats for field in each.fields} <= PlacementRequest.model_fields.keys()


def test_a_source_of_an_unknown_type_is_listed_and_offers_nothing():
    assert [(each.source, each.formats, each.packing) for each in capabilities_of("lsf")] == [("a lsf", [], False)]


def test_no_pod_is_written_for_a_source_of_an_unknown_type():
    with pytest.raises(InputError, match="writes no job files for a lsf"):
        plan(reader_of("lsf"), PlacementRequest(), Settings())
