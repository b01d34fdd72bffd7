"""Job files against a real control plane. LAB_JOBS sets how many, and LAB_SEED the first site."""

import itertools
import os
import time
from collections import Counter

import pytest

from tests.harness import wait_until
from tests.ingest_kubernetes.judging.builders import Saved, lead
from tests.ingest_kubernetes.judging.random_jobs import SHARED, RandomSite
from tests.ingest_kubernetes.random_clusters import verdict

JOBS_PER_SITE = 10
FIRST = int(os.environ.get("LAB_SEED", "0"))
SEEDS = range(FIRST, FIRST + int(os.environ.get("LAB_JOBS", "20")) // JOBS_PER_SITE)
QUIET_SECONDS = 0.4
_CHANGING = (
    *("/api/v1/{}/pods", "/api/v1/{}/resourcequotas", "/api/v1/{}/persistentvolumeclaims"),
    "/api/v1/persistentvolumes",
)
_FIXED = (
    *("/api/v1/nodes", "/api/v1/namespaces", "/api/v1/{}/limitranges", "/apis/node.k8s.io/v1/runtimeclasses"),
    *("/apis/scheduling.k8s.io/v1/priorityclasses", "/apis/storage.k8s.io/v1/storageclasses"),
)


class Trial:
    def __init__(self, cluster, namespace):
        self._cluster = cluster
        self._scope = f"namespaces/{namespace}"
        self._marks = itertools.count(500)
        self._fixed = [cluster.request("GET", path.format(self._scope)) for path in _FIXED]

    def _list(self, path):
        return self._cluster.request("GET", f"/api/v1/{self._scope}/{path}")["items"]

    def saved(self):
        lists = [self._cluster.request("GET", path.format(self._scope)) for path in _CHANGING]
        return Saved(*({**item, "kind": each["kind"][:-4]} for each in self._fixed + lists for item in each["items"]))

    def starts(self, name, documents, count, patience):
        """Whether every pod is bound. A refusal counts only once it has stood for `patience` seconds."""
        if not all(self._cluster.api.post(self._cluster.path(each), json=each).is_success for each in documents):
            return False
        state, since, deadline = None, 0, time.monotonic() + 60
        while time.monotonic() < deadline:
            verdicts = Counter(map(verdict, self._list(f"pods?labelSelector=file={name}")))
            if verdicts["bound"] == count:
                return True
            if verdicts != state:
                state, since = verdicts, time.monotonic()
            elif (
                time.monotonic() > since + patience
                and not verdicts[None]
                and (verdicts.total() == count or self._refused(name))
            ):
                return False
            time.sleep(0.15)
        raise AssertionError(f"{name} did not settle: {state}")

    def _refused(self, name):
        events = self._list("events?fieldSelector=reason=FailedCreate")
        return any(each["involvedObject"]["name"].startswith(f"{name}-") for each in events)

    def remove(self, name, documents):
        """No garbage collector runs here, and a controller may make one more pod while it is being deleted."""
        query = f"?labelSelector=file={name}&gracePeriodSeconds=0&propagationPolicy=Background"
        paths = [self._cluster.path(each) for each in documents if each["kind"] != "Pod"]
        paths += [f"/apis/apps/v1/{self._scope}/replicasets" for each in documents if each["kind"] == "Deployment"]
        paths.append(f"/api/v1/{self._scope}/pods")

        def is_gone():
            left = [each for path in paths for each in self._cluster.request("DELETE", path + query)["items"] or ()]
            for each in (each for each in left if each["metadata"].get("finalizers")):
                self._cluster.api.patch(
                    f"/api/v1/{self._scope}/pods/{each['metadata']['name']}",
                    json={"metadata": {"finalizers": None}},
                    headers={"Content-Type": "application/merge-patch+json"},
                )
            return not left

        wait_until(is_gone, f"{name} to go")

    def recount(self):
        """A quota lags behind deletions. Changing it makes the controller count again, and shows when it has."""
        mark = {"count/pods": str(next(self._marks))}
        for each in self._list("resourcequotas"):
            self._cluster.patch({**each, "apiVersion": "v1", "kind": "ResourceQuota"}, {"spec": {"hard": mark}})
        wait_until(
            lambda: all(mark.items() <= q["status"].get("hard", {}).items() for q in self._list("resourcequotas"))
        )


@pytest.mark.timeout(120 + 60 * len(SEEDS))
def test_a_yes_starts_in_full_and_a_no_does_not(cluster):
    for each in SHARED:
        assert cluster.api.post(cluster.path(each), json=each).status_code in (201, 409)
    seen, leads = Counter(), Counter()
    for seed in SEEDS:
        site = RandomSite(seed)
        site.build(cluster)
        trial = Trial(cluster, site.namespace)
        for index in range(JOBS_PER_SITE):
            name = f"job{index}"
            trial.recount()
            saved = trial.saved()
            # Most random jobs cannot start, and a false yes is what matters most. So every other one is drawn again.
            for _ in range(1 + 9 * (index % 2)):
                documents, count = site.job(name)
                if (answer := saved.fit(*documents)).verdict != "no":
                    break
            started = trial.starts(name, documents, count, 15 if answer.verdict == "yes" else QUIET_SECONDS)
            seen[answer.verdict, started] += 1
            leads[lead(answer)] += 1
            if answer.verdict != ("yes" if started else "no"):
                print(f"seed {seed} {name}: started={started} {answer.verdict} {answer.why_not[:1]}", flush=True)
            if not started or index % 3:
                trial.remove(name, documents)
        cluster.reset()
        print(f"seed {seed} is done; so far {dict(seen)}", flush=True)
    print(f"{seen.total()} jobs, by verdict and whether they started: {dict(seen)}; by reason: {dict(leads)}")
    assert not seen["yes", False] and not seen["no", True]
    assert seen["yes", True] and seen["no", False]
