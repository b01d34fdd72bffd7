"""What ads say about each GPU, for the situations that the saved cases do not hold."""

import json

import pytest

from gputally_ingest_htcondor.reading import observe
from gputally_runtime.settings import Settings, SourceSpec
from tests.ingest_htcondor.builders import (
    IDS,
    NOW,
    A,
    B,
    C,
    D,
    backfill,
    card,
    codes,
    counts,
    counts_of,
    expr,
    job,
    nested,
    observed,
    slot,
)

OLD = {"LastHeardFrom": NOW - 700}
BUSY = [slot(available=[B, C, D]), job("slot1_1", [A])]
STATIC = {"SlotType": "Static"}
UNNAMED = {"DetectedGPUs": 4, "AssignedGPUs": None, "AvailableGPUs": None, "TotalGPUs": 4}
ELSEWHERE = slot(host="other", assigned=[], detected=[])


def pilot(host, ids=("CUDA0",), **attributes):
    flat = {"CUDADeviceName": "Tesla T4", **dict.fromkeys(map(nested, ids))}
    return slot("slot1", ids, detected=ids, host=host, **flat | attributes)


SITUATIONS = {
    "a child that vanished before its parent updated": ([slot(available=[B, C, D])], {"free": 3, "unknown": 1}),
    "a child that came before its parent updated": ([slot(), job("slot1_1", [A])], {"free": 3, "allocated": 1}),
    "a child without its parent": ([job("slot1_1", [A])], {"allocated": 1, "unknown": 3}),
    "a child that is not claimed yet": (
        [slot(available=[B, C, D]), job("slot1_1", [A], State="Unclaimed")],
        {"free": 3, "unknown": 1},
    ),
    "a backfill child whose ad is missing": (
        [slot(), backfill(available=[A, B, C], ChildGPUs=[1])],
        {"free": 3, "unknown": 1, "backfill_available": 3},
    ),
    "only the backfill slot's ad": ([backfill(TotalSlots=2)], {"unknown": 4}),
    "a suspended job": (
        [BUSY[0], job("slot1_1", [A], Activity="Suspended")],
        {"free": 3, "allocated": 1},
    ),
    "a preempting static slot": ([slot("slot1", [A], detected=[A], State="Preempting", **STATIC)], {"allocated": 1}),
    "a matched static slot": ([slot("slot1", [A], detected=[A], State="Matched", **STATIC)], {"unknown": 1}),
    "a static slot starts one job": ([slot(**STATIC)], {"free": 1, "stranded": 3}),
    "a claimed partitionable slot holds nothing": ([slot(State="Claimed"), BUSY[1]], {"allocated": 1, "unknown": 3}),
    "Owner state": ([slot(State="Owner")], {"owner": 4}),
    "drained": ([slot(State="Drained", Start=None)], {"draining": 4}),
    "false Requirements": ([slot(Start=None, Requirements=False)], {"start_false": 4}),
    "a broken slot": ([slot(SlotBrokenReason="cannot clean up")], {"broken": 4}),
    "a broken child": (
        [BUSY[0], job("slot1_1", [A], State="Unclaimed", SlotBrokenReason="stuck")],
        {"free": 3, "broken": 1},
    ),
    "a hibernating machine": ([slot(Offline=True, **OLD), ELSEWHERE], {"offline": 4}),
    "an absent machine's jobs are gone": ([ad | {"Absent": True} for ad in BUSY], {"absent": 4}),
    "an absent child of a live machine": ([slot(), job("slot1_1", [A], Absent=True)], {"free": 4}),
    "silent for two intervals": ([*(ad | OLD for ad in BUSY), ELSEWHERE], {"unknown": 4}),
    "silent for less": ([slot(LastHeardFrom=NOW - 590), ELSEWHERE], {"free": 4}),
    "one silent slot of a live machine": (
        [slot("slot1", [A, B]), slot("slot2", [C, D], **OLD)],
        {"free": 2, "unknown": 2},
    ),
    "a child whose end was never reported": ([slot(), job("slot1_1", [A], **OLD)], {"free": 4}),
    "a silent child that its parent vouches for": ([BUSY[0], BUSY[1] | OLD], {"free": 3, "allocated": 1}),
    "a torn read of a draining machine": ([BUSY[0] | {"State": "Drained"}], {"draining": 4}),
    "the same ads twice": (
        [BUSY[0] | {"LastHeardFrom": NOW + 1}, slot(), BUSY[1], BUSY[1]],
        {"free": 3, "allocated": 1},
    ),
    "too little memory": ([slot(Memory=300)], {"free": 2, "stranded": 2}),
    "no disk": ([slot(Disk=0)], {"stranded": 4}),
    "in no slot": ([slot(assigned=[A], TotalSlots=1)], {"free": 1, "in_no_slot": 3}),
    "in no slot, by ads without totals": ([slot(assigned=[A])], {"free": 1, "in_no_slot": 3}),
    "perhaps in a slot whose ad is missing": ([slot(assigned=[A], TotalSlots=2)], {"free": 1, "unknown": 3}),
    "offline by its whole UUID": (
        [slot(available=[B, C, D], OfflineGPUs=f"{A}-4445-5667-899a-abbccddeeff0")],
        {"free": 3, "offline": 1},
    ),
    "offline, as a list": ([slot(available=[C, D], OfflineGPUs=[A, B])], {"free": 2, "offline": 2}),
    "offline but still listed": ([slot(OfflineGPUs=A)], {"free": 3, "offline": 1}),
    "every share of an offline GPU": (
        [slot("slot1", [A, B, A, B], [B, B], detected=[A, B, A, B], OfflineGPUs=A)],
        {"free": 2, "offline": 2},
    ),
    "backfill by name": (
        [slot(), slot("backfill2", available=[A, B, C]), job("backfill2_1", [D])],
        {"free": 3, "backfill": 1, "backfill_available": 3},
    ),
    "the attribute outranks the name": ([job("backfill2_1", IDS, BackfillSlot=False)], {"allocated": 4}),
    "a host's name marks nothing": ([job("slot1_1", IDS, host="backfill.example.org")], {"allocated": 4}),
    "a child is backfill if its parent is": (
        [slot(), backfill("slot2", available=[]), job("slot2_1", IDS)],
        {"backfill": 4},
    ),
    "a closed backfill slot": ([slot(), backfill(Start=False)], {"free": 4}),
    "two startds with their own GPUs and start times": (
        [
            slot("slot1", [A, B], host="one@m", DaemonStartTime=NOW - 9),
            slot("slot1", [C, D], [D], host="two@m"),
            job("slot1_1", [C], host="two@m"),
        ],
        {"free": 3, "allocated": 1},
    ),
    "two startds that offer the same GPUs": (
        [slot(host="one@m"), slot(available=[B, C, D], host="two@m"), job("slot1_1", [A], host="two@m")],
        {"free": 3, "allocated": 1},
    ),
    "two startds that differ only in their slots' prefix": (
        [slot("a1", [A, B], MyAddress="<1>"), slot("b1", [C, D], MyAddress="<2>", DaemonStartTime=NOW - 9)],
        {"free": 4},
    ),
    "a slot from before a restart with another layout": (
        [
            slot(DaemonStartTime=NOW - 9, MyAddress="<2>"),
            job("slot2", [A], LastHeardFrom=NOW - 60, MyAddress="<1>", **STATIC),
        ],
        {"free": 4},
    ),
    "glideins that each call their GPU CUDA0": (
        [slot("slot1", ["CUDA0"], detected=["CUDA0"], host=f"{n}@m", **card("CUDA0", DeviceUuid=n)) for n in "xy"],
        {"free": 2},
    ),
    "pilots whose flat properties give the UUID": (
        [pilot(f"{n}@m", CUDADeviceUuid=n) for n in "xy"],
        {"free": 2},
    ),
    "pilots whose flat properties give the bus": (
        [pilot(f"{n}@m", CUDADevicePciBusId=n) for n in "xy"],
        {"free": 2},
    ),
    "pilots that number one card differently": (
        [pilot("x@m", CUDADeviceUuid="u"), pilot("y@m", ["CUDA1"], CUDADeviceUuid="u")],
        {"free": 1},
    ),
    "pilots with two cards each": (
        [pilot(f"{n}@m", ["CUDA0", "CUDA1"], CUDA0DeviceUuid=f"{n}0", CUDA1DeviceUuid=f"{n}1") for n in "xy"],
        {"free": 4},
    ),
    "one-slot pilots before 9.7": (
        [
            slot(f"glidein_{n}_1", [gpu], detected=[gpu], TotalSlots=1, CondorVersion="$V: 9.0.17 $", **STATIC)
            for n, gpu in enumerate([A, B])
        ],
        {"free": 2},
    ),
    "disk for two jobs": ([slot(Disk=2_500_000)], {"free": 2, "stranded": 2}),
    "a static slot with less than the default disk": ([slot(Disk=300_000, **STATIC)], {"stranded": 4}),
    "no DetectedGPUs": ([ad | {"DetectedGPUs": None} for ad in BUSY], {"free": 3, "allocated": 1}),
    "no AvailableGPUs": ([BUSY[0] | {"AvailableGPUs": None}, BUSY[1]], {"free": 3, "allocated": 1}),
    "no AvailableGPUs, and a torn read": ([BUSY[0] | {"AvailableGPUs": None}], {"free": 3, "unknown": 1}),
    "AvailableGPUs evaluated": ([slot(AvailableGPUs=[{"id": A}])], {"free": 1, "unknown": 3}),
    "a number of GPUs without ids": (
        [slot(GPUs=3, TotalSlotGPUs=4, **UNNAMED), job("slot1_1", [], GPUs=1, **UNNAMED)],
        {"free": 3, "allocated": 1},
    ),
    "a machine without GPUs": ([slot(assigned=[], DetectedGPUs=0, TotalGPUs=0)], {}),
    "only the daemon's ad": (
        [{"MyType": "StartD", "Name": "m", "DetectedGPUs": [expr(nested(A))], **card(A)}],
        {"unknown": 1},
    ),
    "other daemons' ads": ([slot(), {"MyType": "DaemonMaster", "Name": "m", "Machine": "m"}], {"free": 4}),
    "owners of one slot only": (
        [slot("slot1", [A], PrioritizedProjects="p, q"), slot("slot2", [B, C, D], PrioritizedProjects=" ")],
        {"reserved": 1, "free": 3},
    ),
    "a reason that the pool does not act on": ([slot(PreventJobsReason="x")], {"free": 4}),
    "a reason that lets only admins in": (
        [slot(PreventJobsReason="x", Start=expr("PreventJobsReason is undefined || TARGET.IsAdmin"))],
        {"start_false": 4},
    ),
}


def recased(value, change):
    if isinstance(value, dict):
        return {change(name): recased(inner, change) for name, inner in value.items()}
    return [recased(inner, change) for inner in value] if isinstance(value, list) else value


@pytest.mark.parametrize("situation", SITUATIONS)
def test_each_gpu_is_in_the_right_state_whatever_the_order_and_case_of_the_ads(situation):
    ads, expected = SITUATIONS[situation]
    assert counts(ads) == expected
    assert observed(recased(ads[::-1], str.upper)).nodes == observed(ads).nodes


@pytest.mark.parametrize(
    "damage",
    [
        {"State": None},
        {"State": "Sleepy"},
        {"State": 7},
        {"AssignedGPUs": 5},
        {"AvailableGPUs": 3},
        {"AvailableGPUs": [3]},
        {"DetectedGPUs": {"a": 1}},
        {"Cpus": "many"},
        {"Memory": 1e300},
        {"GPUs": [1]},
        {"Name": None},
        {"PrioritizedProjects": expr("Unknown")},
    ],
    ids=str,
)
def test_a_malformed_ad_makes_only_its_machine_unknown(damage):
    ads = [slot(**damage), slot(host="other")]
    assert counts(ads) == {"unknown": 4, "free": 4}
    assert codes(ads) == {"malformed_object"}


def test_a_machine_whose_gpus_cannot_even_be_listed_is_still_reported():
    (node,) = observed([slot(DetectedGPUs={}, AssignedGPUs={})]).nodes
    assert [finding.code for finding in node.findings] == ["malformed_object"]


def test_an_ad_without_any_name_is_reported_and_the_rest_counted():
    observation = observed([slot(Name=None, Machine=None), slot(host="other")])
    assert counts_of(observation.nodes) == {"free": 4}
    assert [finding.code for finding in observation.report.findings] == ["malformed_object"]


def test_an_overlap_is_a_finding_only_if_nobody_is_leaving():
    both = [*BUSY, backfill(available=[B, C, D])]
    assert codes([*both, job("backfill2_1", [A], BackfillSlot=True)]) == {"double_booked"}
    assert codes([*both, job("backfill2_1", [A], BackfillSlot=True, State="Preempting")]) == set()


def test_a_gpu_is_in_no_slot_if_the_slots_at_hand_have_all_the_cores():
    assert counts([slot(assigned=[A], TotalSlots=2, TotalCpus=16, TotalSlotCpus=16)]) == {"free": 1, "in_no_slot": 3}


def test_the_sites_attribute_names_are_settings():
    ads = [slot(Owners="p"), slot("slot2", Scavenger=True), slot("opp3"), slot(host="n", Closed="x", Start=None)]
    names = {"owners_attribute": "owners", "backfill_attribute": "Scavenger", "prevent_jobs_attribute": "Closed"}
    observation = observed(ads, backfill_slot_names=["OPP*"], **names)
    assert counts_of(observation.nodes) == {"reserved": 4, "backfill_available": 4, "start_false": 4}
    assert [each.name for each in observation.nodes[0].slots if not each.backfill] == ["slot1@m"]


MIG = ["MIG-1", "MIG-2"]
NO_CARDS = dict.fromkeys(map(nested, [A, "CUDA0", "CUDA1"]))
V100 = "Tesla V100-PCIE-16GB"


def alone(ids, **attributes):
    return [slot("slot1", ids, detected=ids, **attributes)]


@pytest.mark.parametrize(
    ("ads", "labels", "cards"),
    [
        (alone([A, B], **card(B, V100, 16160)), ["A100 80 GB", "V100 16 GB"], 2),
        (alone([A, A]), ["A100 80 GB (fractional)"], 1),
        (alone([A] * 4, **card(A, memory=20262, DeviceMemoryMb=81051)), ["A100 20 GB (fractional)"], 1),
        (alone([A], **NO_CARDS, CUDADeviceName="Tesla T4", CUDAGlobalMemoryMb=15110), ["T4 16 GB"], 1),
        (
            alone(["CUDA0", "CUDA1"], **NO_CARDS, CUDA0DeviceName="Tesla T4", CUDA1DeviceName=V100),
            ["T4 16 GB", "V100 16 GB"],
            2,
        ),
        ([slot("slot1", [A], detected=[A, B], OfflineGPUs=B)], ["A100 80 GB"] * 2, 2),
        (
            [slot("slot1", [A, B], detected=[A, B, C], GPUs_Capability=7.0, **card(B, V100, 16160))],
            ["A100 80 GB", "V100 16 GB", "unknown model"],
            3,
        ),
        (
            [*alone([A], **NO_CARDS), {"MyType": "StartD", "Name": "m", **card(A, "NVIDIA L40S", 45468)}],
            ["L40S 48 GB"],
            1,
        ),
        (
            alone(
                MIG,
                **card(MIG[0], "NVIDIA A100-SXM4-80GB MIG 1g.10gb", 9728, DevicePciBusId="1"),
                **card(MIG[1], "NVIDIA A100-SXM4-80GB MIG 3g.40gb", 40192, DevicePciBusId="1"),
            ),
            ["A100 1g.10gb", "A100 3g.40gb"],
            1,
        ),
        (alone(MIG[:1], **card(MIG[0], memory=9728)), ["A100 10 GB (partition)"], None),
        (alone(["MIG-GPU-a/1/0", "MIG-GPU-a/2/0"]), ["A100 80 GB (partition)"] * 2, 1),
    ],
)
def test_each_unit_has_its_own_model_kind_and_memory(ads, labels, cards):
    (node,) = observed(ads).nodes
    assert ([device.label for device in node.devices], node.physical_gpus) == (labels, cards)


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({"RemoteOwner": "bo@x", "RemoteProject": "p", "ProjectName": "q"}, ("bo@x", "p", None)),
        ({"RemoteOwner": "bo.b@x", "AccountingGroup": "chem.lab.bo.b@x"}, ("bo.b@x", "chem.lab", None)),
        ({"RemoteOwner": "bo.b@x", "AccountingGroup": "bo.b@x"}, ("bo.b@x", None, None)),
        ({"DeviceGPUsAverageUsage": 1.41}, (None, None, None)),
        ({"GPUsAverageUsage": 1.41}, (None, None, 0.7)),
        ({"GPUsAverageUsage": 0.19}, (None, None, 0.05)),
        ({"GPUsAverageUsage": 0.2}, (None, None, 0.1)),
        ({"DeviceGPUsAverageUsage": 1.41, "GPUsAverageUsage": 0.0}, (None, None, 0)),
        ({"GPUsAverageUsage": 3.5}, (None, None, 1)),
        ({"GPUsAverageUsage": expr("A / B")}, (None, None, None)),
    ],
)
def test_a_holder_has_its_user_project_and_utilisation_per_gpu(attributes, expected):
    (holder,) = observed([job("slot1_1", [A, B], **attributes)]).nodes[0].holders
    assert (holder.user, holder.project, holder.utilisation) == expected


def test_a_refresh_that_changes_nothing_gives_the_same_facts():
    def facts(time, usage):
        start = expr("time() > 5 && TARGET.X")
        return observed([ad | {"LastHeardFrom": time, "GPUsAverageUsage": usage, "Start": start} for ad in BUSY]).nodes

    assert facts(NOW, 0.501) == facts(NOW + 300, 0.509)


def test_each_file_is_judged_as_of_its_own_time(tmp_path):
    for name, time in (("old", NOW - 10**6), ("new", NOW)):
        (tmp_path / name).write_text(json.dumps([slot(host=name, LastHeardFrom=time, DaemonStartTime=1)]))
    spec = SourceSpec(name="pool", type="htcondor", files=[str(tmp_path / "old"), str(tmp_path / "new")])
    observation = observe(spec, Settings())
    assert counts_of(observation.nodes) == {"free": 8}
    assert observation.report.dump_time.timestamp() == NOW


def test_no_claim_id_leaves_a_dump():
    secret = "<127.0.0.1:9618>#1#2#s3cret"
    private = dict.fromkeys(("ClaimId", "Capability", "ClaimIdList", "ChildClaimIds", "PublicClaimId"), secret)
    ads = [*(ad | private for ad in BUSY), slot(host="n", State=secret, Cpus=secret, **private)]
    assert "s3cret" not in observed(ads).model_dump_json()


@pytest.mark.parametrize(("total_slots", "largest"), [(2, 3), (3, None)])
def test_the_largest_slot_is_known_only_if_no_ad_is_missing(total_slots, largest):
    ads = [slot("slot1", IDS[:3], TotalSlots=total_slots), slot("slot2", IDS[3:], TotalSlots=total_slots)]
    assert observed(ads).nodes[0].largest_slot == largest


@pytest.mark.parametrize("ads", [[], [{"MyType": "Job", "JobStatus": 1, "RequestGPUs": 1, "ClusterId": 1}]])
def test_a_dump_without_slot_ads_is_not_a_pool_without_gpus(tmp_path, ads):
    (path := tmp_path / "ads.json").write_text(json.dumps(ads))
    report = observe(SourceSpec(name="pool", type="htcondor", files=[str(path)]), Settings()).report
    assert (report.degraded, [finding.code for finding in report.findings]) == (True, ["usage_unknown"])


@pytest.mark.parametrize(("cores_left", "named"), [(0, ["submit#2.0", "submit#3.0", "submit#4.0"]), (11, [])])
def test_a_machine_names_the_largest_jobs_without_gpus_once_they_may_strand_it(cores_left, named):
    jobs = [job(f"slot1_{cores}", [], Cpus=cores, GlobalJobId=f"submit#{cores}.0#5") for cores in range(1, 5)]
    [facts] = observed([slot(Cpus=cores_left), *jobs]).nodes
    assert [other.workload for other in facts.other_jobs] == named
