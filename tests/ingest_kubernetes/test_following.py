"""The follower against the real API server."""

import json
import time

import pytest

from gputally_ingest_kubernetes.api.permissions import RULES
from gputally_ingest_kubernetes.doctor import diagnose
from gputally_ingest_kubernetes.reading import observe
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import node, pod, wait_until
from tests.ingest_kubernetes.builders import Counted, claim, resource_slice, taint_rule, uses
from tests.ingest_kubernetes.following import Following


def may(*resources, verbs=("list", "watch")):
    return [{"apiGroups": ["", "resource.k8s.io"], "resources": list(resources), "verbs": list(verbs)}]


def spec_of(kubeconfig):
    return SourceSpec(name="lab", type="kubernetes", kubeconfig=str(kubeconfig))


def once(kubeconfig, **kubernetes):
    settings = Settings(kubernetes=kubernetes)
    return Counted(observe(spec_of(kubeconfig), settings), settings)


def test_changes_arrive_under_the_documented_permissions(cluster, account):
    a, b, held = node("a"), node("b", 2), pod("p", 3, node="a")
    cluster.create(a, b)
    with Following(account(RULES)) as following:
        following.wait_for(free=10)
        kube_system = cluster.request("GET", "/api/v1/namespaces/kube-system")["metadata"]["uid"]
        assert (following.report.fingerprint, following.report.findings) == (kube_system, [])
        assert following.report.version.startswith("v1.")
        assert {"resource.k8s.io/v1", "admissionregistration.k8s.io/v1beta1"} <= set(following.report.api_versions)
        del following.told[:]
        cluster.create(held)
        following.wait_for(free=7, allocated=3)
        assert {facts.name for facts in following.told} == {"a"}
        cluster.create(pod("big", 8))
        wait_until(lambda: any("Insufficient" in (job.reason or "") for job in following.jobs))
        cluster.patch(held, {"status": {"phase": "Succeeded"}})
        cluster.delete(b)
        following.wait_for(allocated=8)
        wait_until(lambda: not following.waiting)


def test_dra_changes_arrive(cluster):
    taken = claim("c", "a", ["gpu-0"])
    with Following(cluster.kubeconfig) as following:
        cluster.create(node("a", 0), resource_slice("a", 4), taken)
        following.wait_for(free=4)
        cluster.patch(taken, {"status": taken["status"]})
        cluster.create(taint_rule("r", device="gpu-3"))
        following.wait_for(free=2, allocated=1, unavailable=1)
        cluster.create(resource_slice("a", 2, generation=2))
        following.wait_for(free=1, allocated=1)
        cluster.delete(node("a"))
        following.wait_for()


@pytest.mark.parametrize("served", ["v1beta1", "v1beta2", None])
def test_older_clusters_serve_a_beta_of_dra_or_none(cluster, proxy, served):
    def only_that_version(body):
        groups = json.loads(body)["groups"]
        for group in groups:
            if group["name"] == "resource.k8s.io":
                group["versions"] = [each for each in group["versions"] if each["version"] == served]
        return json.dumps({"groups": groups}).encode()

    taken = claim("c", "a", ["gpu-0"])
    cluster.create(node("a", 0), node("b", 8), resource_slice("a", 2), taken)
    cluster.patch(taken, {"status": taken["status"]})
    proxy.fault = lambda path: only_that_version if path == "/apis" else None
    states = {"free": 9, "allocated": 1} if served else {"free": 8}
    counted = once(proxy.kubeconfig)
    assert (counted.states(), counted.codes) == (states, set())
    assert proxy.faulted["/apis"]
    with Following(proxy.kubeconfig) as following:
        following.wait_for(**states)
    assert {path.split("/")[3] for path in proxy.requests if "resourceslices" in path} == {served} - {None}


def test_nothing_is_idle_before_the_last_page_of_pods(cluster, proxy):
    def slowly(body):
        time.sleep(0.2)
        return body

    cluster.create(node("a", 4), *(pod(f"p{index}", node="a") for index in range(4)))
    proxy.fault = lambda path: slowly if "pods?" in path and "limit=" in path else None
    with Following(proxy.kubeconfig, page_size=1) as following:
        following.wait_for(allocated=4)
    assert proxy.faulted["/api/v1/pods"] >= 4
    assert {len(facts.holders) for facts in following.told} == {4}


def test_a_refused_pod_list_is_unknown_until_it_is_allowed(cluster, account):
    cluster.create(node("a"), pod("p", 3, node="a"))
    kubeconfig = account(may("nodes"))
    with Following(kubeconfig) as following:
        following.wait_for(unknown=8)
        for counted in (following.counted(), once(kubeconfig)):
            report = counted.observation.report
            assert counted.states() == {"unknown": 8}
            assert (report.degraded, report.demand_known, report.fingerprint) == (True, False, None)
            assert "usage_unknown" in counted.codes
        failed = {check.name for check in diagnose(spec_of(kubeconfig), Settings()) if not check.ok}
        assert "lab: pods" in failed
        assert "lab: nodes" not in failed
        account(may("nodes", "pods"))
        following.wait_for(free=5, allocated=3)
        wait_until(lambda: not following.report.degraded, "a cluster that uses no DRA to do without it")
        account(may("nodes"))
        following.wait_for(unknown=8)


def test_refused_claims_leave_only_dra_devices_unknown(cluster, account):
    cluster.create(node("a", 0), node("b"), resource_slice("a", 2), pod("p", 0, node="a", resourceClaims=uses("c")))
    kubeconfig = account(may("nodes", "pods", "resourceslices", "devicetaintrules"))
    counted = wait_until(lambda: once(kubeconfig), ignoring=Exception)
    assert (counted.states(), counted.codes) == ({"free": 8, "unknown": 2}, {"usage_unknown"})
    account(may("nodes", "pods"))
    wait_until(lambda: once(kubeconfig).codes == {"dra_unreadable"})
    assert once(kubeconfig).observation.report.degraded


def test_an_account_that_cannot_watch_is_served_by_listing(cluster, account):
    cluster.create(node("a"))
    with Following(account(may("nodes", "pods", verbs=["list"]))) as following:
        following.wait_for(free=8)
        cluster.create(pod("p", 3, node="a"))
        following.wait_for(free=5, allocated=3)
        assert not following.report.degraded


def test_doctor_passes_a_sound_source(cluster):
    checks = diagnose(spec_of(cluster.kubeconfig), Settings())
    assert all(check.ok for check in checks)
    assert {"lab: API server", "lab: nodes", "lab: pods", "lab: resourceclaims"} <= {check.name for check in checks}
