"""Every page, on the demo and its simulated past."""

import csv
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from gputally.base import STATE_MEANINGS
from tests.harness import Stack
from tests.query.dashboard.browser import DESKTOP, PHONE, settled, watched_page

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def demo():
    with Stack("--demo") as stack:
        stack.wait_until(lambda: sum(s["status"] != "stale" for s in stack.get("/v1/availability")["sources"]) == 3)
        yield stack


def day(days_ago):
    return f"{datetime.now(UTC) - timedelta(days=days_ago):%Y-%m-%d}T00:00:00Z"


@pytest.mark.parametrize("look", [DESKTOP, {**PHONE, "color_scheme": "dark"}], ids=["desktop", "dark phone"])
def test_every_page_answers_fits_its_window_and_says_that_it_is_simulated(browser, demo, look):
    first = demo.get("/v1/nodes")["nodes"][0]
    node_page = f"nodes/{quote(first['source'], safe='')}/{quote(first['node'], safe='')}"
    views = ["", "find?gpus=4", "nodes", "nodes?view=table", node_page, "history", "findings", "packing"]
    with watched_page(browser, **look) as page:
        for path in [*(f"#/{view}" for view in views), "docs"]:
            page.goto(f"{demo.url}/{path}")
            expect(page.get_by_text("Simulated data")).to_be_visible()
            page.evaluate("new Promise(requestAnimationFrame)")
            settled(page)
            expect(page.locator(".notice"), path).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_the_legend_gives_the_contracts_meanings(page, demo):
    page.goto(demo.url)
    expect(page.locator(".legend dd")).to_have_text(list(STATE_MEANINGS.values()))


def test_history_shows_the_hours_that_its_csv_holds(page, demo):
    page.goto(f"{demo.url}/#/history?start={day(9)}&end={day(2)}")
    with page.expect_download() as download:
        page.get_by_label("Download use by tier as CSV").click()
    rows = list(csv.DictReader(download.value.path().read_text().splitlines()))
    assert {row["kind"] for row in rows} == {"whole"}
    free = sum(float(row["gpu_hours"]) for row in rows if row["state"] == "free")
    assert free > 100
    expect(page.locator(".figures div", has=page.get_by_text("Free", exact=True))).to_contain_text(f"{free:,.0f} hours")


def test_time_before_the_history_began_is_drawn_as_a_gap(page, demo):
    page.goto(f"{demo.url}/#/history?start={day(60)}&end={day(0)}")
    chart = page.get_by_role("img", name="States over time")
    expect(chart.get_by_text("No data").first).to_be_visible()
    settled(page)
    box, drawn = chart.bounding_box(), chart.locator(".area.s-allocated").bounding_box()
    assert (drawn["x"] - box["x"]) / box["width"] == pytest.approx(0.5, abs=0.05)
    expect(page.locator(".heatmap .nothing").first).to_be_attached()
    chart.press("Home")
    expect(page.locator(".tooltip")).to_contain_text("Nothing was recorded")


def test_dragging_over_the_chart_zooms_to_a_range_that_can_be_shared(page, demo):
    page.goto(f"{demo.url}/#/history")
    settled(page)
    box = page.get_by_role("img", name="States over time").bounding_box()
    page.mouse.move(box["x"] + box["width"] * 0.5, box["y"] + 80)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.78, box["y"] + 80)
    page.mouse.up()
    start, end = page.evaluate(
        "['start', 'end'].map((name) => new URLSearchParams(location.hash.split('?')[1]).get(name))"
    )
    assert (datetime.fromisoformat(end) - datetime.fromisoformat(start)) / timedelta(days=1) == pytest.approx(
        2, abs=0.2
    )


def test_a_reversed_range_is_explained(page, demo):
    page.goto(f"{demo.url}/#/history?start={day(1)}&end={day(5)}")
    refusal = demo.http.get("/v1/history", params={"start": day(1), "end": day(5), "timezone": "UTC"}).json()
    expect(page.locator(".notice.error")).to_contain_text(refusal["message"][:20])


def test_find_says_when_a_shape_is_usually_free_and_writes_each_format(page, demo):
    page.goto(f"{demo.url}/#/find")
    expect(page.locator(".week .label")).to_have_text(["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"])
    for name, text in (("Job", "kind: Job"), ("Snakemake", "gpu_manufacturer"), ("HTCondor", "request_gpus")):
        page.get_by_role("button", name=name, exact=True).click()
        expect(page.locator("pre").first).to_contain_text(text, ignore_case=True)
    expect(page.locator(".notes", has_text="placeholder")).to_contain_text("give your command in “Command”")
    page.get_by_role("button", name="Pod", exact=True).click()
    expect(page.locator(".notes", has_text="placeholder")).to_contain_text("give “Image”, and the command in")


def test_packing_previews_and_configures_as_asked(page, demo):
    page.goto(f"{demo.url}/#/packing")
    expect(page.locator(".figures")).to_contain_text("Whole nodes free now")
    page.get_by_label("Strategy").select_option("RequestedToCapacityRatio")
    expect(page.locator("pre")).to_contain_text("type: RequestedToCapacityRatio")
    page.get_by_role("button", name="Mutator").click()
    page.get_by_label("Namespaces").fill("vision, speech")
    expect(page.locator("pre")).to_contain_text("speech")
    page.get_by_label("Namespaces").fill("kube-system")
    expect(page.locator(".notice.error")).to_contain_text("kube-system")


def test_the_api_page_lists_every_route_and_can_try_one(page, demo):
    page.goto(f"{demo.url}/docs")
    paths = demo.get("/openapi.json")["paths"]
    expect(page.locator("summary:has(.tag) code")).to_have_count(sum(map(len, paths.values())))
    page.get_by_text("/v1/availability", exact=True).first.click()
    page.get_by_label("kind", exact=True).fill("partition")
    page.get_by_role("button", name="Send the request").click()
    expect(page.locator("pre")).to_contain_text('"kind": "partition"')
    expect(page.locator("pre")).not_to_contain_text('"kind": "whole"')
    page.evaluate("document.querySelectorAll('details').forEach((entry) => (entry.open = true))")
    expect(page.get_by_role("table", name="Group", exact=True)).to_contain_text("backfill_available")


def test_the_chosen_theme_is_kept(page, demo):
    page.goto(demo.url)
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 22)")
