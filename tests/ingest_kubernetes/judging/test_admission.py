import pytest

from gputally.fit import JobShape
from tests.harness import node, pod
from tests.ingest_kubernetes.judging.builders import (
    GPU,
    Saved,
    job,
    lead,
    quota,
    storage_class,
    template,
    thing,
    volume_claim,
)

GPUS = f"requests.{GPU}"


def limit_range(name="limits", **limit):
    return thing("LimitRange", name, "default", spec={"limits": [{"type": "Container", **limit}]})


def asking(**resources):
    return thing("Pod", "p", spec={"containers": [{"name": "main", "resources": resources}]})


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"requests": {GPU: 1}}, f"set limits.{GPU} to 1"),
        ({"limits": {GPU: "500m"}}, "whole number"),
        ({"limits": {"gpu": 1}}, "no resource named gpu"),
        ({"requests": {"cpu": 2}, "limits": {"cpu": 1}}, "above its limit of 1 CPU"),
    ],
)
def test_the_api_server_refuses_these_requests(resources, words):
    [reason] = Saved(node("a")).fit(asking(**resources)).why_not
    assert (reason.reason, words in reason.message) == ("refused", True), reason


def test_limit_ranges_that_disagree_make_it_unknown():
    ranges = [limit_range(name, default={"cpu": cpu}) for name, cpu in (("a", 1), ("b", 100))]
    assert Saved(node("a"), *ranges).lead(asking(limits={GPU: 1})) == "unknown"


def test_the_default_priority_class_puts_a_pod_in_a_quotas_scope():
    scope = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["usual"]}]}
    objects = node("a"), quota({GPUS: 0}, scopeSelector=scope)
    assert Saved(*objects).lead(job()) == "yes"
    assert Saved(*objects, thing("PriorityClass", "usual", value=5, globalDefault=True)).lead(job()) == "quota"


def test_all_documents_count_against_one_quota():
    site = Saved(node("a"), quota({GPUS: 6}, {GPUS: 1}))
    assert (site.fit(job(2)).placements, site.lead(job(3), job(3, name="other"))) == (2, "quota")


def test_a_statefulsets_claims_count_against_the_storage_quota():
    site = Saved(node("a"), storage_class("fast", "csi.example.org"), quota({"requests.storage": "5Gi"}))
    claims = [volume_claim("data", "fast", "2Gi")]
    sets = [
        thing("StatefulSet", "s", spec={"replicas": n, "template": template(), "volumeClaimTemplates": claims})
        for n in (2, 3)
    ]
    assert [site.lead(each) for each in sets] == ["yes", "quota"]


def test_a_file_may_bring_its_own_namespace():
    site, made = Saved(node("a")), pod("p", namespace="new")
    assert (site.lead(made), site.lead(thing("Namespace", "new"), made)) == ("refused", "yes")


def test_pod_security_refuses_the_hosts_network():
    guarded = thing("Namespace", "default", labels={"pod-security.kubernetes.io/enforce": "baseline"})
    assert [Saved(node("a"), guarded).lead(job(hostNetwork=each)) for each in (False, True)] == ["yes", "refused"]


def test_a_bare_dump_names_what_was_not_checked_and_doubts_what_the_job_names():
    site = Saved(node("a"), bare=True)
    answer = site.fit(job())
    assert answer.verdict == "yes" and "resourcequotas (not in the dump)" in answer.caveats[0]
    named = job(runtimeClassName="kata"), job(priorityClassName="high"), job(queue="gpus")
    assert {site.lead(each) for each in named} == {"unknown"}


def test_a_quota_that_is_malformed_or_was_refused_is_not_taken_for_none():
    assert Saved(node("a"), quota({GPUS: "many"})).lead(job()) == "unknown"
    refusal = {"kind": "Error", "message": 'resourcequotas is forbidden: cannot list resource "resourcequotas"'}
    site = Saved(node("a"), refusal)
    assert "resourcequotas (kubectl was refused" in site.fit(job()).caveats[0] and not site.observation.report.degraded


def test_flags_get_the_namespaces_defaults_and_its_quota():
    site = Saved(node("a"), limit_range(default={"memory": "64Gi"}), quota({GPUS: 7, "limits.cpu": 99}, {GPUS: 1}))
    judged = site.ask(shape=JobShape(gpus=2, cpu="4"), namespace="default", copies=2)
    assert (judged.answer.verdict, judged.answer.placements, judged.shape.memory) == ("yes", 3, "64Gi")
    outcomes = [site.ask(shape=JobShape(), namespace="default", copies=copies) for copies in (7, 8)]
    assert [(lead(each.answer), each.hopeless) for each in outcomes] == [("quota", False), ("quota", True)]
    assert lead(site.ask(shape=JobShape(), namespace="nowhere").answer) == "refused"
