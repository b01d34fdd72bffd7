"""What a new user is apt to type."""

import pytest

from tests.harness import ROOT, gputally

BUSY = ROOT / "tests/cases/kubernetes/bound-running.json"


@pytest.mark.parametrize(("size", "code"), [("80GB", 0), ("81 GiB", 1), ("lots", 2)])
def test_gpu_memory_may_be_written_with_its_unit(size, code):
    assert gputally("fit", "--from", BUSY, "--min-gpu-memory", size).returncode == code


def test_a_filter_that_matches_nothing_does_not_say_that_the_site_has_no_gpus():
    assert gputally("status", "--from", BUSY, "--model", "T4").stdout.startswith("No GPUs match.")
