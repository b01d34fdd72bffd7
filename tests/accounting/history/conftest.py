import shutil

import pytest

from tests.accounting.history.sites import record_prod


@pytest.fixture(scope="session")
def recorded_prod(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prod")
    record_prod(folder)
    return folder


@pytest.fixture
def prod(recorded_prod, tmp_path):
    """A data directory of this test's own, with the past that `record_prod` describes."""
    return shutil.copytree(recorded_prod, tmp_path / "prod")
