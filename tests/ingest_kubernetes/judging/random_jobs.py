"""Seeded random clusters with quotas, and job files to submit to them."""

import random

from tests.harness import node, pod, wait_until
from tests.ingest_kubernetes.builders import taint
from tests.ingest_kubernetes.judging import builders as make
from tests.ingest_kubernetes.judging.builders import GPU, HOST, REQUIRED, ZONE, thing

PRODUCT, RDMA = "nvidia.com/gpu.product", "rdma/hca"
_PRODUCTS = ("NVIDIA-H100-80GB-HBM3", "NVIDIA-L40S")
_APPS = ("cache", "train", "serve")
SHARED = [
    thing("PriorityClass", "jobs-high", value=100, preemptionPolicy="Never"),
    thing("RuntimeClass", "jobs-heavy", handler="heavy", overhead={"podFixed": {"cpu": "1500m", "memory": "1Gi"}}),
    thing(
        "RuntimeClass",
        "jobs-team",
        handler="team",
        scheduling={"nodeSelector": {ZONE: "a"}, "tolerations": [{"key": "team", "operator": "Exists"}]},
    ),
    make.storage_class("jobs-local"),
]


class RandomSite:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self.namespace = f"jobs-{seed}"
        self._nodes = [f"j{seed}-{index}" for index in range(self._random.randint(2, 5))]

    def _chance(self, probability):
        return self._random.random() < probability

    def _one(self, *choices):
        return self._random.choice(choices)

    def build(self, cluster):
        cluster.create(thing("Namespace", self.namespace), *map(self._node, self._nodes))
        for index in range(self._random.randint(0, 5)):
            cluster.create(self._resident(f"resident-{index}"))
        for index in range(3):
            cluster.create(make.volume(f"{self.namespace}-{index}", self._one(*self._nodes), "jobs-local"))
        bound = make.volume_claim("bound", "jobs-local", namespace=self.namespace, volumeName=f"{self.namespace}-0")
        cluster.create(bound, make.volume_claim("unbound", "jobs-local", namespace=self.namespace))
        wait_until(lambda: cluster.request("GET", f"{cluster.path(bound)}/bound")["status"]["phase"] == "Bound")
        cluster.create(*(self._quota(f"quota-{index}") for index in range(self._one(0, 1, 1, 2))))
        if self._chance(0.35):
            cluster.create(thing("LimitRange", "limits", self.namespace, spec={"limits": [self._limit()]}))

    def _node(self, name):
        labels = {"rank": str(self._random.randint(1, 9))} | ({ZONE: self._one(*"aabbc")} if self._chance(0.95) else {})
        taints = [
            each
            for each in (taint(GPU, "present"), taint("team", "x"), taint("spot", "", "NoExecute"))
            if self._chance(0.1)
        ]
        made = node(
            name,
            self._one(0, 4, 4, 8, 8, 8),
            product=self._one(*_PRODUCTS),
            cpu=self._one("8", "16", "32", "64"),
            memory=self._one("32Gi", "64Gi", "256Gi"),
            labels=labels,
            taints=taints,
            cordoned=self._chance(0.05),
        )
        for side in ("capacity", "allocatable"):
            made["status"][side] |= {"ephemeral-storage": "100Gi", RDMA: "2", "pods": "110" if name[-1] != "3" else "3"}
        return made

    def _resident(self, name):
        spec = {"affinity": make.rule("podAntiAffinity", self._one(HOST, ZONE), "serve")} if self._chance(0.2) else {}
        labels, where = {"app": self._one(*_APPS)}, self._one(*self._nodes)
        made = pod(
            name, self._one(0, 1, 2), node=where, namespace=self.namespace, cpu="2", memory="4Gi", labels=labels, **spec
        )
        if self._chance(0.3):
            made["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8000}]
        return made

    def _quota(self, name):
        scope = self._one(None, None, None, "Terminating", "NotTerminating", "NotBestEffort", "In", "NotIn")
        choices = {
            f"requests.{GPU}": self._one(4, 8, 12, 16, 24),
            "pods": self._one(6, 10, 20),
            self._one("cpu", "requests.cpu", "limits.cpu"): self._one(16, 40, 100),
            self._one("memory", "limits.memory"): self._one("64Gi", "200Gi"),
        }
        if not scope:
            choices |= {f"limits.{GPU}": 1, "requests.ephemeral-storage": "150Gi", "count/jobs.batch": 2}
        spec = {"hard": {key: value for key, value in choices.items() if self._chance(0.8 if GPU in key else 0.25)}}
        spec["hard"] = spec["hard"] or {"pods": 9}
        if scope in ("In", "NotIn"):
            expression = {"scopeName": "PriorityClass", "operator": scope, "values": ["jobs-high"]}
            spec["scopeSelector"] = {"matchExpressions": [expression]}
        elif scope:
            spec["scopes"] = [scope]
        return thing("ResourceQuota", name, self.namespace, spec=spec)

    def _limit(self):
        return self._one(
            {"type": "Container", "default": {"cpu": "4", "memory": "16Gi"}},
            {"type": "Container", "defaultRequest": {"cpu": "3"}, "max": {"memory": "24Gi"}},
            {"type": "Container", "max": {GPU: 4}},
            {"type": "Container", "min": {"cpu": "600m"}},
            {"type": "Container", "maxLimitRequestRatio": {"cpu": "1500m"}, "default": {"cpu": "2"}},
            {"type": "Pod", "max": {GPU: 4}},
            {"type": "Pod", "min": {"memory": "2Gi"}},
        )

    def job(self, name):
        """A file's documents, and how many pods they make."""
        documents = [self._workload(f"{name}-{part}", name) for part in "ab"[: self._one(1, 1, 1, 1, 2)]]
        return [each for each, _ in documents], sum(count for _, count in documents)

    def _workload(self, name, file):
        kind, count = self._one("Pod", "Job", "Job", "Deployment", "StatefulSet"), self._one(1, 2, 2, 3, 4, 6)
        labels = {"app": self._one(*_APPS), "file": file, "part": name}
        pods = {"metadata": {"labels": labels}, "spec": self._spec(labels["app"])}
        if kind in ("Pod", "Job"):
            pods["spec"] |= {"restartPolicy": "Never"} | ({"activeDeadlineSeconds": 9999} if self._chance(0.2) else {})
        if kind == "Pod":
            return thing(kind, name, self.namespace, labels, spec=pods["spec"]), 1
        if kind == "Job":
            completions = self._one(None, count, count + 1, max(1, count - 1))
            spec = {"parallelism": count, "completions": completions, "template": pods}
            return thing(kind, name, self.namespace, labels, spec=spec), min(count, completions or count)
        spec = {"replicas": count, "selector": {"matchLabels": {"part": name}}, "template": pods}
        spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
        return thing(kind, name, self.namespace, labels, spec=spec), count

    def _container(self, name, gpus, **more):
        amounts = {"cpu": self._one("500m", "1", "2", "2", "6"), "memory": self._one("1Gi", "4Gi", "8Gi", "20Gi")}
        doubled = amounts | {"cpu": "12"}
        requests, limits = self._one(
            *[(amounts, {}), ({}, amounts), (amounts, amounts)] * 2, (amounts, doubled), ({}, {})
        )
        requests = requests | ({"ephemeral-storage": "40Gi"} if self._chance(0.08) else {})
        limits = limits | ({GPU: gpus} if gpus else {}) | ({RDMA: 1} if self._chance(0.05) else {})
        return {"name": name, "image": "example.org/job", "resources": {"requests": requests, "limits": limits}, **more}

    def _spec(self, app):
        one = self._one
        ports = [{"containerPort": 80, "hostPort": one(8000, 8001), "protocol": one("TCP", "TCP", "UDP")}]
        main = self._container("main", one(0, 1, 1, 1, 1, 2, 2, 4, 8), ports=ports if self._chance(0.12) else [])
        expression = one(
            {"key": "rank", "operator": one("Gt", "Lt"), "values": ["5"]},
            {"key": ZONE, "operator": one("In", "NotIn"), "values": one(["a"], ["b", "c"])},
            {"key": PRODUCT, "operator": one("Exists", "Exists", "DoesNotExist")},
        )
        by_name = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [one(*self._nodes)]}]}
        terms = [{"matchExpressions": [expression]}, by_name][: one(1, 2)]
        policies = one({}, {}, {"minDomains": 3}, {"nodeTaintsPolicy": "Honor"}, {"nodeAffinityPolicy": "Ignore"})
        spreads = [
            make.spread(key, one(1, 1, 2), one(app, app, "cache"), **policies)
            for key in one([HOST], [ZONE], [ZONE, HOST])
        ]
        affinities = [
            (0.15, {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}),
            (0.15, make.rule("podAntiAffinity", one(HOST, HOST, ZONE), one(app, *_APPS))),
            (0.08, make.rule("podAffinity", one(HOST, ZONE), one(app, *_APPS))),
        ]
        options = [
            (0.15, {"containers": [main, self._container("side", 0)]}),
            (0.15, {"initContainers": [self._container("init", 0, **one({}, {"restartPolicy": "Always"}))]}),
            (0.15, {"nodeSelector": one({PRODUCT: one(*_PRODUCTS)}, {PRODUCT: one(*_PRODUCTS, "H100")}, {ZONE: "a"})}),
            (
                0.5,
                {
                    "tolerations": one(
                        [{"operator": "Exists"}], [{"key": GPU, "operator": "Exists"}], [taint("team", "x")]
                    )
                },
            ),
            (0.15, {"topologySpreadConstraints": spreads}),
            (0.15, {"priorityClassName": one(*["jobs-high"] * 9, "missing")}),
            (0.1, {"runtimeClassName": one(*["jobs-heavy", "jobs-team"] * 4, "missing")}),
            (0.1, {"volumes": make.mounts(one(*["bound", "unbound"] * 4, "missing"))}),
        ]
        spec = {"containers": [main], "terminationGracePeriodSeconds": 0, "affinity": {}}
        for target, choices in ((spec, options), (spec["affinity"], affinities)):
            for probability, fields in choices:
                target.update(fields if self._chance(probability) else {})
        return spec
