import os

import pytest

from tests.ingest_slurm.lab import Slurm


@pytest.fixture(scope="package")
def package_slurm():
    if os.getuid():
        pytest.skip("the Slurm lab needs root")
    with Slurm() as started:
        yield started


@pytest.fixture
def slurm(package_slurm):
    package_slurm.reset()
    return package_slurm
