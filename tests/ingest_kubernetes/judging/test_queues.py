"""The lab has no Kueue. tests/cases has answers recorded from it; these follow its documented rules."""

import pytest

from tests.harness import node
from tests.ingest_kubernetes.builders import taint
from tests.ingest_kubernetes.judging.builders import GPU, Saved, job, template, thing

NODES = node("a", 32, labels={"pool": "a"}), node("b", 32, labels={"pool": "b"})
FLAVORS = [thing("ResourceFlavor", name, spec={"nodeLabels": {"pool": name}}) for name in "ab"]


def groups(gpus, flavors="a", **limits):
    resources = [
        {"name": GPU, "nominalQuota": gpus, **limits},
        *({"name": r, "nominalQuota": "1T"} for r in ("cpu", "memory")),
    ]
    return [
        {"coveredResources": ["cpu", "memory", GPU], "flavors": [{"name": f, "resources": resources} for f in flavors]}
    ]


def queue(name, resource_groups, used=0, **spec):
    status = {"flavorsReservation": [{"name": "a", "resources": [{"name": GPU, "total": used}]}]}
    return thing(
        "ClusterQueue", name, spec={"namespaceSelector": {}, "resourceGroups": resource_groups, **spec}, status=status
    )


def site(*objects, local="gpus", **spec):
    return Saved(
        *NODES, *FLAVORS, thing("LocalQueue", local, "default", spec={"clusterQueue": "ours", **spec}), *objects
    )


def workload(name, owner="PyTorchJob", created="2026-01-01T00:00:00Z", **spec):
    made = thing(
        "Workload",
        f"w-{name}",
        "default",
        spec={"queueName": "gpus", "podSets": [{"count": 2, "template": template(4)}], **spec},
    )
    made["metadata"] |= {"ownerReferences": [{"kind": owner, "name": name}], "creationTimestamp": created}
    return made


@pytest.mark.parametrize(
    ("objects", "most"),
    [
        ([queue("ours", groups(4), 1)], 3),
        ([queue("ours", groups(4), cohort="c"), queue("theirs", groups(8), 3, cohort="c")], 9),
        (
            [queue("ours", groups(4, borrowingLimit=2), 5, cohortName="c"), queue("theirs", groups(8), cohortName="c")],
            1,
        ),
        ([queue("ours", groups(4, lendingLimit=1), cohortName="c"), queue("theirs", groups(2), 3, cohortName="c")], 3),
        (
            [
                queue("ours", groups(1), cohortName="lab"),
                thing("Cohort", "lab", spec={"parentName": "site", "resourceGroups": groups(2, borrowingLimit=4)}),
                thing("Cohort", "site", spec={"resourceGroups": groups(20)}),
            ],
            7,
        ),
    ],
)
def test_a_queue_gets_its_own_quota_and_what_it_may_borrow(objects, most):
    saved = site(*objects)
    assert (saved.lead(job(most, queue="gpus")), saved.lead(job(most + 1, queue="gpus"))) == ("yes", "queue")


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        (lambda: site(queue("ours", groups(4), namespaceSelector=None)), "no namespaceSelector"),
        (lambda: site(queue("ours", groups(4)), stopPolicy="HoldAndDrain"), "LocalQueue gpus is stopped"),
        (lambda: site(queue("ours", groups(4, "z"))), "no ResourceFlavor z"),
        (lambda: site(queue("ours", [groups(4)[0] | {"coveredResources": [GPU]}])), "no quota for cpu"),
        (
            lambda: site(queue("ours", groups(4), cohortName="c"), thing("Cohort", "c", spec={"parentName": "c"})),
            "cycle",
        ),
        (lambda: site(queue("ours", groups(4), queueingStrategy="StrictFIFO"), workload("big")), "1 job ahead"),
        (
            lambda: site(queue("ours", groups(4)), thing("ResourceFlavor", "a", spec={"nodeTaints": [taint("spot")]})),
            "taint spot",
        ),
    ],
)
def test_a_closed_queue_says_why(saved, words):
    [reason] = saved().fit(job(queue="gpus")).why_not
    assert (reason.reason, words in reason.message) == ("queue", True), reason


def test_a_flavor_keeps_the_job_to_its_nodes():
    assert [each.node for each in site(queue("ours", groups(4, "ab"), 4)).fit(job(queue="gpus")).nodes] == ["b"]


def test_a_deployments_pods_may_get_different_flavors_and_a_jobs_may_not():
    saved = site(queue("ours", groups(3, "ab")), local="default")
    assert saved.lead(thing("Deployment", "d", spec={"replicas": 5, "template": template()})) == "yes"
    assert saved.lead(job(5)) == "queue"


def test_only_kueue_starts_a_suspended_job():
    saved, jobs = site(queue("ours", groups(4))), [job(queue="gpus"), job()]
    for each in jobs:
        each["spec"]["suspend"] = True
    assert [saved.lead(each) for each in jobs] == ["yes", "queue"]


def test_a_workload_with_no_pod_is_listed_and_explained():
    saved = site(queue("ours", groups(8), 1), workload("llm"))
    assert [(each.workload, each.jobs, each.shape.gpus) for each in saved.observation.waiting] == [
        ("default/llm", 2, 4)
    ]
    assert f"has 7 {GPU} left" in saved.why("default/llm").why_not[0].message


def test_the_head_of_a_strict_queue_is_not_behind_itself():
    later = workload("second", created="2026-01-02T00:00:00Z")
    saved = site(queue("ours", groups(8), queueingStrategy="StrictFIFO"), workload("first"), later)
    assert [saved.why(f"default/{name}").verdict for name in ("first", "second")] == ["yes", "no"]


@pytest.mark.parametrize(("scheduler", "title"), [("volcano", "Volcano"), ("kai-scheduler", "KAI")])
def test_other_queues_are_said_not_to_be_checked(scheduler, title):
    answer = Saved(*NODES).fit(job(schedulerName=scheduler))
    assert (answer.verdict, answer.why_not[0].message) == (
        "unknown",
        f"{title} schedules this job, and its queue was not checked",
    )
