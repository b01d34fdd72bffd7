"""What the map and the table cost the browser at 5,000 nodes, against only fetching and parsing the same nodes.

Times are CPU time of the page's main thread (script, style, layout and paint), which is what a user waits for.
The cluster is a local server's replay; the stack and Chromium are real.
"""

import statistics
import sys
from collections.abc import Callable
from functools import partial

from playwright.sync_api import Page

from benchmarks.replay import Replay
from benchmarks.results import report
from tests.harness import Stack, wait_until
from tests.query.dashboard.browser import chromium, watched_page

CHANGES_A_SECOND = 200
_UNTIL_PAINTED = """async (selector) => {
    const frame = () => new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)) await new Promise((done) => setTimeout(done, 100));
    for (let count = 0; count < 3; count += 1) await frame();
}"""


class Meter:
    def __init__(self, page: Page) -> None:
        self._page = page
        self._session = page.context.new_cdp_session(page)
        self._session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def _milliseconds(self) -> float:
        metrics = self._session.send("Performance.getMetrics")["metrics"]
        return 1000 * next(metric["value"] for metric in metrics if metric["name"] == "TaskDuration")

    def of(self, work: Callable[[], object]) -> float:
        before = self._milliseconds()
        work()
        return self._milliseconds() - before

    def of_view(self, view: str, shown: str) -> float:
        """From a change of the URL until `shown` has been painted."""

        def go() -> None:
            self._page.evaluate("(view) => { location.hash = view }", view)
            self._page.evaluate(_UNTIL_PAINTED, shown)

        return self.of(go)


def one_round(page: Page, url: str) -> dict[str, float]:
    page.goto(url)
    page.evaluate(_UNTIL_PAINTED, ".free-count")
    meter = Meter(page)
    bare = "fetch('v1/nodes?limit=5000').then((answer) => answer.json()).then((body) => body.nodes.length)"
    times = {
        "baseline": meter.of(lambda: page.evaluate(bare)),
        "open the map": meter.of_view("/nodes", ".tile + .tile"),
        "order the map by free units": meter.of_view(
            "/nodes?sort=-free", "[aria-label=Order] :last-child[aria-pressed=true]"
        ),
        "search the map": meter.of_view("/nodes?search=gpu-001", "main:not(:has([data-place$='gpu-00000']))"),
        "open the table": meter.of_view("/nodes?view=table", "tbody tr"),
        "sort the table": meter.of_view("/nodes?view=table&sort=-node", "[aria-sort=descending]"),
    }
    meter.of_view("/nodes", ".tile + .tile")
    return times


def follow_churn(page: Page, replay: Replay, seconds: float) -> None:
    """Ends when the map has caught up, so that falling behind cannot pass for being cheap."""
    replay.churn(CHANGES_A_SECOND, seconds)
    counts = page.locator(".map-section header b")
    wait_until(
        lambda: sum(int(text.replace(",", "")) for text in counts.all_text_contents()) == replay.free,
        "the map caught up",
        interval=0.5,
    )


def main() -> None:
    nodes, rounds, seconds = (500, 1, 3) if "--quick" in sys.argv else (5000, 3, 10)
    with Replay(nodes, 3 * nodes) as replay, Stack("--kubeconfig", replay.kubeconfig) as stack, chromium() as browser:
        stack.wait_until(lambda: stack.total("free") == replay.free, "every node", timeout=600)
        runs = []
        for number in range(1, rounds + 1):
            with watched_page(browser) as page:
                runs.append(one_round(page, stack.url))
                if number == rounds:
                    busy = Meter(page).of(partial(follow_churn, page, replay, seconds)) / 1000 / seconds
    medians = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
    baseline = f"Fetching and parsing the nodes: {medians.pop('baseline'):.0f} ms"
    for name, spent in medians.items():
        limit = 1000 if name == "open the map" else 200
        report(
            f"{name.capitalize()}, at {nodes:,} nodes",
            baseline,
            f"{spent:.0f} ms",
            f"Under {limit:,} ms",
            spent < limit,
        )
    work = f"The map at {CHANGES_A_SECOND} changes a second"
    report(work, "The whole main thread", f"{busy:.0%} of it", "Under 25%", busy < 0.25)


if __name__ == "__main__":
    main()
