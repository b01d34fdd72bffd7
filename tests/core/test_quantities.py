import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputally import quantities
from gputally.errors import InputError


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("1k", 1000),
        ("3000m", 3),
        ("1500m", 2),
        ("1e3", 1000),
        ("1E", 10**18),
        ("1.5Gi", 3 * 2**29),
        (".5k", 500),
        (8, 8),
    ],
)
def test_every_spelling_is_read_and_rounded_up(text, whole):
    assert quantities.whole(text) == whole


@pytest.mark.parametrize("text", ["", "-1", "16GB", "1K", "nan", "1e999", "1 Gi", "1/2"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        quantities.whole(text)


@settings(derandomize=True, database=None, deadline=None)
@given(st.integers(0, 2**50))
def test_what_is_written_reads_back_the_same(amount):
    assert quantities.whole(quantities.memory_text(amount)) == quantities.milli(quantities.cpu_text(amount)) == amount
