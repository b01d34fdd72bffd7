"""What tests/cases/slurm does not show."""

import pytest

from tests.ingest_slurm.builders import NOW, Site, job, node, partition, reservation

LIMITED = [partition(qos={"assigned": "small"})]
FROM_REST = {"plugin": {"type": "openapi/slurmctld"}, "client": {"user": "root"}}
ALL_UNKNOWN = {"unknown/usage_unknown": 4}


def small(limit, used=0):
    return [{"name": "small", "group": {"gres/gpu": limit}, "used": {"": {"gres/gpu": used}}}]


@pytest.mark.parametrize(
    ("site", "counts", "code"),
    [
        (lambda: Site(node(state="IDLE+SOMETHING_NEW")), ALL_UNKNOWN, "unknown_state"),
        (lambda: Site(node(state="UNKNOWN")), ALL_UNKNOWN, "unknown_state"),
        (lambda: Site(node(gres="gpu:a100:no_consume:4")), ALL_UNKNOWN, "unknown_state"),
        (lambda: Site(partitions=[partition(flags=["SOMETHING_NEW"])]), ALL_UNKNOWN, "unknown_state"),
        (lambda: Site(node(used="")), ALL_UNKNOWN, "usage_unknown"),
        (lambda: Site(partitions=None), ALL_UNKNOWN, "partitions_unreadable"),
        (lambda: Site(node(partitions=["gpu", "hidden"])), ALL_UNKNOWN, "partitions_unreadable"),
        (lambda: Site(partitions=[partition(partition={})]), ALL_UNKNOWN, "partitions_unreadable"),
        (lambda: Site(partitions=LIMITED), ALL_UNKNOWN, "qos_unreadable"),
        (lambda: Site(node(state="IDLE+PLANNED"), jobs=None), ALL_UNKNOWN, "private_data"),
        (lambda: Site(reservations=[reservation(node_list="a[9-1]")]), ALL_UNKNOWN, "malformed_object"),
        (lambda: Site(node(alloc_cpus="many")), {"unknown/malformed_object": 4}, "malformed_object"),
        (lambda: Site(slurm_conf={"PrivateData": ["jobs"]}, meta=FROM_REST), {"free": 4}, "private_data"),
        (lambda: Site(reservations=None), {"free": 4}, "reservations_unreadable"),
        (lambda: Site(slurm_conf={"PrivateData": "reservations"}), {"free": 4}, "private_data"),
        (lambda: Site(node(used="gpu:a100:1", alloc_cpus=1)), {"free": 3, "allocated": 1}, "private_data"),
        (lambda: Site(node(state="IDLE+RESERVED")), {"reserved/promised": 4}, "private_data"),
        (lambda: Site(node(gres="gpu:a100:4,tpu:2")), {"free": 4}, "uncounted_accelerator"),
        (lambda: Site(node(state="DOWN+NOT_RESPONDING")), {"unavailable/down": 4}, "node_down"),
    ],
)
def test_what_cannot_be_seen_is_never_open_without_a_word(site, counts, code):
    assert (site().counts, code in site().codes) == (counts, True)


def planned(seconds):
    return [job(state="PENDING", state_reason="Resources", scheduled_nodes="a", start_time=NOW + seconds)]


def cores(ids):
    return [reservation(core_specializations=[{"node": "a", "core": ids}])]


@pytest.mark.parametrize(
    ("site", "counts"),
    [
        (lambda: Site(node(state="IDLE+CLOUD+DYNAMIC_NORM")), {"free": 4}),
        (lambda: Site(node(partitions=[])), {"unavailable/no_partition": 4}),
        (lambda: Site(node(threads=2, alloc_cpus=11), jobs=[job(nodes="a")]), {"free": 2, "stranded/cpu": 2}),
        (lambda: Site(node(specialized_memory=63800)), {"free": 1, "stranded/memory": 3}),
        (lambda: Site(partitions=[partition(maximums={"cpus_per_node": 3})]), {"free": 3, "stranded/cpu": 1}),
        (lambda: Site(partitions=[partition(minimums={"nodes": 2})]), {"reserved/prioritized": 4}),
        (lambda: Site(partitions=[partition(qos={"allowed": "long"})]), {"reserved/prioritized": 4}),
        (
            lambda: Site(partitions=[partition(groups={"allowed": "all"})], settings={"ordinary_groups": ["all"]}),
            {"free": 4},
        ),
        (lambda: Site(partitions=LIMITED, settings={"unlimited_qos": ["sm*"]}), {"free": 4}),
        (lambda: Site(node(), node("b"), partitions=LIMITED, qos=small(6, 1)), {"free": 5, "stranded/qos_limit": 3}),
        (lambda: Site(partitions=LIMITED, qos=small(1), slurm_conf={"AccountingStorageEnforce": "none"}), {"free": 4}),
        (lambda: Site(jobs=[job(nodes="a", shared=["user"])]), {"reserved/promised": 4}),
        (lambda: Site(jobs=planned(200)), {"reserved/promised": 4}),
        (lambda: Site(jobs=planned(900)), {"free": 4}),
        (lambda: Site(jobs=planned(900), slurm_conf={"SchedulerType": "sched/builtin"}), {"reserved/promised": 4}),
        (lambda: Site(reservations=[reservation(200, flags=["MAINT"])]), {"unavailable/maintenance": 4}),
        (lambda: Site(reservations=[reservation(-4000)]), {"free": 4}),
        (lambda: Site(node(state="IDLE+RESERVED"), reservations=cores("0-13")), {"free": 2, "stranded/cpu": 2}),
        (lambda: Site(node(used="gpu:a100:1(IDX:0),mps:30(-/100,30/100,0/100,0/100)")), {"free": 2, "allocated": 2}),
        (lambda: Site(node(used="gpu:a100:0,shard:2")), {"free": 2, "allocated": 2}),
        (lambda: Site(node(gres="gpu:4(S:0-1)", used="gpu:(null):3(IDX:0,2-3)")), {"free": 1, "allocated": 3}),
        (lambda: Site(jobs=[job(nodes="a", gres_detail=["gpu:a100:2(IDX:0-1)"])]), {"free": 2, "allocated": 2}),
        (lambda: Site(jobs=[job(state="COMPLETED", nodes="a", gres_detail=["gpu:a100:2"])]), {"free": 4}),
    ],
)
def test_counts(site, counts):
    assert site().counts == counts


def test_the_limits_that_slurmdbd_lists_are_held_against_the_running_jobs():
    limits = {"max": {"tres": {"total": [{"type": "gres", "name": "gpu", "count": 2}]}}}
    running = job(nodes="a", gres_detail=["gpu:a100:1"], tres_alloc_str="cpu=1,gres/gpu=1")
    site = Site(node(used="gpu:a100:1"), partitions=LIMITED, jobs=[running], qos=[{"name": "small", "limits": limits}])
    assert site.counts == {"free": 1, "allocated": 1, "stranded/qos_limit": 2}


@pytest.mark.parametrize(
    ("gres", "features", "labels"),
    [
        ("gpu:nvidia_h100_80gb_hbm3:8(S:0-1)", [], ["H100 80 GB"]),
        ("gpu:a100:4", ["ib", "a100-80gb"], ["A100 80 GB"]),
        ("gpu:tesla:2", ["v100", "gpumem32"], ["V100 32 GB"]),
        ("gpu:2", ["v100", "t4"], ["unknown model"]),
        ("gpu:a100:1,gpu:1g.10gb:7", [], ["A100", "A100 1g.10gb"]),
    ],
)
def test_a_model_comes_from_the_type_or_the_features(gres, features, labels):
    [facts] = Site(node(gres=gres, used="gpu:0", features=features)).observation.nodes
    assert [device.label for device in facts.devices] == labels


def test_a_holder_has_the_job_id_that_exporters_use_and_the_name_that_squeue_shows():
    shares = ["gpu:a100:3(IDX:0-2)", "gpu:a100:1(IDX:0)"]
    task = job(17, array_job_id=12, array_task_id=3, account="nlp", nodes="n[1-2]", gres_detail=shares)
    site = Site(node("n1", used="gpu:a100:3"), node("n2", used="gpu:a100:2"), jobs=[task])
    held = [
        [(h.id, h.workload, h.user, h.project, h.units["gpu:a100"]) for h in n.holders] for n in site.observation.nodes
    ]
    assert held == [
        [("17", "12_3", "bob", "nlp", 3)],
        [("17", "12_3", "bob", "nlp", 1), ("(not listed)", "", None, None, 1)],
    ]


def test_a_waiting_job_counts_for_each_node_and_task_and_a_held_one_not_at_all():
    asks = {"state": "PENDING", "tres_per_node": "gres/gpu:a100:2", "node_count": 2, "state_reason": "Priority"}
    jobs = [
        job(1, **asks, array_job_id=1, array_task_string="1-5:2%1"),
        job(2, **asks | {"state_reason": "JobHeldUser"}),
        job(3, "PENDING", tres_per_job="gres:gpu:8", node_count=1),
        job(4, "PENDING"),
    ]
    waiting = Site(jobs=jobs).observation.waiting
    assert [(each.workload, each.jobs, each.shape.gpus, each.shape.model) for each in waiting] == [
        ("1", 6, 2, "A100"),
        ("3", 2, 4, None),
    ]
