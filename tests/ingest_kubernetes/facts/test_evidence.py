"""Signs that a GPU is not what its resource's name says, or is not free although nothing requests it."""

import json

import pytest

from gputally import subjects
from gputally.errors import InputError
from gputally_ingest_kubernetes.reading import observe
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import node, pod
from tests.ingest_kubernetes.builders import NO_PODS, Counted, count, resource_slice, taint, with_status
from tests.ingest_kubernetes.devices.test_vendors import A100, AMD, GPU, TYPE, gfd, gke, karpenter, offering

VOLCANO = "volcano.sh/vgpu-number"


def hami(*cards, shares=10, cordoned="", labels=None):
    listed = [
        {"id": f"GPU-{index}", "count": shares, "devmem": memory, "type": product, "health": True}
        for index, (product, memory) in enumerate(cards)
    ]
    annotations = {"hami.io/node-nvidia-register": json.dumps(listed), "hami.io/device-cordon": cordoned}
    return offering(labels or {}, {GPU: shares * len(cards)}, **annotations)


def on_card(name, index, memory=100):
    made = pod(name, node="a")
    made["metadata"]["annotations"] = {"hami.io/vgpu-devices-allocated": f"GPU-{index},NVIDIA,{memory},0:;"}
    return made


T4, A40 = ("Tesla T4", 15360), ("NVIDIA A40", 46068)


def test_each_of_a_jobs_shares_needs_another_card():
    counted = count(hami(T4, T4, T4, shares=4), *(on_card(f"p{n}", n % 2) for n in range(7)))
    assert [counted.fit(kind="fractional", gpus=gpus) for gpus in (1, 2, 3, 4)] == [5, 1, 0, 0]
    assert [group.largest_free_block for group in counted.groups] == [2]
    assert count(hami(T4, T4, T4, shares=4), NO_PODS).fit(kind="fractional", gpus=2) == 6


@pytest.mark.parametrize(
    ("labels", "resource", "pairs"),
    [
        (gfd("Tesla-T4", 2, sharing_strategy="mps", replicas=4), f"{GPU}.shared", 0),
        (gfd("Tesla-T4", 2, sharing_strategy="time-slicing", replicas=4), GPU, 4),
        (gke("nvidia-l4", gpu_sharing_strategy="time-sharing", accelerator_count=1), GPU, 0),
        (gke("nvidia-l4", gpu_sharing_strategy="mps", accelerator_count=2), GPU, 0),
        (gke("nvidia-l4", gpu_sharing_strategy="mps", accelerator_count=1), GPU, 4),
        (gfd("Tesla-T4", 1), VOLCANO, 0),
    ],
)
def test_some_plugins_give_a_container_one_share(labels, resource, pairs):
    counted = count(offering(labels, {resource: 8}), NO_PODS)
    assert (counted.fit(kind="fractional"), counted.fit(kind="fractional", gpus=2)) == (8, pairs)


@pytest.mark.parametrize(
    ("shares", "states"), [(10, {"unavailable": 19, "free": 10}), (1, {"unavailable": 1, "free": 1})]
)
def test_a_cordoned_card_takes_no_new_pod_but_keeps_its_own(shares, states):
    counted = count(hami(T4, T4, T4, shares=shares, cordoned="GPU-0, GPU-2"), on_card("p", 2))
    assert (counted.states(), counted.codes) == ({"allocated": 1, **states}, set())


def test_each_registered_card_has_its_own_model_and_pods():
    counted = count(hami(A40, T4, labels=gfd("NVIDIA-A40", 1)), on_card("p", 1, memory=15360))
    assert counted.states(model="A40") == {"free": 10}
    assert counted.states(model="T4") == {"allocated": 1, "stranded": 9}


def test_a_register_that_cannot_be_read_frees_nothing():
    counted = count(offering(gfd("Tesla-T4"), {GPU: 20}, **{"hami.io/node-nvidia-register": "v3|x"}), NO_PODS)
    assert (counted.states(), counted.codes) == ({"unknown": 20}, {"usage_unknown"})


@pytest.mark.parametrize(
    ("labels", "resources", "model", "kind", "named"),
    [
        (gfd(A100, 3), {GPU: 4}, "A100", "whole", 3),
        (gfd(A100, 3, replicas=2, sharing_strategy="time-slicing"), {GPU: 8}, "A100", "fractional", 6),
        ({f"{AMD}.device-id.740f": "1", f"{AMD}.device-id.738c": "3"}, {AMD: 4}, "MI210", "whole", 1),
    ],
)
def test_a_pod_cannot_choose_among_the_models_of_one_resource(labels, resources, model, kind, named):
    [(resource, total)] = resources.items()
    counted = count(offering(labels, resources), pod("p", node="a", resource=resource))
    assert sum(counted.states(model=model).values()) == named
    assert (counted.states(), "mixed_models" in counted.codes) == ({"allocated": 1, "free": total - 1}, True)
    assert (counted.fit(kind=kind, model=model), counted.fit(kind=kind, gpus=total - 1)) == (0, 1)


def test_a_low_count_label_is_only_stale_where_the_instance_type_agrees_with_the_resource():
    counted = count(offering(gfd(A100, 7) | {TYPE: "p4d.24xlarge"}, {GPU: 8}), NO_PODS)
    assert (counted.fit(model="A100"), counted.codes) == (8, set())


@pytest.mark.parametrize(
    ("labels", "resources", "whole"),
    [
        (gfd(A100, 2) | {f"{GPU}.replicas": "0", "nvidia.com/mig.strategy": "none"}, {GPU: 2}, {"unavailable": 2}),
        (gfd(A100, 3), {GPU: 3, "nvidia.com/mig-1g.5gb": 7}, {"free": 2, "unavailable": 1}),
        (gfd(A100, 4), {GPU: 4, "nvidia.com/mig-1g.10gb": 12}, {"free": 1, "unavailable": 3}),
        (gfd(A100, 3), {GPU: 2, "nvidia.com/mig-1g.5gb": 7}, {"free": 2}),
        (gfd(None, 7, memory=4864) | {f"{GPU}.slices.gi": "1"}, {GPU: 7}, {}),
        ({"nvidia.com/mig.strategy": "single", "nvidia.com/mig.config": "all-2g.48gb"}, {GPU: 2}, {}),
        ({TYPE: "g6f.large"} | gfd("NVIDIA-L4"), {GPU: 1}, {}),
        ({TYPE: "Standard_NV8as_v4"}, {AMD: 1}, {}),
        (karpenter("karpenter.k8s.aws", "l40s", 11444), {GPU: 1}, {}),
    ],
)
def test_part_of_a_card_is_no_whole_gpu(labels, resources, whole):
    counted = count(offering(labels, resources), NO_PODS)
    assert counted.states(kind="whole") == whole
    assert sum(counted.states().values()) == sum(resources.values())


def test_passthrough_cards_are_counted_and_their_other_functions_are_not():
    names = ("AD107GL_RTX_1000", "GA100_A100_NVSWITCH", "GA102_HIGH_DEFINITION_AUDIO_CONTROLLER")
    counted = count(offering({}, {f"nvidia.com/{name}": 2 for name in names}), NO_PODS)
    assert (counted.states(), counted.codes) == ({"free": 2}, set())


@pytest.mark.parametrize(
    "resource", ["aliyun.com/gpu-mem", "huawei.com/Ascend910", "cambricon.com/mlu370", "hygon.com/dcunum"]
)
def test_an_accelerator_that_is_not_counted_is_reported(resource):
    [finding] = count(offering({}, {resource: 8}), NO_PODS).findings
    assert (finding.code, finding.evidence["capacity"]) == ("uncounted_accelerator", {resource: 8})
    assert count(offering({}, {resource: 8}), NO_PODS, extra_resources={resource: "whole"}).states() == {"free": 8}


def test_a_dra_driver_that_is_not_counted_is_reported():
    counted = count(node("a", 0), resource_slice("a", 2, driver="npu.example.org"), NO_PODS)
    assert (counted.codes, counted.groups) == ({"uncounted_accelerator"}, [])


@pytest.mark.parametrize(
    ("resource", "state", "reported"),
    [
        ("koordinator.sh/gpu-core", "unknown", True),
        ("tencent.com/vcuda-core", "unknown", True),
        ("xilinx.com/fpga-u250", "free", True),
        ("rdma/hca", "free", False),
        ("example.org/input-queues", "free", False),
    ],
)
def test_gpus_held_in_a_way_that_is_not_read_are_not_free(resource, state, reported):
    counted = count(offering(gfd("Tesla-T4"), {GPU: 2, resource: 200}), pod("p", 50, node="a", resource=resource))
    assert (counted.states(), "uncounted_accelerator" in counted.codes) == ({state: 2}, reported)


@pytest.mark.parametrize(
    ("labels", "resources", "missing"),
    [
        (gfd("NVIDIA-L40S", 4), {GPU: 3}, True),
        (gfd("Tesla-T4", 4, replicas=2, sharing_strategy="time-slicing"), {GPU: 6}, True),
        ({f"{AMD}.device-id.740f": "4"}, {AMD: 3}, True),
        (gfd("NVIDIA-L40S", 4), {GPU: 4}, False),
        (gfd(A100, 4), {GPU: 3, "nvidia.com/mig-1g.5gb": 7}, False),
        (gfd(A100, 4) | {"nvidia.com/mig.config.state": "pending"}, {GPU: 3}, False),
        (gfd(f"{A100}-MIG-1g.5gb", 28), {GPU: 8}, False),
    ],
)
def test_fewer_cards_than_the_count_label_is_a_fault_unless_mig_explains_it(labels, resources, missing):
    assert ("gpus_missing" in count(offering(labels, resources), NO_PODS).codes) == missing


@pytest.mark.parametrize(
    ("history", "warned"), [("xxx", True), ("rxxx", True), ("xx", False), ("xxxrx", False), ("xxxs", False)]
)
def test_a_node_that_refused_its_last_gpu_pods_gets_a_warning(history, warned):
    refused = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
    statuses = {"x": refused, "r": {"phase": "Running"}, "s": {"phase": "Succeeded"}}
    pods = [with_status(pod(f"p{n}", node="a"), **statuses[letter]) for n, letter in enumerate(history)]
    for minute, each in enumerate(pods):
        each["metadata"]["creationTimestamp"] = f"2026-01-01T10:0{minute}:00Z"
    counted = count(node("a"), *pods)
    assert (counted.states()["free"], "admission_failing" in counted.codes) == (8 - history.count("r"), warned)


@pytest.mark.parametrize(
    "held",
    [
        {"resources": {"cpu": "4"}},
        {"mapping": [{"name": "cpu", "quantity": "4"}]},
        {"containers": ["a", "b"], "overhead": [{"name": "cpu", "perPod": "2", "perContainer": "1"}]},
    ],
)
def test_cpu_held_through_a_claim_strands_gpus(held):
    job = with_status(pod("p", 0, node="a", cpu="0"), nodeAllocatableResourceClaimStatuses=[held])
    assert count(node("a", cpu="4"), job).states() == {"stranded": 8}


def test_a_pods_status_already_includes_its_overhead():
    job = pod("p", 0, node="a", resources={"requests": {"cpu": "2"}}, overhead={"cpu": "1"})
    job = with_status(job, resources={"requests": {"cpu": "3"}}, allocatedResources={"cpu": "3"})
    assert count(node("a", cpu="4"), job).nodes["a"].facts.slots[0].cpu_milli == 1000


def test_a_pods_disk_is_taken_from_the_nodes():
    job = pod("p", node="a")
    job["spec"]["containers"][0]["resources"]["requests"]["ephemeral-storage"] = "600Gi"
    counted = count(node("a"), job)
    assert (counted.fit(disk="400Gi"), counted.fit(disk="500Gi")) == (1, 0)


def test_a_site_can_say_that_its_jobs_tolerate_no_execute():
    tainted = node("a", taints=[taint(GPU, effect="NoExecute")])
    assert count(tainted, NO_PODS, ordinary_taints=[f"{GPU}:NoExecute"]).states() == {"free": 8}


@pytest.mark.parametrize(("kubelet", "codes"), [("v1.36.2", set()), ("v1.37.0", {"taint_rules_unchecked"})])
def test_a_dump_without_taint_rules_says_so_where_every_cluster_has_them(kubelet, codes):
    bare = with_status(node("a", 0), nodeInfo={"kubeletVersion": kubelet})
    assert count(bare, resource_slice("a", 2), NO_PODS).codes == codes


@pytest.mark.parametrize("letter", ["n", "\N{SNOWMAN}"])
def test_an_overlong_node_name_is_shortened_to_fit_a_subject(letter):
    names = [letter * 5000 + end for end in "ab"]
    counted = count(*map(node, names), pod("p", 3, node=names[0]))
    assert (counted.states(), len(counted.nodes)) == ({"allocated": 3, "free": 13}, 2)
    assert max(len(subjects.node("lab", name)) for name in counted.nodes) < 1000


FORBIDDEN = 'Error from server (Forbidden): {0} is forbidden: User "sam" cannot list resource "{0}" in API group ""'


@pytest.mark.parametrize("layout", ["{error}\n{data}", "{data}\r\n{error}", "---\n{yaml}\n{error}\n"])
@pytest.mark.parametrize(
    ("error", "state"),
    [
        (FORBIDDEN.format("pods"), "unknown"),
        ("Unable to connect to the server: net/http: TLS handshake timeout", "unknown"),
        (FORBIDDEN.format("resourceslices"), "free"),
        (FORBIDDEN.format("podtemplates"), "free"),
        ('error: the server doesn\'t have a resource type "resourceslices"', "free"),
        ("Warning: v1 Endpoints is deprecated", "free"),
    ],
)
def test_an_error_in_a_dump_may_mean_that_pods_are_missing(tmp_path, layout, error, state):
    items = [node("a"), pod("p", 3, node="a")]
    text = layout.format(error=error, data=json.dumps(items), yaml=f"kind: List\nitems: {json.dumps(items)}")
    (tmp_path / "dump").write_text(text)
    spec = SourceSpec(name="lab", type="kubernetes", files=[str(tmp_path / "dump")])
    counted = Counted(observe(spec, Settings()), Settings())
    assert counted.states() == {"allocated": 3, state: 5}
    assert "sam" not in counted.observation.model_dump_json()


def test_the_python_clients_spelling_is_refused():
    job = pod("p", node_name="a")
    with pytest.raises(InputError, match="node_name where Kubernetes has nodeName"):
        count(node("a"), job)


def test_a_running_pod_that_names_no_node_could_be_on_any():
    assert count(node("a"), with_status(pod("p"), phase="Running")).states() == {"unknown": 8}
