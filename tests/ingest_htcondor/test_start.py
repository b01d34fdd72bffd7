"""START closes a slot only if it would refuse every job."""

import pytest

from tests.ingest_htcondor.builders import NOW, expr, observed, slot

AD = {"Shut": False, "Rule": expr("MY.Shut"), "Loop": expr("Loop"), "Groups": "a,b", "Names": ["a"], "Text": 'a"\\'}


def door(start):
    return observed([slot(Start=expr(start), **AD)]).nodes[0].slots[0]


@pytest.mark.parametrize(
    "start",
    [
        "false",
        "(FALSE)",
        "0",
        "undefined",
        "TARGET.X && shut",
        "TARGET.X && (TARGET.Y && MY.Rule)",
        "MY.Cpus > 100 && TARGET.X",
        "MY.Missing =?= true",
        "ifThenElse(Shut, TARGET.X, false)",
        "ifThenElse(!Shut, ifThenElse(Cpus < 2, TARGET.X, Shut), TARGET.Y)",
        'stringListMember("c", Groups) && TARGET.X',
        "size(Text) == 2 && TARGET.X",
        f"time() > {NOW + 1} && TARGET.X",
        f"CurrentTime < {NOW}",
    ],
)
def test_a_start_that_no_job_could_meet_closes_the_slot(start):
    assert door(start).blocked == "start_false"


@pytest.mark.parametrize(
    "start",
    [
        "TARGET.WantBackfill =?= true",
        "WantBackfill is true",
        "TARGET.Shut",
        "TARGET.Cpus > 100",
        "Shut || TARGET.X",
        "isUndefined(TARGET.X) == false",
        "stringListMember(TARGET.Groups, Groups) =?= true",
        "stringListIMember(TARGET.X, Groups) =?= true",
        "member(TARGET.X, Names) is (true)",
        "(TARGET.X ?: false)",
        "ifThenElse(TARGET.X, true, false)",
        'Owner == "Shut && false"',
        'userMap("map", "a") =?= "b"',
        'eval("TARGET.X") =?= true',
        "random(2) == 5",
        "Loop",
        "((",
        "(" * 5000 + "false" + ")" * 5000,
        "!" * 20_000 + "false",
    ],
    ids=lambda start: start[:40],
)
def test_a_start_that_depends_on_the_job_or_cannot_be_judged_leaves_it_open_with_a_caveat(start):
    assert (door(start).blocked, door(start).start) == (None, start[:400])


@pytest.mark.parametrize("start", ["true", "1", "!Rule || TARGET.X", "PreventJobsReason is undefined"])
def test_a_start_that_every_job_meets_needs_no_caveat(start):
    assert (door(start).blocked, door(start).start) == (None, None)
