import os

import pytest

from tests.ingest_slurm.lab import Slurm


@pytest.fixture(scope="module")
def module_slurm(request):
    if os.getuid():
        pytest.skip("the Slurm lab needs root")
    with Slurm(os.environ.get("LAB_SLURM") or request.module.SUITE) as started:
        yield started


@pytest.fixture
def slurm(module_slurm):
    module_slurm.reset()
    return module_slurm
