import pytest

from gputally.errors import NotFoundError
from tests.harness import node, pod
from tests.ingest_kubernetes.judging import builders as make
from tests.ingest_kubernetes.judging.builders import GPU, Saved, job, lead, template, thing

H100 = "NVIDIA-H100-80GB-HBM3"


def owned(made, kind, name):
    made["metadata"]["ownerReferences"] = [{"kind": kind, "name": name}]
    return made


@pytest.mark.parametrize(
    ("selector", "ending"),
    [
        ({f"{GPU}.product": "H100"}, f"No node has that value; did you mean {H100}?"),
        ({f"{GPU}.product": H100.lower()}, f"No node has that value; did you mean {H100}?"),
        ({"gpu.product": "H100"}, f"No node has that label; did you mean {GPU}.product={H100}?"),
        ({f"{GPU}.product": "B200"}, f"No node has that value; the values are {H100}"),
    ],
)
def test_a_mistyped_selector_is_named_and_can_never_start(selector, ending):
    site = Saved(node("a"), pod("typo", nodeSelector=selector), pod("right", nodeSelector={f"{GPU}.product": H100}))
    assert site.why("default/typo").why_not[0].message.endswith(ending)
    assert [each.workload for each in site.observation.waiting if each.never] == ["default/typo"]


def test_a_deployment_is_found_by_its_name_with_its_pods_and_those_that_it_lacks():
    labels = {"pod-template-hash": "abc"}
    status = {"replicas": 1, "conditions": [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]}
    replica_set = thing(
        "ReplicaSet", "web-abc", "default", labels, spec={"replicas": 3, "template": template()}, status=status
    )
    unbound = owned(pod("web-abc-1", labels=labels), "ReplicaSet", "web-abc")
    site = Saved(node("a"), unbound, owned(replica_set, "Deployment", "web"), make.quota({"pods": 2}, {"pods": 1}))
    answer = site.why("default/web")
    assert (lead(answer), answer.job.partition(",")[0]) == ("quota", "default/web: 3 pods")
    assert {(each.workload, each.jobs) for each in site.observation.waiting} == {
        ("default/web-abc-1", 1),
        ("default/web", 2),
    }


@pytest.mark.parametrize(
    ("spec", "status", "waiting"),
    [
        ({}, {"startTime": "2026-01-01T00:00:00Z", "active": 1}, [3]),
        ({"completions": 5}, {"startTime": "2026-01-01T00:00:00Z", "succeeded": 3, "active": 1}, [1]),
        ({}, {"startTime": "2026-01-01T00:00:00Z", "conditions": [{"type": "Failed", "status": "True"}]}, []),
        ({}, {}, []),
        ({"suspend": True}, {}, []),
    ],
)
def test_a_job_waits_with_the_pods_that_it_lacks(spec, status, waiting):
    made = job(4) | {"status": status}
    made["spec"] |= spec
    assert [each.jobs for each in Saved(node("a"), made).observation.waiting] == waiting


def test_a_job_that_does_not_wait_is_not_found():
    site = Saved(node("a"), pod("runs", node="a"), pod("trainer", 9))
    for name, words in (
        ("default/runs", "it has a"),
        ("default/traner", "did you mean default/trainer"),
        ("12.0", "NAMESPACE/NAME"),
    ):
        with pytest.raises(NotFoundError, match=words):
            site.why(name)


def test_hide_names_keeps_the_names_of_workloads_out():
    pods = [
        pod("alice-1", volumes=make.mounts("alice-data")),
        pod("alice-2", affinity=make.rule("podAffinity", make.HOST, "alice")),
        pod("alice-3", schedulingGates=[{"name": "alice"}]),
    ]
    site = Saved(node("a"), make.volume_claim("alice-date"), *pods, hide_names=True)
    answers = [site.why(f"default/alice-{number}") for number in (1, 2, 3)]
    assert [lead(each) for each in answers] == ["volume", "affinity", "queue"]
    assert "alice" not in str(answers)
    assert "alice-date" not in str(site.fit(pods[0]))
    with pytest.raises(NotFoundError) as error:
        site.why("default/alice")
    assert "alice-" not in str(error.value)


def test_a_job_that_no_quota_or_queue_can_ever_admit_is_marked():
    started = {"status": {"startTime": "2026-01-01T00:00:00Z"}}
    queued = [job(name=name, queue=name) for name in ("gpus", "gpu")]
    for each in queued:
        each["spec"]["suspend"] = True
    limits = make.quota({f"requests.{GPU}": 2}), thing("LocalQueue", "gpus", "default")
    site = Saved(node("a"), *limits, *queued, job(1, 2, name="two") | started, job(1, 3, name="three") | started)
    assert {each.workload: each.never for each in site.observation.waiting if each.never} == {
        "default/gpu": "default has no LocalQueue gpu",
        "default/three": "the ResourceQuota of default allows only 2 in all",
    }


def test_the_schedulers_own_words_are_given_where_nothing_else_explains_the_wait():
    refusal = {"type": "PodScheduled", "status": "False", "message": "1 node(s) exceed max volume count"}
    answer = Saved(node("a"), pod("p") | {"status": {"conditions": [refusal]}}).why("default/p")
    assert f"Kubernetes last said: {refusal['message']}" in answer.caveats
