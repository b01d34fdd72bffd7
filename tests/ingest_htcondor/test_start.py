"""A slot is open if its whole Requirements is true for the ordinary job."""

import pytest

from gputally_ingest_htcondor.classads import expressions
from gputally_ingest_htcondor.classads.expressions import Evaluation
from gputally_ingest_htcondor.classads.library import CannotEvaluate
from tests.ingest_htcondor.builders import NOW, A, B, backfill, codes, counts, expr, job, observed, slot

LIMITS = (
    "MY.Cpus > 0 && TARGET.RequestCpus <= MY.Cpus && MY.Memory > 0 && TARGET.RequestMemory <= MY.Memory && "
    "MY.Disk > 0 && TARGET.RequestDisk <= MY.Disk && (TARGET.RequestGPUs is undefined || MY.GPUs >= TARGET.RequestGPUs)"
)
AD = {
    "Requirements": expr("START && (WithinResourceLimits)"),
    "WithinResourceLimits": expr(LIMITS),
    "Disk": 10**8,
    "NumDynamicSlots": 0,
    "Shut": False,
    "Rule": expr("MY.Shut"),
    "Loop": expr("Loop"),
    "Groups": "a,b",
    "Names": ["a"],
    "Text": 'a"\\',
}
FREE, RESERVED, CLOSED, UNKNOWN = {"free": 4}, {"reserved": 4}, {"start_false": 4}, {"unknown": 4}
STARTS = [
    *(
        (start, CLOSED)
        for start in (
            "false",
            "(FALSE)",
            "0",
            "undefined",
            "error",
            '"true"',
            "Text > 50",
            "TARGET.X && shut",
            "TARGET.X && (TARGET.Y && MY.Rule)",
            "MY.Cpus > 100 && TARGET.X",
            "MY.Missing =?= true",
            "MY.Missing && !isUndefined(TARGET.ProjectName)",
            "(MY.Missing && TARGET.X) =?= true",
            "!(MY.Missing || TARGET.X)",
            "Text > 50 || TARGET.X",
            "TARGET.RequestMemory < MY.Missing",
            "ifThenElse(Shut, TARGET.X, false)",
            "TARGET.X ? Shut : MY.Missing",
            "ifThenElse(!Shut, ifThenElse(Cpus < 2, TARGET.X, Shut), TARGET.Y)",
            'stringListMember("c", Groups) && TARGET.X',
            "size(Text) == 2 && TARGET.X",
            f"time() < {NOW} && TARGET.X",
            f"CurrentTime < {NOW}",
            'Shut && userMap("map", Owner) == "b"',
        )
    ),
    *(
        (start, RESERVED)
        for start in (
            "TARGET.WantBackfill =?= true",
            "WantGpuLab is true",
            "TARGET.Shut",
            "TARGET.RequestGPUs >= 2",
            "Shut || TARGET.X",
            "isUndefined(TARGET.X) == false",
            "stringListIMember(TARGET.Owner, Groups)",
            "member(TARGET.X, Names) is (true)",
            "(TARGET.X ?: false)",
            "ifThenElse(TARGET.X, true, false)",
            'Owner == "Shut && false"',
            'regexp("^chem", AcctGroup)',
        )
    ),
    *(
        (start, FREE)
        for start in (
            "true",
            "1",
            "!Rule || TARGET.X",
            "PreventJobsReason is undefined",
            'TARGET.Owner != "mallory"',
            "RequestGPUs > 0 && JobUniverse == 5",
            "!isUndefined(TARGET.ProjectName)",
            'stringListSize(Groups) == 2 && splitUserName(User)[0] != "x"',
            '!Shut || userMap("map", Owner) == "b"',
        )
    ),
    *((start, UNKNOWN) for start in ('userMap("map", "a") =?= "b"', 'eval("Shut")', "random(2) == 1", "ourOwn()")),
    ("MY.GPUs > 1", RESERVED),
    ("DynamicSlot =?= true || NumDynamicSlots < 3", {"free": 3, "stranded": 1}),
    ('SlotType == "Dynamic" || GPUs - TARGET.RequestGPUs >= 2', {"free": 2, "stranded": 2}),
]
ROUNDED = {
    "ConsumptionCpus": expr("quantize(target.RequestCpus,{ 1 })"),
    "ConsumptionMemory": expr("quantize(target.RequestMemory,{ 128 })"),
    "ConsumptionDisk": expr("quantize(target.RequestDisk,{ 1024 })"),
    "ConsumptionGPUs": expr("target.RequestGPUs"),
}
HEALTH = {"Requirements": expr("Healthy && START && WithinResourceLimits"), "Healthy": expr("min({Ecc, Scratch, 1})")}
POLICIES = [
    *(({"Start": expr(start)}, expected) for start, expected in STARTS),
    ({"Start": None}, CLOSED),
    ({"Requirements": False}, CLOSED),
    ({"Requirements": expr("false && RunningCODJob")}, CLOSED),
    ({"Requirements": expr("InService && START")}, CLOSED),
    ({"Requirements": expr('START && TARGET.Owner == "bo"')}, RESERVED),
    ({"WithinResourceLimits": expr(f"{LIMITS} && MY.Shut")}, CLOSED),
    (
        {"WithinResourceLimits": expr("DynamicSlot =?= true || MY.Memory - TARGET.RequestMemory > 16000")},
        {"free": 2, "stranded": 2},
    ),
    (HEALTH | {"Ecc": False}, CLOSED),
    (HEALTH | {"Ecc": True}, FREE),
    (HEALTH | {"Cpus": 0}, {"stranded": 4}),
    (ROUNDED, FREE),
    (ROUNDED | {"ConsumptionCpus": 8}, {"free": 2, "stranded": 2}),
    (ROUNDED | {"ConsumptionCpus": expr("Cpus")}, {"free": 1, "stranded": 3}),
    (ROUNDED | {"ConsumptionMemory": expr("5000 * target.RequestGPUs")}, {"free": 3, "stranded": 1}),
    (ROUNDED | {"ConsumptionDisk": 10**8}, {"free": 1, "stranded": 3}),
    (ROUNDED | {"ConsumptionGPUs": 2}, {"free": 2, "stranded": 2}),
    (ROUNDED | {"ConsumptionCpus": expr("MY.Missing")}, CLOSED),
]


def with_start(start, **more):
    return slot(**AD | {"Start": expr(start)} | more)


@pytest.mark.parametrize(("attributes", "expected"), POLICIES, ids=lambda value: str(value)[-60:])
def test_a_slot_is_counted_by_the_jobs_that_it_takes(attributes, expected):
    assert counts([slot(**AD | attributes)]) == expected


@pytest.mark.parametrize(
    "start", ["Loop", "((", "(" * 5000 + "false" + ")" * 5000, "!" * 20_000 + "true", "N0"], ids=lambda text: text[:9]
)
def test_what_cannot_be_evaluated_is_unknown_with_a_finding(start):
    ads = [with_start(start, **{f"N{n}": expr(f"N{n + 1} + N{n + 1}") for n in range(60)})]
    assert (counts(ads), codes(ads)) == (UNKNOWN, {"requirements_unknown"})


def test_only_a_start_that_depends_on_the_job_is_kept_for_a_caveat():
    starts = ["!Rule || TARGET.X", 'TARGET.Owner != "mallory"']
    assert [observed([with_start(start)]).nodes[0].slots[0].start for start in starts] == [None, starts[1]]


def test_a_reserved_slot_names_its_projects_but_never_its_users():
    def owners(start):
        (node,) = observed([with_start(start, available=[B]), job("slot1_1", [A])]).nodes
        return {tuple(device.owners) for device in node.devices}

    assert owners('Owner == "bo" || stringListMember(ProjectName, Groups)') == {("a", "b")}
    assert owners('Owner == "bo"') == {("certain jobs (see START)",)}


def test_a_health_check_that_has_not_reported_is_named():
    (finding,) = observed([with_start("NODE_IS_HEALTHY =?= true")]).nodes[0].findings
    assert (finding.code, finding.evidence["attributes"]) == ("start_attribute_missing", ["node_is_healthy"])


def test_a_setting_adds_attributes_to_the_ordinary_job():
    ads = [with_start('TARGET.GPUJobLength == "short"', Disk=5000)]
    assert counts(ads, ordinary_job={"GPUJobLength": "short", "RequestDisk": 1000}) == FREE


def test_a_backfill_slot_that_fails_its_health_check_offers_nothing():
    assert counts([slot(), backfill(**HEALTH, Ecc=False)]) == FREE


def test_the_clock_is_that_of_the_dump_not_of_each_ad():
    assert (
        counts([with_start(f"time() < {NOW}", LastHeardFrom=NOW - 99), slot("n", [], host="n", detected=[])]) == CLOSED
    )


def test_a_constant_start_needs_no_classad_library(monkeypatch):
    def lacking():
        raise CannotEvaluate("needs the htcondor package")

    monkeypatch.setattr(expressions, "library", lacking)
    starts = (True, False, expr("Cpus > 1"))
    assert [counts([slot(**AD, Start=start)]) for start in starts] == [FREE, CLOSED, UNKNOWN]


def test_a_jobs_own_requirements_can_be_evaluated_against_a_slot():
    machine = {"availablegpus": [expr("one"), expr("two")], "one": {"Capability": 8.0}, "two": {"Capability": 7.0}}
    wanted = {"requiregpus": expr("Capability >= 8"), "requestgpus": 1}
    source = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs)"
    assert Evaluation(source, wanted, machine).value(NOW) == 1
