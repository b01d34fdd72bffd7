"""Signing in, behind a proxy that mounts the service under a path prefix."""

import re

import pytest
from playwright.sync_api import expect

from tests.harness import Stack, node, pod
from tests.query.dashboard.browser import free_count, settled
from tests.query.dashboard.proxy import Proxy

pytestmark = pytest.mark.real
TOKEN = "the-token-of-this-test"


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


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

        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        expect(page.locator("body")).not_to_contain_text("H100")
