import pytest

from tests.query.dashboard.browser import chromium, watched_page


# Not for the whole session: Playwright keeps an event loop running, under which async tests cannot start theirs.
@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with watched_page(browser) as page:
        yield page
