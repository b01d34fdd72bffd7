import pytest

from tests.query.rig import Announcer, running_query


@pytest.fixture
async def prod(nats):
    async with Announcer(nats.url) as announcer:
        yield announcer


@pytest.fixture
async def query(nats, prod):
    async with running_query(nats.url) as running:
        yield running
