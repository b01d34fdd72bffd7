"""The Jobs page, and the box for a job file on Find."""

import pytest
from playwright.sync_api import expect

from gputally.jobs import LARGEST_JOB_FILE
from tests.end_to_end.jobs.dumps import H100, SUBMIT_FILE, Dumps, manifest
from tests.harness import Stack
from tests.query.dashboard.browser import PHONE, settled, watched_page

pytestmark = pytest.mark.real
USER = "<i>ana"


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    dumps = Dumps(tmp_path_factory.mktemp("dumps"), USER)
    with Stack(*dumps.flags, env=dumps.env) as stack:
        yield dumps, stack


@pytest.fixture
def stack(running):
    dumps, stack = running
    dumps.write()
    stack.wait_until(lambda: stack.get("/v1/jobs")["total"] == 7, "the jobs")
    return stack


def names(page):
    return page.get_by_role("table", name="Jobs", exact=True).get_by_role("rowheader")


def verdict(page):
    return page.locator(".verdict h2")


def test_the_list_can_be_searched_and_follows_the_site(page, stack, running):
    page.goto(f"{stack.url}/#/jobs")
    expect(names(page)).to_have_count(7)
    page.get_by_label("Search").fill("h100-b")
    expect(names(page)).to_have_text([f"nlp/{USER}-llmprod"])
    running[0].write(busy=False)
    expect(page.get_by_text("No job matches")).to_be_visible()
    page.get_by_role("button", name="Clear filters").click()
    page.get_by_role("link", name="students", exact=True).click()
    expect(names(page)).to_have_text(["students/homeworkprod"])


def test_an_empty_list_of_idle_jobs_says_that_nothing_measures_them(page, stack):
    page.goto(f"{stack.url}/#/jobs?state=idle&source=prod")
    expect(page.get_by_text("Nothing measures the use of GPUs in prod")).to_be_visible()


@pytest.mark.parametrize("look", [{}, PHONE], ids=["desktop", "phone"])
def test_each_waiting_jobs_reason_is_a_click_away(browser, stack, look):
    with watched_page(browser, **look) as page:
        page.goto(stack.url)
        page.get_by_role("link", name="4 jobs, and why").click()
        expect(names(page)).to_have_count(3)
        for job, cause in (("#7", "4 GPUs"), ("-huge", "16"), ("-typo", H100)):
            page.get_by_role("row").filter(has_text=job).get_by_role("button", name="Why does").click()
            expect(page.locator(".explained .asked")).to_contain_text(job.lstrip("#"))
            expect(page.locator(".explained .miss").first).to_contain_text(cause)
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        expect(page.locator("main i")).to_have_count(0)


@pytest.mark.parametrize(("job", "text"), [(f"nlp/{USER}-typo", H100), ("students/homework", "holds GPUs on h100-a")])
def test_a_link_explains_a_job_that_the_list_does_not_show(page, stack, job, text):
    page.goto(f"{stack.url}/#/jobs?source=pool&in=prod&why={job}")
    expect(page.locator(".card").first).to_contain_text(text)


def test_a_pasted_file_is_judged_again_as_the_site_changes_and_stays_out_of_the_url(page, stack, running):
    page.goto(f"{stack.url}/#/find")
    page.get_by_role("button", name="Check a job file").click()
    page.get_by_label("The job file").fill(manifest(8, 2))
    expect(verdict(page)).to_have_text("No, not right now")
    running[0].write(busy=False)
    expect(verdict(page)).to_have_text("Yes, all of it can start now")
    assert page.url.endswith("#/find?view=file")
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0

    page.get_by_label("The job file").fill(manifest(2, 1, None))
    page.get_by_label("Namespace").fill("students")
    expect(page.locator(".miss").first).to_contain_text("students")


def test_a_file_can_be_dropped_or_chosen(page, stack):
    page.goto(f"{stack.url}/#/find")
    settled(page)
    make = "(text) => { const data = new DataTransfer(); data.items.add(new File([text], 'a.sub')); return data; }"
    dropped = page.evaluate_handle(make, SUBMIT_FILE.format(gpus=1, copies=4))
    page.locator("h1").dispatch_event("drop", {"dataTransfer": dropped})
    expect(page.locator(".miss").first).to_contain_text("3 of the 4")

    def choose(content):
        page.get_by_label("Choose a file").set_input_files({"name": "job", "mimeType": "text/plain", "buffer": content})

    choose(manifest().replace("\n", "\r\n").encode("utf-16"))
    expect(verdict(page)).to_have_text("Yes, all of it can start now")
    for content, cause in ((b"kind: Pod\nspec:\n  a: [\n", "line"), (b"#" * (LARGEST_JOB_FILE + 1), "at most 131,072")):
        choose(content)
        expect(page.locator(".notice.error")).to_contain_text(cause)
    page.get_by_role("button", name="Clear").click()
    expect(page.get_by_text("No file yet")).to_be_visible()


def test_a_suggestion_leads_to_a_yes_and_to_a_job_of_that_size(page, stack):
    page.goto(f"{stack.url}/#/find?model=H100&gpus=3&copies=3&namespace=nlp")
    expect(page.get_by_text("2 other jobs already wait")).to_be_visible()
    page.locator(".suggestions li", has_text="fewer copies").get_by_role("link").click()
    expect(verdict(page)).to_have_text("Yes, all of it can start now")
    expect(page.locator("figure.code pre")).to_contain_text("parallelism: 2")
