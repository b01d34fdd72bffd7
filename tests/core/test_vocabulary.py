"""Every reason and finding code that the source can produce has its words."""

import re
from pathlib import Path

from gputally_core.fit.why_not import _ORDER
from gputally_core.views.explain import _BECAUSE

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/states.md").read_text("utf-8")
# Where a reason is given: a device's faults, and why a node or slot is blocked.
GIVES_A_REASON = re.compile(
    r'"?(?<![a-z])faults"?\]? ?[=:].*|blocked"?[=:].*|\.closed = .*|set_aside\(.*|unknown_reason = .*|'
    r"def (?:_closed_by|why_blocked)(?s:.*?)\n\n"
)
ATTRIBUTES = {
    "faults",
    "blocked",
    "requirements",
    "resourceconflict",
    "start",
    "drained",
    "slotbrokenreason",
    "activity",
    "none",
}


def source(*folders):
    return "\n".join(path.read_text("utf-8") for folder in folders for path in ROOT.glob(f"{folder}/**/*.py"))


def named_under(heading):
    return set(re.findall(r"`(\w+)`", PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]))


def test_every_reason_has_a_sentence_and_a_row():
    given = GIVES_A_REASON.findall(source("libs/gputally_core", "services/gputally_ingest_*"))
    reasons = set(re.findall(r'"([a-z_]+)"', "\n".join(given))) - ATTRIBUTES
    assert {"cordoned", "backfill_only", "resource_conflict", "not_offered"} <= reasons <= set(_BECAUSE)
    assert set(_BECAUSE) <= named_under("Reasons")


def test_every_finding_code_is_listed():
    codes = set(re.findall(r'(?:\bcode ?= ?|lacking\(|_Problem\()"(\w+)"', source("libs", "services")))
    assert {"overcommitted", "dra_unreadable", "unschedulable_demand"} <= codes <= named_under("Findings")


def test_every_reason_why_a_job_does_not_fit_is_listed():
    assert {*_ORDER, "too_large", "no_nodes"} <= named_under("Fit")
