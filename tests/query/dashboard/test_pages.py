"""Every page, on the demo and its simulated past."""

import csv
import json
import re
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs, quote, urlsplit

import pytest
from playwright.sync_api import expect

from gputally.base import STATE_MEANINGS
from tests.harness import Stack
from tests.query.dashboard.browser import DESKTOP, PHONE, SlowServer, saved, settled, watched_page

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def demo():
    with Stack("--demo") as stack:
        stack.wait_until(lambda: sum(s["status"] != "stale" for s in stack.get("/v1/availability")["sources"]) == 4)
        yield stack


def day(days_ago):
    return f"{datetime.now(UTC) - timedelta(days=days_ago):%Y-%m-%d}T00:00:00Z"


@pytest.mark.parametrize("look", [DESKTOP, {**PHONE, "color_scheme": "dark"}], ids=["desktop", "dark phone"])
def test_every_page_answers_fits_its_window_and_says_that_it_is_simulated(browser, demo, look):
    first = demo.get("/v1/nodes")["nodes"][0]
    node_page = f"nodes/{quote(first['source'], safe='')}/{quote(first['node'], safe='')}"
    views = [
        "",
        "find?gpus=4",
        "jobs?why=genomics/typo&in=demo-research",
        "nodes",
        "nodes?view=table",
        node_page,
        "history",
        "findings",
        "packing",
    ]
    with watched_page(browser, **look) as page:
        for path in [*(f"#/{view}" for view in views), "docs"]:
            page.goto(f"{demo.url}/{path}")
            expect(page.get_by_text("Simulated data")).to_be_visible()
            page.evaluate("new Promise(requestAnimationFrame)")
            settled(page)
            expect(page.locator(".notice"), path).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), path


def test_without_a_source_no_page_says_that_there_are_no_jobs_or_problems(page):
    with Stack() as stack:
        for view, heading in (("", "Now"), ("jobs", "Jobs"), ("findings", "Findings"), ("packing", "Packing")):
            page.goto(f"{stack.url}/#/{view}")
            expect(page.locator("h1")).to_have_text(heading)
            expect(page.get_by_text("No source has reported yet")).to_be_visible()
        page.goto(f"{stack.url}/#/find?gpus=1")
        expect(page.locator(".verdict h2")).to_have_text("Cannot tell right now")
        page.goto(f"{stack.url}/#/jobs?why=team/train")
        expect(page.get_by_text("There is no answer")).to_be_visible()
        expect(page.get_by_text("so the job 'team/train' is not known")).to_be_visible()


def test_a_nodes_worst_finding_comes_first(page, demo):
    page.goto(f"{demo.url}/#/nodes/demo-research/h100-08")
    expect(page.locator("main")).to_contain_text(re.compile("Overcommitted.*Unhealthy devices", re.DOTALL))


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
    expect(page.locator(".figures div", has=page.get_by_text("Free", exact=True))).to_contain_text(
        f"{free:,.0f} GPU-hours"
    )


def test_history_shows_costs_that_add_up_and_links_to_each_statement(page, demo):
    page.goto(f"{demo.url}/#/history?start={day(9)}&end={day(2)}")
    costs = demo.get("/v1/cost", start=day(9), end=day(2))
    total = f"${costs['held']['cost']:,.2f}"
    expect(page.locator(".figures div", has=page.get_by_text("Held by jobs"))).to_contain_text(total)
    for by in ("project", "user", "model"):
        *parts, last = page.get_by_role("table", name=f"Cost by {by}").locator("td:last-child").all_inner_texts()
        cents = [int(re.sub(r"\D", "", part)) for part in parts if part != "Unpriced"]
        assert (last, f"${sum(cents) / 100:,.2f}") == (total, total)
    expect(page.get_by_role("table", name="Cost by model").get_by_role("row", name="2080")).to_contain_text("Unpriced")

    dearest = costs["by_project"][0]["name"]
    with page.expect_popup() as opened:
        page.get_by_role("table", name="Cost by project").get_by_role("link", name=dearest).click()
    expect(opened.value.locator("h1")).to_have_text(f"GPU statement for project {dearest}")


def test_idle_jobs_and_broken_cards_show_on_nodes_and_history(page, demo):
    page.goto(f"{demo.url}/#/nodes?view=table&state=gpu_fault")
    expect(page.get_by_role("table", name="Nodes").locator("tbody tr")).to_have_text([re.compile("l40s-08.*broken")])
    idle = demo.get("/v1/jobs", state="idle", source="demo-research")["jobs"][0]
    page.goto(f"{demo.url}/#/nodes/demo-research/{idle['nodes'][0]}")
    expect(page.get_by_role("row", name=idle["job"])).to_contain_text("Idle for")
    page.goto(f"{demo.url}/#/history?start={day(9)}&end={day(2)}")
    worst = demo.get("/v1/history/utilisation", start=day(9), end=day(2), kind="whole")["by_project"][0]
    first = page.get_by_role("table", name="Held but idle, by project").locator("tbody tr").first
    expect(first).to_contain_text(re.compile(f"{worst['name']}.*{worst['idle_hours']:,.0f}$"))


def test_time_before_the_history_began_is_drawn_as_a_gap(page, demo):
    page.goto(f"{demo.url}/#/history?start={day(60)}&end={day(0)}")
    chart = page.get_by_role("img", name="States over time")
    expect(chart.get_by_text("No data").first).to_be_visible()
    settled(page)
    box, drawn = chart.bounding_box(), chart.locator(".area.s-allocated").bounding_box()
    assert (drawn["x"] - box["x"]) / box["width"] == pytest.approx(0.5, abs=0.05)
    expect(page.locator(".heatmap .nothing").first).to_be_attached()
    expect(page.locator("footer b")).to_have_text(re.compile(r"Only (4[5-9]|5[0-5])% of this period was recorded"))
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


def test_the_old_periods_figures_never_stand_beside_the_new_chart(page, demo):
    page.goto(f"{demo.url}/#/history?range=30d")
    settled(page)
    of_a_month = page.locator(".figures").first.inner_text()
    chart, rest = (
        SlowServer(page, r"/v1/history\?"),
        SlowServer(page, r"/v1/(usage|history/heatmap|history/utilisation)\?start"),
    )
    page.get_by_role("button", name="24 h").click()
    expect(page.locator(".outdated .figures").first).to_be_attached()
    expect(page.locator(".outdated .chart").first).to_be_attached()
    chart.release()
    expect(page.get_by_text("average over 5 min")).to_be_visible()
    assert page.locator("main :is(.figures, table, .heat-grid)").count() == 0
    rest.release()
    settled(page)
    assert page.locator(".figures").first.inner_text() != of_a_month


def test_a_later_page_of_the_heatmap_follows_the_period(page, demo):
    def hours_shown():
        link = page.locator(".heatmap .label a").first.get_attribute("href")
        start, end = (datetime.fromisoformat(parse_qs(link.split("?")[1])[name][0]) for name in ("start", "end"))
        return round((end - start) / timedelta(hours=1))

    page.route(re.compile("/heatmap"), lambda route: route.continue_(url=route.request.url.replace("t=40", "t=5")))
    page.goto(f"{demo.url}/#/history")
    page.get_by_role("button", name="Next").click()
    expect(page.get_by_role("button", name="First")).to_be_enabled()
    second_page = page.url
    page.get_by_role("button", name="24 h").click()
    expect(page.get_by_text("average over 5 min")).to_be_visible()
    settled(page)
    assert hours_shown() == 24
    page.goto(f"{second_page}&range=30d")
    expect(page).not_to_have_url(re.compile("after="))
    settled(page)
    assert hours_shown() == 30 * 24


def test_typing_two_dates_asks_once(browser, demo):
    with watched_page(browser, locale="en-US", timezone_id="UTC") as page:
        page.clock.install()
        page.goto(f"{demo.url}/#/history?start={day(20)}&end={day(1)}")
        settled(page)
        asked = []
        page.on("request", lambda request: "/v1/history?" in request.url and asked.append(request.url))
        page.clock.pause_at(datetime.now(UTC) + timedelta(seconds=5))
        for label, date in (("From", day(9)), ("To", day(2))):
            page.get_by_label(label, exact=True).focus()
            for key in f"{datetime.fromisoformat(date):%m%d%Y}":
                page.keyboard.press(key)
                page.clock.run_for(200)
        page.clock.resume()
        expect(page).to_have_url(re.compile(quote(day(2))))
        expect(page.get_by_text("average over 30 min")).to_be_visible()
        settled(page)
        assert [parse_qs(urlsplit(url).query)["start"] for url in asked] == [[day(9)]]


def test_in_tokyo_a_date_is_local_and_each_csv_has_its_own_name(browser, demo):
    start, end = day(9)[:10], day(2)[:10]
    with watched_page(browser, timezone_id="Asia/Tokyo") as page:
        page.goto(f"{demo.url}/#/history?start={start}&end={end}")
        expect(page.get_by_label("From", exact=True)).to_have_value(f"{start}T00:00")
        settled(page)
        names = {saved(page, link).suggested_filename for link in page.get_by_role("link", name="as CSV").all()}
    assert len(names) == 5
    assert all(start.replace("-", "") in name.replace("-", "") for name in names)


def test_last_month_is_the_calendar_month_and_links_to_its_report(browser, demo):
    first = datetime.now(UTC).replace(day=1)
    with watched_page(browser, timezone_id="UTC") as page:
        page.goto(f"{demo.url}/#/history?model=H100")
        page.get_by_role("button", name="Last month").click()
        expect(page.get_by_label("From", exact=True)).to_have_value(f"{first - timedelta(days=1):%Y-%m}-01T00:00")
        expect(page.get_by_label("To", exact=True)).to_have_value(f"{first:%Y-%m}-01T00:00")
        with page.expect_popup() as report:
            page.get_by_role("link", name="Report").click()
        expect(report.value.locator("h1")).to_be_visible()
        expect(report.value.locator("body")).to_contain_text("H100")
        assert f"end={first:%Y-%m}&" in report.value.url


def test_an_outage_is_a_gap_in_the_waiting_chart(page, demo):
    def with_outage(route):
        history = route.fetch().json()
        for series in history["series"]:
            series["waiting"] = [0 if 100 <= step < 200 else 4 for step in range(len(history["times"]))]
            for state, values in series["states"].items():
                values[100:200] = [8 if state == "unknown" else 0] * 100
        route.fulfill(json=history)

    page.route(re.compile(r"/v1/history\?"), with_outage)
    page.goto(f"{demo.url}/#/history")
    chart = page.get_by_role("img", name="Waiting jobs")
    expect(chart.get_by_text("No data")).to_be_visible()
    assert chart.locator(".line").get_attribute("d").count("M") == 2


def test_use_by_model_has_its_hours_on_a_phone(browser, demo):
    with watched_page(browser, **PHONE) as page:
        page.goto(f"{demo.url}/#/history")
        hours = page.get_by_role("table", name="Use by model").locator("tbody td:last-child").first
        expect(hours).to_have_text(re.compile(r"^[\d,]+$"))
        box = hours.bounding_box()
        assert box["x"] + box["width"] <= PHONE["viewport"]["width"]


def test_the_demo_shows_a_gain_from_packing(page, demo):
    page.goto(f"{demo.url}/#/packing")
    expect(page.locator(".figures div", has_text="Gain")).to_contain_text(re.compile(r"\+\d"))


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
    expect(page.locator(".notes", has_text="placeholder")).to_contain_text("“Command”")
    page.get_by_role("button", name="Pod", exact=True).click()
    expect(page.locator(".notes", has_text="placeholder")).to_contain_text("“Image”")
    expect(page.locator(".notes", has_text=re.compile(" --[a-z]"))).to_have_count(0)


def test_find_shows_no_error_for_a_job_that_takes_several_models(page, demo):
    page.goto(f"{demo.url}/#/find?model=A100,H100")
    expect(page.get_by_text("Choose one model to see this.")).to_be_visible()
    expect(page.locator(".verdict h2")).to_be_visible()
    expect(page.locator(".notice.error")).to_have_count(0)


def test_packing_previews_and_configures_as_asked(page, demo):
    page.goto(f"{demo.url}/#/packing")
    expect(page.locator(".figures")).to_contain_text("Whole nodes free now")
    page.get_by_label("Strategy").select_option("RequestedToCapacityRatio")
    expect(page.locator("pre")).to_contain_text("type: RequestedToCapacityRatio")
    page.get_by_role("button", name="Mutator").click()
    page.get_by_label("Namespace").fill("vision, speech")
    expect(page.locator("pre")).to_contain_text("speech")
    page.get_by_label("Namespace").fill("kube-system")
    expect(page.locator(".notice.error")).to_contain_text("kube-system")


def test_the_api_page_lists_every_route_and_can_try_one(page, demo):
    page.goto(f"{demo.url}/docs")
    relayed = demo.get("/v1/scheduler/openapi.json")["paths"]
    paths = demo.get("/openapi.json")["paths"] | {path: relayed[path] for path in relayed if path.startswith("/v1/")}
    for path in ("/v1/placement", "/v1/scheduler/{source}/preview"):
        expect(page.get_by_text(path, exact=True)).to_be_visible()
    expect(page.locator("summary:has(.tag) code")).to_have_count(sum(map(len, paths.values())))
    page.get_by_text("/v1/availability", exact=True).first.click()
    page.get_by_label("kind", exact=True).fill("partition")
    page.get_by_role("button", name="Send the request").click()
    expect(page.locator("pre")).to_contain_text('"kind": "partition"')
    assert {group["kind"] for group in json.loads(page.locator("pre").inner_text())["groups"]} == {"partition"}
    page.evaluate("document.querySelectorAll('details').forEach((entry) => (entry.open = true))")
    expect(page.get_by_role("table", name="Group", exact=True)).to_contain_text("backfill_available")


def test_the_chosen_theme_is_kept(page, demo):
    page.goto(demo.url)
    expect(page.locator("html")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    expect(page.locator("html")).to_have_css("background-color", "rgb(15, 18, 22)")
