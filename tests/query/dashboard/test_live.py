"""The pages follow a running stack, and never let an old figure look current."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from playwright.sync_api import expect

from tests.harness import Stack, node, pod
from tests.query.dashboard.browser import free_count, settled
from tests.query.dashboard.dumped_site import H100, MARKUP_NODE, MARKUP_POD, MARKUP_USER, SOURCE, Dump
from tests.query.dashboard.proxy import Proxy

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    dump = Dump(tmp_path_factory.mktemp("dump"))
    with Stack(*dump.flags, env=dump.env) as stack:
        yield dump, stack


@pytest.fixture
def dump(running):
    return running[0]


@pytest.fixture
def stack(running, dump):
    dump.write()
    running[1].wait_for_counts(free=13 + 4, total=30)
    return running[1]


@pytest.fixture
def proxy(stack):
    with Proxy(stack.port) as proxy:
        yield proxy


def tile(page, name):
    return page.get_by_role("link", name=re.compile(f"^{re.escape(name)}: "))


def test_a_change_in_the_source_appears_without_a_reload(page, stack, dump):
    page.goto(stack.url)
    expect(free_count(page, H100)).to_have_text("13 free")
    page.evaluate("window.sameDocument = true")
    dump.write(pod("new", 6, node="gpu-2"), pod("queued", 8))
    expect(free_count(page, H100)).to_have_text("7 free")
    expect(page.get_by_role("row", name=H100).locator("[data-label='Most on one node']")).to_have_text("5")
    expect(page.locator("section", has_text="Waiting jobs")).to_contain_text("1 job in")
    assert page.evaluate("window.sameDocument")


def test_kinds_of_unit_are_never_added_together(page, stack):
    page.goto(stack.url)
    expect(page.locator(".page-head")).to_contain_text("could take 13 of 26 GPUs")
    expect(page.locator("section", has_text="Whole GPUs").locator("header")).to_contain_text("13 of 26 free")
    expect(page.locator("section", has_text="Fractional shares").locator("header")).to_contain_text("4 of 4 free")


def test_a_filtered_view_can_be_shared_and_undone(page, stack):
    page.goto(stack.url)
    page.get_by_label("Model").select_option("H100")
    page.get_by_label("Source").select_option(SOURCE)
    expect(page.locator(".free-count")).to_have_count(1)
    page.reload()
    expect(page.get_by_label("Source")).to_have_value(SOURCE)
    expect(page.locator(".free-count")).to_have_text(["13 free"])
    page.go_back()
    page.go_back()
    expect(page.locator(".free-count")).to_have_count(4)


def test_the_map_has_a_cell_for_each_unit_and_follows_nodes_that_change_come_and_go(page, stack, dump):
    def cells(name, state):
        pitch = float(
            tile(page, name).evaluate("tile => parseFloat(getComputedStyle(tile).getPropertyValue('--pitch'))")
        )
        return sum(run.bounding_box()["width"] for run in tile(page, name).locator(f".s-{state}").all()) / pitch

    page.goto(f"{stack.url}/#/nodes")
    expect(tile(page, "gpu-1")).to_have_accessible_name("gpu-1: 5 free, 3 allocated")
    assert (cells("gpu-1", "free"), cells("gpu-1", "allocated")) == (5, 3)
    dump.write(pod("new", 2, node="gpu-1"), node("gpu-3"))
    expect(tile(page, "gpu-1")).to_have_accessible_name("gpu-1: 3 free, 5 allocated")
    expect(tile(page, "gpu-3")).to_be_visible()
    dump.write()
    expect(tile(page, "gpu-3")).to_have_count(0)


def test_a_large_map_draws_what_is_in_sight_and_the_keyboard_reaches_the_rest(page, stack, dump):
    dump.write(*(node(f"many-{index:03}") for index in range(450)))
    page.goto(f"{stack.url}/#/nodes?search=many&size=named")
    expect(page.locator(".map-section header")).to_contain_text("450 nodes fully free")
    expect(tile(page, "many-020")).to_be_in_viewport()
    expect(tile(page, "many-449")).to_have_count(0)
    tile(page, "many-000").press("End")
    expect(tile(page, "many-449")).to_be_focused()
    expect(tile(page, "many-400")).to_be_in_viewport()
    # With most of the nodes before it gone, the tile is in another block.
    dump.write(*(node(f"many-{index:03}") for index in range(300, 450)))
    expect(page.locator(".map-section header")).to_contain_text("150 nodes fully free")
    expect(tile(page, "many-449")).to_be_focused()


def test_the_table_can_be_searched_and_sorted(page, stack):
    page.goto(f"{stack.url}/#/nodes?view=table")
    names = page.locator("tbody th")
    page.get_by_role("button", name="Free").click()
    expect(names.first).to_have_text("gpu-2")
    page.get_by_label("Search nodes").fill("h100")
    expect(names).to_have_text(["gpu-2", "gpu-1"])
    page.get_by_role("button", name="Free").click()
    expect(names).to_have_text(["gpu-1", "gpu-2"])
    page.get_by_label("Search nodes").fill("overcommitted")
    expect(names).to_have_text(["sick"])
    page.get_by_label("Search nodes").fill("nothing like this")
    page.get_by_role("button", name="Clear filters").click()
    expect(names).to_have_count(5)
    expect(page.get_by_label("Search nodes")).to_have_value("")


def test_the_keyboard_reaches_a_node_and_its_page_explains_it(page, stack):
    page.goto(f"{stack.url}/#/nodes?model=H100")
    expect(tile(page, "gpu-1")).to_be_visible()
    page.get_by_role("button", name="Compact").focus()
    for key in ("Tab", "ArrowRight"):
        page.keyboard.press(key)
    expect(page.locator(".tooltip")).to_contain_text("gpu-2")
    for key in ("ArrowLeft", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("gpu-1")
    expect(page.get_by_role("table", name="Holders", exact=True)).to_contain_text("ada")
    expect(page.locator(".trace-step", has_text="Allocated")).to_contain_text("train")
    expect(page.locator(".chart .s-free")).to_be_attached()


def test_the_fit_form_answers_and_writes_a_pod(page, stack):
    page.goto(f"{stack.url}/#/find")
    page.get_by_label("How many").fill("8")
    page.get_by_label("Model").select_option("H100")
    expect(page.locator(".verdict")).to_contain_text("room for 1 such job at once")
    expect(page.get_by_role("table", name="Where it fits").locator("tbody th")).to_have_text(["gpu-2"])
    settled(page)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    spec = yaml.safe_load(download.value.path().read_text())["spec"]
    assert int(spec["containers"][0]["resources"]["limits"]["nvidia.com/gpu"]) == 8
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == download.value.path().read_text()


def test_the_fit_form_says_why_not_and_what_is_mistyped(page, stack):
    page.goto(f"{stack.url}/#/find?gpus=8&model=H100&cpu=100")
    expect(page.locator(".verdict")).to_contain_text("No, not right now")
    expect(page.locator(".miss").first).to_contain_text("CPU")
    page.get_by_label("Memory", exact=True).fill("lots")
    expect(page.locator(".notice")).to_contain_text("“Memory”: 'lots' is not")


def test_an_update_keeps_focus_scroll_and_what_is_half_typed(page, stack, dump):
    page.set_viewport_size({"width": 1200, "height": 400})
    page.goto(f"{stack.url}/#/find?gpus=8&model=H100")
    page.get_by_text("Project, tolerations and more").click()
    field = page.get_by_label("Tolerations")
    field.press_sequentially("team, ")
    page.keyboard.press("Home")
    expect(page).to_have_url(re.compile("toleration=team"))
    settled(page)
    top = field.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    dump.write(pod("new", 1, node="gpu-2"))
    expect(page.locator(".verdict")).to_contain_text("No, not right now")
    page.keyboard.type("x")
    expect(field).to_have_value("xteam, ")
    assert field.bounding_box()["y"] == top


def test_a_finding_shows_its_evidence_and_remedy_and_new_ones_appear(page, stack, dump):
    page.goto(f"{stack.url}/#/findings")
    worst = page.locator(".finding").first
    expect(worst).to_contain_text("Overcommitted")
    expect(worst).to_contain_text("What to do")
    expect(worst.get_by_label("Evidence")).to_contain_text("5")
    dump.write(node("nameless", product=None))
    expect(page.locator(".finding", has_text="Unknown model")).to_contain_text("nameless")


def test_names_that_hold_markup_stay_text(page, stack):
    def shows(text):
        expect(page.locator("main")).to_contain_text(text)
        settled(page)
        expect(page.locator("main :is(img, script, #injected)")).to_have_count(0)

    page.goto(stack.url)
    shows(SOURCE)
    page.goto(f"{stack.url}/#/nodes")
    tile(page, MARKUP_NODE).hover()
    expect(page.locator(".tooltip")).to_contain_text(MARKUP_NODE)
    tile(page, MARKUP_NODE).click()
    for name in (MARKUP_NODE, MARKUP_USER, MARKUP_POD):
        shows(name)
    page.goto(f"{stack.url}/#/history")
    for name in (MARKUP_NODE, MARKUP_USER):
        shows(name)


def test_a_stale_source_shows_on_every_page_until_it_is_back(page, stack, dump):
    page.goto(f"{stack.url}/#/nodes")
    expect(tile(page, "gpu-2")).to_have_accessible_name("gpu-2: 8 free")
    dump.write(age_seconds=3600)
    expect(page.locator(".banner")).to_contain_text(f"{SOURCE} is stale")
    expect(tile(page, "gpu-2")).to_have_accessible_name("gpu-2: 8 unknown")
    for view, text in (("find", "Cannot tell right now"), ("packing", "unknown"), ("findings", "Stale source")):
        page.goto(f"{stack.url}/#/{view}")
        expect(page.locator("main .card", has_text=text).first).to_be_visible()
    page.goto(f"{stack.url}/#/")
    expect(free_count(page, H100)).to_have_text("? free")
    dump.write()
    expect(free_count(page, H100)).to_have_text("13 free")
    expect(page.locator(".banner")).to_have_count(0)


@pytest.mark.parametrize("error", [timedelta(days=-2), timedelta(days=2)])
def test_figures_expire_in_the_page_however_wrong_its_clock_is(page, proxy, error):
    page.clock.install(time=datetime.now(UTC) + error)
    page.goto(f"{proxy.url}/")
    expect(free_count(page, H100)).to_have_text("13 free")
    proxy.cut()
    expect(page.locator(".banner")).to_contain_text("Connection lost")
    expect(page.locator("main")).to_have_class("disconnected")
    expect(page.locator(".page-head")).to_contain_text("at the last update")
    expect(free_count(page, H100)).to_have_text("13 free")
    page.clock.fast_forward("16:00")
    expect(free_count(page, H100)).to_have_text("? free")
    expect(page.locator("main :is(.bar .s-free, .finding-line)")).to_have_count(0)
    proxy.mode = "open"
    expect(free_count(page, H100)).to_have_text("13 free")


def test_a_silent_connection_counts_as_lost_and_the_map_catches_up_afterwards(page, proxy, stack, dump):
    page.clock.install()
    page.goto(f"{proxy.url}/#/nodes")
    expect(tile(page, "gpu-2")).to_have_accessible_name("gpu-2: 8 free")
    proxy.mode = "stalled"
    dump.write(pod("unseen", 8, node="gpu-2"))
    stack.wait_for_counts(free=5 + 4)
    page.clock.fast_forward("00:13")
    expect(page.locator(".link-state")).to_have_text("Offline")
    proxy.cut()
    proxy.mode = "open"
    expect(tile(page, "gpu-2")).to_have_accessible_name("gpu-2: 8 allocated")
    expect(page.locator(".link-state")).to_have_text("Live")
