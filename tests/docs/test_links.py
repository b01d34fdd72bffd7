import re
from urllib.parse import unquote

import pytest

from tests.docs.pages import PAGES, ROOT, prose


def links(page):
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose(page)) if not re.match(r"\w+:", link)]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(page, link):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    assert [link for link in links(page) if not resolves(page, link)] == []


def test_the_index_links_to_every_page():
    index = ROOT / "docs/README.md"
    assert "docs/README.md" in links(ROOT / "README.md")
    assert set(PAGES) - {(index.parent / link.partition("#")[0]).resolve() for link in links(index)} == {index}
