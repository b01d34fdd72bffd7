"""Seeded random clusters, built on the real API server, and job shapes to try on them."""

import random
from dataclasses import dataclass, field

from tests.harness import node, pod, wait_until
from tests.ingest_kubernetes.builders import (
    DRIVER,
    claim,
    cuttable_card,
    device,
    resource_slice,
    taint,
    taint_rule,
    uses,
)

NAMESPACE = "differential"
GPU, MIG, AMD = "nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "amd.com/gpu"
PRODUCTS = {"H100": "NVIDIA-H100-80GB-HBM3", "L4": "NVIDIA-L4", "L40S": "NVIDIA-L40S"}
ORDINARY = [{"key": key, "operator": "Exists"} for key in (GPU, AMD)]
_TAINTS = [
    taint(GPU, "present"),
    taint("team", "x"),
    taint("team", "y", "NoExecute"),
    taint("spot", "true", "PreferNoSchedule"),
    taint("node.kubernetes.io/disk-pressure"),
    taint("ToBeDeletedByClusterAutoscaler", "1"),
]
_PRIORITIES = {"filler": -10, "plain": 0, "urgent": 500, "top": 1000}
_CLASSES = {DRIVER: ("type", "gpu"), "half.mig": ("profile", "3g.20gb"), "quarter.mig": ("profile", "1g.10gb")}


@dataclass
class Probe:
    """One job, as `fit` is asked about it and as a pod asks for it."""

    shape: dict
    device_class: str | None = None
    spec: dict = field(default_factory=dict)
    is_smallest: bool = False


def prepare(cluster):
    """What every random cluster needs, and `reset` leaves alone."""
    labels = {"resource.kubernetes.io/admin-access": "true"}
    things = [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}}]
    for name, value in _PRIORITIES.items():
        policy = "PreemptLowerPriority" if name == "urgent" else "Never"
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": f"lab-{name}"}}
        things.append({**head, "value": value, "preemptionPolicy": policy})
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "lab-heavy"}}
    things.append({**runtime, "handler": "heavy", "overhead": {"podFixed": {"cpu": "250m", "memory": "200Mi"}}})
    for thing in things:
        assert cluster.api.post(cluster.path(thing), json=thing).status_code in (201, 409)


def verdict(thing):
    """`bound`, `refused`, or None until the scheduler has tried."""
    if thing["spec"].get("nodeName"):
        return "bound"
    return "refused" if any(c.get("reason") == "Unschedulable" for c in thing["status"].get("conditions", ())) else None


class RandomCluster:
    def __init__(self, cluster, seed):
        self._cluster = cluster
        self._random = random.Random(seed)
        self.name = f"c{seed}"
        self.uses_dra = self._random.random() < 0.35
        self.resource = self._random.choice([GPU, GPU, GPU, MIG, AMD])
        self._nodes = [f"{self.name}-{index}" for index in range(self._random.randint(2, 3))]

    def build(self):
        if self.uses_dra:
            self._cluster.create(*(_device_class(name, *selected) for name, selected in _CLASSES.items()))
        claims = {name: self._offer_devices(name) if self.uses_dra else [] for name in self._nodes}
        self._cluster.create(*map(self._node, self._nodes))
        for name in self._nodes:
            for index in range(self._random.randint(0, 4)):
                self._bind_pod(f"{name}-{index}", name, claims[name])
        self._let_the_scheduler_catch_up()
        if not self.uses_dra and self._chance(0.7):
            self._preempt()

    def probes(self):
        """The smallest job comes last, since it takes all that is left."""
        choose = self._random.choice
        for _ in range(2):
            shape = {"gpus": choose([1, 1, 2, 2, 3, 4]), "cpu": choose(["100m", "700m", "2"])}
            shape |= {"memory": choose(["128Mi", "1G", "3Gi"]), "priority": choose([0, 0, -10, 1000])}
            yield self._probe(shape | {"toleration": choose([[], [], ["team"], ["team=x"]])}, False)
        yield self._probe({"gpus": 1, "cpu": "100m", "memory": "128Mi", "priority": 0, "toleration": []}, True)

    def _probe(self, shape, is_smallest):
        priority_class = next(f"lab-{name}" for name, value in _PRIORITIES.items() if value == shape["priority"])
        tolerations = [
            {"key": key, "value": value} if value else {"key": key, "operator": "Exists"}
            for key, _, value in (given.partition("=") for given in shape["toleration"])
        ]
        selector = {"cluster": self.name}
        spec = {"priorityClassName": priority_class, "tolerations": ORDINARY + tolerations, "nodeSelector": selector}
        if self.uses_dra:
            device_class = DRIVER if is_smallest else self._random.choice([DRIVER, *_CLASSES])
            profile = {} if device_class == DRIVER else {"profile": _CLASSES[device_class][1]}
            return Probe(shape | profile, device_class, spec, is_smallest)
        if not is_smallest and self.resource != AMD and self._chance(0.3):
            shape["model"] = self._random.choice(list(PRODUCTS))
            selector["nvidia.com/gpu.product"] = PRODUCTS[shape["model"]]
        kind = {"resource": MIG} if self.resource == MIG else {"vendor": self.resource.split(".")[0]}
        return Probe(shape | kind, None, spec, is_smallest)

    def _chance(self, probability):
        return self._random.random() < probability

    def _node(self, name):
        choose = self._random.choice
        gpus = 0 if self.uses_dra else choose([2, 4, 8, 8])
        taints = list({each["key"]: each for each in _TAINTS if self._chance(0.09)}.values())
        ready = self._chance(0.95)
        made = node(
            name,
            gpus,
            allocatable=self._random.randint(0, gpus) if self._chance(0.2) else None,
            product=choose(list(PRODUCTS.values())),
            resource=self.resource,
            cpu=choose(["2500m", "4", "8", "16", "0.032k"]),
            memory=choose(["4Gi", "12G", "32768Mi", "1e11"]),
            labels={"cluster": self.name},
            # The node controller would add this taint. Without it the scheduler binds pods that never start.
            taints=taints if ready else [*taints, taint("node.kubernetes.io/not-ready")],
            ready=ready,
            cordoned=self._chance(0.05),
        )
        made["status"]["allocatable"]["pods"] = choose(["4", "7", "110", "110"])
        return made

    def _container(self, name, **more):
        choose = self._random.choice
        gpus = 0 if self.uses_dra else choose([0, 0, 0, 1, 1, 2])
        amounts = {"cpu": choose(["0", "50m", "0.3", "1"]), "memory": choose(["0", "100M", "0.5Gi", "1e9"])}
        units = {self.resource: choose([str(gpus), f"{gpus}000m"])} if gpus else {}
        resources = {"limits": amounts | units} if self._chance(0.3) else {"requests": amounts, "limits": units}
        return {"name": name, "image": "example.org/job", "resources": resources, **more}

    def _bind_pod(self, name, node_name, claims):
        choose = self._random.choice
        spec = {
            "containers": [self._container(f"app-{index}") for index in range(choose([1, 1, 2]))],
            "initContainers": [
                self._container(f"init-{index}", **choose([{}, {"restartPolicy": "Always"}]))
                for index in range(choose([0, 0, 1, 3]))
            ],
            "priorityClassName": choose(["lab-plain", "lab-plain", "lab-filler"]),
            "terminationGracePeriodSeconds": 3600,
        }
        if self._chance(0.15):
            spec["runtimeClassName"] = "lab-heavy"
        if self._chance(0.1):
            spec["resources"] = {"requests": {"cpu": choose(["5", "7700m"])}}
        if claims and self._chance(0.6):
            spec["resourceClaims"] = uses(choose(claims))
        [made] = self._cluster.create(pod(name, node=node_name, namespace=NAMESPACE, **spec))
        status = {"phase": choose(["Running", "Running", "Running", "Pending", "Unknown", "Succeeded", "Failed"])}
        if self._chance(0.25):
            status |= self._resize(made["spec"]["containers"][0])
        self._cluster.patch(made, {"status": status})
        if self._chance(0.1):
            self._cluster.request("DELETE", f"{self._cluster.path(made)}/{name}")

    def _resize(self, container):
        choose = self._random.choice
        granted, allocated = (container["resources"]["requests"] | {"cpu": choose(["10m", "1200m"])} for _ in range(2))
        state = {"name": container["name"], "image": "", "imageID": "", "ready": True, "restartCount": 0}
        pending = {"type": "PodResizePending", "status": "True", "reason": choose(["Deferred", "Infeasible"])}
        state |= {"resources": {"requests": granted}, "allocatedResources": allocated}
        return {"containerStatuses": [state], "conditions": [pending]}

    def _offer_devices(self, name):
        """Publishes a node's slices, allocates some of the devices, and returns the claims' names."""
        choose = self._random.choice
        broken = [taint("example.org/broken", effect=choose(["NoSchedule", "NoExecute"]))]
        devices = [device(f"gpu-{n}", taints=broken if self._chance(0.15) else ()) for n in range(choose([2, 4, 6]))]
        claimable, counters = [each["name"] for each in devices], {}
        for card in ("card-a", "card-b")[: choose([0, 1, 2])]:
            cuts, sizes = cuttable_card(card)
            devices, counters = devices + cuts, counters | sizes
            claimable += choose([[card], [f"{card}-2-0", f"{card}-1-3"], [f"{card}-1-1", f"{card}-1-2"]])
        slices = [resource_slice(name, devices, generation=2, counters=counters, slices=choose([1, 1, 1, 2]))]
        if self._chance(0.3):
            slices.append(resource_slice(name, 8))
        if self._chance(0.3):
            slices.append(resource_slice(name, 2, name=f"{name}-other", driver="compute-domain.nvidia.com"))
        self._cluster.create(*slices)
        if self._chance(0.25):
            self._cluster.create(taint_rule(name, pool=name, **choose([{"device": "gpu-1"}] * 3 + [{}])))
        names = []
        for each in (each for each in claimable if self._chance(0.3)):
            admin = {"adminAccess": True} if self._chance(0.25) else {}
            made = claim(f"{name}-{each}", name, [each], namespace=NAMESPACE, **admin)
            self._cluster.create(made)
            if self._chance(0.85):
                self._cluster.patch(made, {"status": made["status"]})
                names.append(made["metadata"]["name"])
        return names

    def _let_the_scheduler_catch_up(self):
        """It learns of nodes in order, so once it uses the last one it knows them all."""
        name = f"{self.name}-last"
        self._cluster.create(node(name, 0))
        self._schedule(pod(name, 0, namespace=NAMESPACE, nodeSelector={"kubernetes.io/hostname": name}), ["bound"])

    def _preempt(self):
        """With no kubelet the victims never leave, so the pod stays nominated."""
        spec = {"nodeSelector": {"kubernetes.io/hostname": self._nodes[0]}, "tolerations": [{"operator": "Exists"}]}
        gpus, cpu = self._random.choice([(2, "1"), (4, "100m"), (7, "1"), (0, "1400m"), (0, "3500m")])
        spec |= {"priorityClassName": "lab-urgent", "resource": self.resource, "cpu": cpu}
        self._schedule(pod(f"{self.name}-urgent", gpus, namespace=NAMESPACE, **spec), ["bound", "refused"])

    def _schedule(self, thing, verdicts):
        self._cluster.create(thing)
        path = f"{self._cluster.path(thing)}/{thing['metadata']['name']}"
        wait_until(lambda: verdict(self._cluster.request("GET", path)) in verdicts, f"a verdict on {path}")


def _device_class(name, attribute, value):
    expression = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].?{attribute}.orValue('') == '{value}'"
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": {"name": name}}
    return {**head, "spec": {"selectors": [{"cel": {"expression": expression}}]}}
