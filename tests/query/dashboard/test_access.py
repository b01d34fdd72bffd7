"""Signing in, behind a proxy that mounts the service under a path prefix."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness import Stack, node, pod
from tests.query.dashboard.browser import free_count, settled
from tests.query.dashboard.dumped_site import H100, Dump
from tests.query.dashboard.proxy import Proxy

pytestmark = pytest.mark.real
TOKEN = "the-token-of-this-test"


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def expect_only_the_form(page):
    expect(page.locator("h1")).to_have_text("Sign in")
    expect(page.locator("body")).not_to_contain_text("H100")


def test_a_real_cluster_is_followed_through_a_prefix_once_signed_in(page, cluster):
    cluster.create(node("gpu-1"))
    with (
        Stack("--kubeconfig", cluster.kubeconfig, env={"GPUTALLY_HTTP_TOKEN": TOKEN}) as stack,
        Proxy(stack.port) as proxy,
    ):
        page.goto(f"{proxy.url}/#/?model=H100")
        sign_in(page, "a wrong one")
        expect(page.locator(".problem")).to_contain_text("not this site's token")
        sign_in(page, TOKEN)
        expect(free_count(page, "H100 80 GB")).to_have_text("8 free")
        expect(page.get_by_label("Model")).to_have_value("H100")
        assert TOKEN not in page.evaluate("JSON.stringify([document.cookie, {...localStorage}, location.href])")

        cluster.create(pod("train", 3, node="gpu-1"))
        expect(free_count(page, "H100 80 GB")).to_have_text("5 free")

        for name in ("Find GPUs", "Nodes", "History", "Findings", "Packing", "API", "Now"):
            page.locator("nav, footer.foot").get_by_role("link", name=re.compile(f"^{name}")).click()
            expect(page.locator("h1")).to_have_text(name)
            settled(page)
            expect(page.locator(".notice.error")).to_have_count(0)
        assert page.url == f"{proxy.url}/#/"
        assert proxy.outside_the_prefix == []

        other_tab = page.context.new_page()
        other_tab.goto(f"{proxy.url}/#/nodes")
        expect(other_tab.locator("main")).to_contain_text("H100")
        page.get_by_role("button", name="Sign out").click()
        for tab in (page, other_tab):
            expect_only_the_form(tab)

        # No page takes part in this one, so it is the server that must end the stream.
        sign_in(page, TOKEN)
        expect(free_count(page, "H100 80 GB")).to_have_text("5 free")
        assert page.request.delete(f"{proxy.url}/session").ok
        expect_only_the_form(page)


def test_a_tab_asks_for_the_token_again_when_its_session_expires(page, tmp_path):
    dump = Dump(tmp_path)
    with Stack(*dump.flags, env={"GPUTALLY_HTTP_TOKEN": TOKEN, "GPUTALLY_HTTP_SESSION_HOURS": "0.004"}) as stack:
        stack.wait_for_counts(total=30)
        page.goto(stack.url)
        sign_in(page, TOKEN)
        expect(free_count(page, H100)).to_have_text("13 free")
        page.evaluate("window.heldData = true")
        expect_only_the_form(page)
        assert page.evaluate("window.heldData") is None
