"""Every label scheme, vendor and kind of unit."""

import json

import pytest

from tests.harness import node, pod
from tests.ingest_kubernetes.builders import NO_PODS, count, taint

GPU, AMD = "nvidia.com/gpu", "amd.com/gpu"
TYPE = "node.kubernetes.io/instance-type"
MI300X = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}


def offering(labels, resources, **annotations):
    made = node("a", 0, labels=labels)
    made["metadata"]["annotations"] = annotations
    for side in ("capacity", "allocatable"):
        made["status"][side] |= {name: str(amount) for name, amount in resources.items()}
    return made


def gfd(product, cards=None, **more):
    labels = {"product": product, "count": cards, **{key.replace("_", "-"): value for key, value in more.items()}}
    return {f"{GPU}.{key}": str(value) for key, value in labels.items() if value}


def gke(accelerator, **more):
    labels = {"accelerator": accelerator, **{key.replace("_", "-"): value for key, value in more.items()}}
    return {f"cloud.google.com/gke-{key}": str(value) for key, value in labels.items()}


def karpenter(domain, name, memory):
    return {f"{domain}/instance-gpu-name": name, f"{domain}/instance-gpu-memory": str(memory)}


@pytest.mark.parametrize(
    ("labels", "model", "memory"),
    [
        (gfd("Tesla-T4", memory=15360), "T4", 16),
        (gfd("NVIDIA-Future-9000", memory=49152), "FUTURE-9000", 48),
        (gke("nvidia-tesla-a100"), "A100", 40),
        (gke("nvidia-a100-80gb"), "A100", 80),
        (gke("nvidia-h100-mega-80gb"), "H100", 80),
        (gke("nvidia-h200-141gb"), "H200", 141),
        (karpenter("karpenter.k8s.aws", "a100", 81920), "A100", 80),
        (karpenter("karpenter.k8s.aws", "a100", 40960), "A100", 40),
        (karpenter("eks.amazonaws.com", "a10g", 22888), "A10G", 24),
        ({"gpu.nvidia.com/class": "A100_NVLINK", "gpu.nvidia.com/vram": "81"}, "A100", 80),
        ({"gpu.nvidia.com/model": "L40", "gpu.nvidia.com/vram": "46"}, "L40", 48),
        ({"nebius.com/gpu-name": "H200"}, "H200", 141),
        ({"skypilot.co/accelerator": "a100-80gb"}, "A100", 80),
        ({"skypilot.co/accelerator": "a100", TYPE: "p4de.24xlarge"}, "A100", 80),
        ({"kubernetes.azure.com/accelerator": "nvidia", "accelerator": "nvidia"}, "unknown", None),
        ({"kubernetes.azure.com/accelerator": "nvidia", TYPE: "Standard_ND96isr_H100_v5"}, "H100", 80),
        ({"beta.kubernetes.io/instance-type": "g5.48xlarge"}, "A10G", 24),
        ({**gfd("NVIDIA-L4"), TYPE: "p5.48xlarge"}, "L4", 24),
        ({**MI300X, "accelerator": "fast"}, "unknown", None),
    ],
)
def test_each_scheme_gives_one_spelling_and_the_marketed_memory(labels, model, memory):
    counted = count(offering(labels, {GPU: 8}), NO_PODS)
    assert (counted.types, counted.cards) == ({("nvidia", model, memory, "whole", None): 8}, 8)
    assert ("unknown_model" in counted.codes) == (model == "unknown")


A100, T4 = "NVIDIA-A100-SXM4-40GB", ("nvidia", "T4", 16)
SLICED = {"sharing_strategy": "time-slicing", "replicas": 4}
SLICE = ("nvidia", "A100", 5, "partition", "1g.5gb")
SHARED_SLICE = ("nvidia", "A100", 5, "fractional", "1g.5gb")
CPX = ("amd", "MI300X", 24, "partition", "cpx_nps4")


@pytest.mark.parametrize(
    ("labels", "resources", "types", "cards"),
    [
        (gfd("Tesla-T4", 2, **SLICED), {GPU: 0, f"{GPU}.shared": 8}, {(*T4, "fractional", None): 8}, 2),
        (gfd("Tesla-T4-SHARED", 2, replicas=3), {GPU: 8}, {(*T4, "fractional", None): 8}, 2),
        (gfd("Tesla-T4", **SLICED), {GPU: 8}, {(*T4, "fractional", None): 8}, 2),
        (gfd("Tesla-T4", 2, replicas=1), {GPU: 8}, {(*T4, "fractional", None): 8}, 2),
        (gfd("Tesla-T4", 2, **SLICED), {GPU: 2}, {(*T4, "whole", None): 2}, 2),
        (gfd("Tesla-T4", 8), {GPU: 7}, {(*T4, "whole", None): 7}, 7),
        (
            gfd("Tesla-T4", 2, **SLICED),
            {GPU: 1, f"{GPU}.shared": 4},
            {(*T4, "whole", None): 1, (*T4, "fractional", None): 4},
            2,
        ),
        (
            gfd("NVIDIA-L4-SHARED", 1, sharing_strategy="mps", replicas=4),
            {GPU: 4},
            {("nvidia", "L4", 6, "fractional", None): 4},
            1,
        ),
        (gfd(f"{A100}-MIG-1g.5gb", 56), {GPU: 56}, {SLICE: 56}, 0),
        (gfd(f"{A100}-MIG-1g.5gb", 56) | {TYPE: "p4d.24xlarge"}, {GPU: 56}, {SLICE: 56}, 8),
        (gfd(f"{A100}-MIG-1g.5gb-SHARED", 7, **SLICED), {GPU: 28}, {SHARED_SLICE: 28}, 0),
        (gfd(A100, 2) | {"nvidia.com/mig-1g.5gb.count": "7"}, {GPU: 0, "nvidia.com/mig-1g.5gb": 14}, {SLICE: 14}, 2),
        (gfd(A100, 1), {"nvidia.com/mig-1g.5gb.shared": 14}, {SHARED_SLICE: 14}, 1),
        ({"nvidia.com/mig-1g.5gb.product": f"{A100}-MIG-1g.5gb"}, {"nvidia.com/mig-1g.5gb": 7}, {SLICE: 7}, 0),
        (gke("nvidia-tesla-a100", gpu_partition_size="1g.5gb", accelerator_count=2), {GPU: 14}, {SLICE: 14}, 2),
        (
            gke("nvidia-tesla-t4", gpu_sharing_strategy="time-sharing", max_shared_clients_per_gpu=3),
            {GPU: 6},
            {(*T4, "fractional", None): 6},
            2,
        ),
        (gfd("GRID-A100-4C"), {GPU: 1}, {("nvidia", "A100", 4, "virtual", None): 1}, 0),
        (gfd("Tesla-T4") | {"nvidia.com/vgpu.present": "true"}, {GPU: 1}, {(*T4, "virtual", None): 1}, 0),
        (gfd("Tesla-T4", 2), {"volcano.sh/vgpu-number": 20}, {(*T4, "fractional", None): 20}, 2),
        ({}, {"nvidia.com/TU104GL_TESLA_T4": 2, "nvidia.com/hostdev": 8}, {(*T4, "whole", None): 2}, 2),
        (MI300X | {f"{AMD}.compute-memory-partition": "cpx_nps4"}, {AMD: 64}, {CPX: 64}, 8),
        ({"beta.amd.com/gpu.device-id.74a1": "8"}, {AMD: 64}, {(*CPX[:4], None): 64}, 8),
        (MI300X | {f"{AMD}.vram": "24G"}, {AMD: 64}, {(*CPX[:4], None): 64}, 8),
        (
            MI300X,
            {"amd.com/cpx_nps4": 16, "amd.com/spx_nps1": 6},
            {CPX: 16, ("amd", "MI300X", 192, "whole", None): 6},
            8,
        ),
        ({"beta.amd.com/gpu.device-id.74b5": "4"}, {AMD: 4}, {("amd", "MI300X", 192, "whole", None): 4}, 4),
        (
            {"gpu.intel.com/product": "Max_1550", "gpu.intel.com/device.count": "2"},
            {"gpu.intel.com/i915": 20, "gpu.intel.com/i915_monitoring": 1},
            {("intel", "MAX-1550", 128, "fractional", None): 20},
            2,
        ),
        (
            {"gpu.intel.com/product": "Flex_170"},
            {"gpu.intel.com/xe": 2},
            {("intel", "FLEX-170", 16, "whole", None): 2},
            2,
        ),
        ({TYPE: "dl1.24xlarge"}, {"habana.ai/gaudi": 8}, {("intel", "GAUDI", 32, "whole", None): 8}, 8),
        (
            {"cloud.google.com/gke-tpu-accelerator": "tpu-v5-lite-podslice"},
            {"google.com/tpu": 4},
            {("google", "TPU-V5E", 16, "whole", None): 4},
            4,
        ),
        (
            {TYPE: "trn1.32xlarge"},
            {"aws.amazon.com/neuron": 16, "aws.amazon.com/neuroncore": 32, "aws.amazon.com/neurondevice": 16},
            {("aws", "TRAINIUM", 32, "whole", None): 16},
            16,
        ),
        (
            gfd("Tesla-T4", 1) | MI300X,
            {GPU: 1, AMD: 2},
            {(*T4, "whole", None): 1, ("amd", "MI300X", 192, "whole", None): 2},
            3,
        ),
    ],
)
def test_units_have_their_kind_and_cards_are_counted_apart(labels, resources, types, cards):
    counted = count(offering(labels, resources), NO_PODS)
    assert (counted.types, counted.cards) == (types, cards)


HAMI_CARD = {"count": 10, "devmem": 24576, "type": "NVIDIA-NVIDIA GeForce RTX 3090"}


@pytest.mark.parametrize(
    "register",
    [
        "".join(f"GPU-{up},10,24576,100,{HAMI_CARD['type']},0,{up}:" for up in ("true", "false")),
        json.dumps([{"id": "GPU-1", **HAMI_CARD, "health": True}, {"id": "GPU-2", **HAMI_CARD}]),
    ],
)
def test_hami_shares_are_fractional_and_its_amounts_are_no_devices(register):
    shared = offering({}, {GPU: 20, "nvidia.com/gpumem": 49152}, **{"hami.io/node-nvidia-register": register})
    job = pod("p", node="a")
    job["spec"]["containers"][0]["resources"]["limits"] |= {"nvidia.com/gpumem": "3000", "nvidia.com/gpucores": "30"}
    counted = count(shared, job)
    assert (counted.types, counted.cards) == ({("nvidia", "RTX-3090", 24, "fractional", None): 20}, 2)
    assert counted.states() == {"allocated": 1, "unavailable": 10, "free": 9}


SHARERS = {
    "hami": (
        GPU,
        "hami.io/node-nvidia-register",
        "GPU-{},10,24576,100,NVIDIA-RTX 3090,0,true:",
        "hami.io/vgpu-devices-allocated",
    ),
    "volcano": (
        "volcano.sh/vgpu-number",
        "volcano.sh/node-vgpu-register",
        "GPU-{},10,24576,NVIDIA-RTX 3090,true:",
        "volcano.sh/vgpu-ids-new",
    ),
}


def sharing(scheme, *allocations):
    resource, register, card, allocated = SHARERS[scheme]
    jobs = [pod(f"p{n}", text.count("GPU-"), node="a", resource=resource) for n, text in enumerate(allocations)]
    for job, text in zip(jobs, allocations, strict=True):
        job["metadata"]["annotations"] = {allocated: text, "other": "x"}
    return count(offering({}, {resource: 20}, **{register: card.format(1) + card.format(2)}), *jobs)


@pytest.mark.parametrize("scheme", SHARERS)
@pytest.mark.parametrize(
    ("allocations", "states"),
    [
        (["GPU-1,NVIDIA,24575,99:;"], {"allocated": 1, "free": 19}),
        (["GPU-1,NVIDIA,24576,0:;"], {"allocated": 1, "stranded": 9, "free": 10}),
        (["GPU-1,NVIDIA,1000,100:;"], {"allocated": 1, "stranded": 9, "free": 10}),
        (["GPU-1,NVIDIA,12288,0:;", ";GPU-1,NVIDIA,12288,0:;"], {"allocated": 2, "stranded": 8, "free": 10}),
        (["GPU-1,NVIDIA,12288,0:;GPU-2,NVIDIA,12288,0:;"], {"allocated": 2, "free": 18}),
        (["GPU-1,NVIDIA,24576,0:GPU-2,NVIDIA,24576,0:;"], {"allocated": 2, "stranded": 18}),
        (["GPU-1,NVIDIA,lots:;"], {"unknown": 20}),
    ],
)
def test_the_shares_of_a_card_with_nothing_left_are_not_free(scheme, allocations, states):
    counted = sharing(scheme, *allocations)
    assert counted.states() == states
    assert counted.fit(kind="fractional") == states.get("free", 0)


def test_neuron_cores_hold_the_devices_that_they_are_in():
    trainium = offering({}, {"aws.amazon.com/neuron": 4, "aws.amazon.com/neuroncore": 8})
    cores = [pod(f"p{n}", n, node="a", resource="aws.amazon.com/neuroncore") for n in (1, 2)]
    whole = pod("q", 1, node="a", resource="aws.amazon.com/neuron")
    assert count(trainium, *cores, whole).states() == {"allocated": 3, "free": 1}


def test_a_virtual_node_is_known_by_its_taint_alone():
    counted = count(node("a", 100, taints=[taint("virtual-kubelet.io/provider", "azure")]), NO_PODS)
    assert (counted.states(kind="virtual"), counted.cards) == ({"reserved": 100}, 0)


@pytest.mark.parametrize(
    "labels",
    [
        gfd("Tesla-T4"),
        {TYPE: "g5.xlarge"},
        {f"{GPU}.present": "true"},
        {"kubernetes.azure.com/accelerator": "nvidia"},
        MI300X,
    ],
)
def test_gpu_labels_without_an_offer_mean_no_device_plugin(labels):
    counted = count(offering(labels, {GPU: 0}), NO_PODS)
    assert (counted.codes, counted.groups) == ({"no_device_plugin"}, [])


def test_a_node_without_gpus_is_not_listed():
    assert count(offering({TYPE: "m5.large", f"{GPU}.present": "false"}, {GPU: 0}), pod("p", 0, node="a")).nodes == {}


def test_a_site_can_name_its_own_resource_and_label():
    own = offering({"example.org/card": "mi210"}, {"example.org/gpu": 2})
    counted = count(own, NO_PODS, extra_resources={"example.org/gpu": "whole"}, model_labels=["example.org/card"])
    assert counted.types == {("amd", "MI210", 64, "whole", None): 2}


def test_only_labels_that_bear_on_gpus_or_placement_are_kept():
    kept = gfd("Tesla-T4", 1) | {TYPE: "g4dn.xlarge", "kubernetes.io/hostname": "a"}
    noise = {"nvidia.com/gfd.timestamp": "1", f"{GPU}.deploy.dcgm": "true", "example.org/rack": "7"}
    assert count(offering(kept | noise, {GPU: 1})).nodes["a"].facts.labels == kept
