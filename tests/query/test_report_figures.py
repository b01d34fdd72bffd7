import pytest

from gputally_query.reporting.tables import hours


@pytest.mark.parametrize(
    ("amount", "written"), [(0, "0"), (3e-7, "<0.0001"), (0.0001, "0.0001"), (2.0, "2"), (1234.5678, "1,235")]
)
def test_only_no_time_at_all_is_written_as_zero_hours(amount, written):
    assert hours(amount) == written
