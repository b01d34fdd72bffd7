from contextlib import ExitStack

import pytest

from tests.accounting.pipeline.books import Books
from tests.accounting.pipeline.running import Pipeline


@pytest.fixture
def open_books(tmp_path):
    with ExitStack() as stack:

        def opened(source_type):
            books = Books(tmp_path, source_type)
            stack.callback(books.database.close)
            return books

        yield opened


@pytest.fixture
def books(open_books):
    return open_books("kubernetes")


@pytest.fixture
async def pipeline(nats, tmp_path):
    async with Pipeline(nats, tmp_path) as running:
        yield running
