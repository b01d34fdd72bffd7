"""Under any fault of the API server the figures may expire, but never stay wrong, and they return by themselves."""

import json
import signal
import time
from itertools import pairwise
from urllib.parse import urlsplit

import pytest

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.reading import observe
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import Stack, node, pod, wait_until
from tests.ingest_kubernetes.following import Following

BOTH = {"/api/v1/nodes", "/api/v1/pods"}


def is_watch(path):
    return "watch=true" in path


def test_by_default_silence_shows_within_90_seconds():
    assert Settings().kubernetes.limit_seconds <= 90


def test_a_quiet_cluster_never_expires_and_is_listed_once(cluster, proxy):
    cluster.create(node("a"))
    with Following(proxy.kubeconfig, limit_seconds=8) as following:
        following.wait_for(free=8)
        wait_until(lambda: following.beats[-1][0] > following.beats[0][1], "a whole limit to pass")
    assert all(next_at < expiry for (_, expiry), (next_at, _) in pairwise(following.beats))
    assert sum("pods?" in path and "limit=500" in path for path in proxy.requests) == 1
    assert len(following.told) == 1


@pytest.mark.parametrize(("fault", "said"), [("stall", "no answer"), (401, "refused the credentials"), (429, "429")])
def test_an_outage_expires_the_figures_and_what_was_missed_is_caught_up(cluster, proxy, fault, said):
    cluster.create(node("a"), node("b", 2))
    with Following(proxy.kubeconfig, limit_seconds=3, timeout_seconds=2) as following:
        following.wait_for(free=10)
        proxy.fault = lambda path: fault
        began = time.monotonic()
        wait_until(lambda: any(said in failure for failure in following.failures), "the cause to be told")
        following.wait_for_staleness()
        cluster.create(pod("p", 3, node="a"))
        cluster.delete(node("b"))
        # A watch that was open may yet end properly, a second later.
        assert following.beats[-1][1] <= began + 1 + 3 + 0.5
        # Each of the many watches must fail once before it can back off, and tries new credentials at once.
        retries = proxy.faulted.total() - 2 * len(proxy.faulted)
        assert retries < 20 * (time.monotonic() - began), "it does not back off"
        proxy.end_fault()
        following.wait_for(free=5, allocated=3)
    assert cluster.token not in json.dumps(following.failures)


@pytest.mark.parametrize("fault", ["stall", 503, "hang_up"])
def test_pods_failing_alone_make_usage_unknown(cluster, proxy, fault):
    cluster.create(node("a"))
    with Following(proxy.kubeconfig, limit_seconds=3, timeout_seconds=2) as following:
        following.wait_for(free=8)
        proxy.fault = lambda path: fault if "/pods" in path else None
        following.wait_for(unknown=8)
        assert set(proxy.faulted) == {"/api/v1/pods"}
        cluster.create(pod("p", 3, node="a"))
        proxy.end_fault()
        following.wait_for(free=5, allocated=3)


@pytest.mark.parametrize("fault", ["gone", 410, "garble"])
def test_a_watch_that_cannot_go_on_is_replaced_by_a_list(cluster, proxy, fault):
    cluster.create(node("a"), node("b", 2))
    with Following(proxy.kubeconfig) as following:
        following.wait_for(free=10)
        proxy.fault = lambda path: fault if is_watch(path) else None
        wait_until(lambda: proxy.faulted["/api/v1/nodes"] and proxy.faulted["/api/v1/pods"])
        cluster.create(pod("p", 3, node="a"))
        cluster.delete(node("b"))
        wait_until(lambda: following.counted().states() == {"free": 5, "allocated": 3})
        proxy.end_fault()
        following.wait_for(free=5, allocated=3)


@pytest.mark.parametrize("status", [410, 429])
def test_a_list_survives_an_expired_token_and_throttling(cluster, proxy, status):
    cluster.create(node("a"), *(pod(f"p{index}", node="a") for index in range(3)))
    proxy.fault = lambda path: status if "continue=" in path and not proxy.faulted else None
    spec = SourceSpec(name="lab", type="kubernetes", kubeconfig=str(proxy.kubeconfig))
    [facts] = observe(spec, Settings(kubernetes={"page_size": 1})).nodes
    assert (len(facts.holders), proxy.faulted.total()) == (3, 1)


def test_a_position_beyond_the_end_of_a_restored_etcd_is_noticed(cluster, proxy):
    def from_the_future(body):
        listing = json.loads(body)
        listing["metadata"]["resourceVersion"] = str(10**9)
        return json.dumps(listing).encode()

    cluster.create(node("a"))
    proxy.fault = lambda path: from_the_future if "limit=500" in path and "/api/v1/" in path else None
    with Following(proxy.kubeconfig) as following:
        following.wait_for(free=8)
        wait_until(lambda: {urlsplit(path).path for path in proxy.requests if f"Version={10**9}" in path} >= BOTH)
        proxy.end_fault()
        cluster.create(node("b", 2), pod("p", 3, node="a"))
        following.wait_for(free=7, allocated=3)


def test_another_cluster_at_the_same_address_is_read_afresh(cluster, proxy):
    def renamed(body):
        return json.dumps({"metadata": {"uid": "another"}}).encode()

    cluster.create(node("a"))
    with pytest.raises(UnreachableError, match="another cluster"), Following(proxy.kubeconfig) as following:
        following.wait_for(free=8)
        proxy.fault = lambda path: renamed if "kube-system" in path else 503 if is_watch(path) else None
        wait_until(lambda: following.has_ended)
    assert proxy.faulted["/api/v1/namespaces/kube-system"]


def test_the_limit_runs_from_the_moment_that_the_api_server_lost_etcd(cluster, proxy):
    def node_watches():
        return sum(is_watch(path) and "/nodes" in path for path in proxy.requests)

    cluster.create(node("a"))
    with Following(proxy.kubeconfig, limit_seconds=12, timeout_seconds=3) as following:
        following.wait_for(free=8)
        # A watch has just begun, and the server will end it on time two seconds later.
        before = node_watches()
        wait_until(lambda: node_watches() > before + 1)
        cluster.signal("etcd", signal.SIGSTOP)
        try:
            lost, failures = time.monotonic(), len(following.failures)
            wait_until(lambda: len(following.failures) > failures, "a list to fail")
            assert following.beats[-1][1] <= lost + 12 + 0.5
        finally:
            cluster.signal("etcd", signal.SIGCONT)
        cluster.create(pod("p", 3, node="a"))
        following.wait_for(free=5, allocated=3)


def test_a_restarted_api_server_is_followed_again(cluster):
    cluster.create(node("a"), node("b", 2))
    with Following(cluster.kubeconfig) as following:
        following.wait_for(free=10)
        cluster.restart_apiserver()
        wait_until(lambda: cluster.create(pod("p", 3, node="a")), ignoring=Exception)
        cluster.delete(node("b"))
        following.wait_for(free=5, allocated=3)
        assert following.failures


def test_the_stack_goes_unknown_while_the_api_server_is_frozen_and_forgets_a_node_deleted_while_down(cluster):
    cluster.create(node("a"), node("b", 2), pod("p", 3, node="a"))
    with Stack("--kubeconfig", cluster.kubeconfig, env={"GPUTALLY_KUBERNETES_LIMIT_SECONDS": "6"}) as stack:
        stack.wait_for_counts(free=7, allocated=3)
        cluster.signal("apiserver", signal.SIGSTOP)
        try:
            stack.wait_for_counts(free=0, unknown=10)
        finally:
            cluster.signal("apiserver", signal.SIGCONT)
        stack.wait_for_counts(free=7, allocated=3)
        ingest = stack.child("ingest-kubernetes")
        ingest.suspend()
        cluster.delete(node("b"))
        ingest.kill()
        stack.wait_for_counts(total=8, free=5)
        assert cluster.token not in stack.output
