"""Devices offered through Dynamic Resource Allocation."""

import pytest

from tests.harness import node, pod
from tests.ingest_kubernetes.builders import (
    NO_PODS,
    claim,
    count,
    cuttable_card,
    device,
    resource_slice,
    taint,
    taint_rule,
    uses,
    with_status,
)

BARE = node("a", 0)
PARENT = device("gpu-0", uuid="GPU-0", pciBusID="0000:01:00.0")
SLICES = [
    device(f"mig-{n}", "mig", memory="4864Mi", profile="1g.5gb", parentUUID="GPU-0", uuid=f"MIG-{n}") for n in (0, 1)
]


def user(name, claim_name, **spec):
    return pod(name, 0, **{"node": "a", "resourceClaims": uses(claim_name), **spec})


def test_v1beta1_nests_its_devices_under_basic():
    nested = [{"name": "gpu-0", "basic": {key: value for key, value in device("").items() if key != "name"}}]
    old = resource_slice("a", nested) | {"apiVersion": "resource.k8s.io/v1beta1"}
    assert count(BARE, old, NO_PODS).types == {("nvidia", "A100", 40, "whole", None): 1}


def test_every_node_has_its_own_gpu_0():
    counted = count(BARE, node("b", 0), resource_slice("a", 2), resource_slice("b", 2), claim("c", "b", ["gpu-0"]))
    assert [each.groups[0].free for each in counted.nodes.values()] == [2, 1]


def test_only_the_newest_generation_counts_in_whichever_order_it_comes():
    halves = [resource_slice("a", [device(f"gpu-{n}")], name=f"new-{n}", generation=2, slices=2) for n in (0, 1)]
    counted = count(BARE, *halves, resource_slice("a", 8), claim("gone", "a", ["gpu-7"]), NO_PODS)
    assert (counted.states(), counted.codes) == ({"free": 2}, set())


@pytest.mark.parametrize(("version", "state"), [("v1.34.3", "free"), ("v1.35.0-eks-1", "unknown")])
def test_an_incomplete_pool_is_free_only_where_the_scheduler_allocates_from_it(version, state):
    counted = count(with_status(BARE, nodeInfo={"kubeletVersion": version}), resource_slice("a", 2, slices=2), NO_PODS)
    assert (counted.states(), counted.codes) == ({state: 2}, {"incomplete_pool"})


def test_a_claim_is_held_by_its_one_pod_or_else_by_itself():
    claims = [claim(name, "a", [f"gpu-{n}"]) for n, name in enumerate(("own", "shared", "left"))]
    pods = [user("p", "own", priority=-1), user("q", "shared", priority=-1), user("r", "shared")]
    counted = count(BARE, resource_slice("a", 4), *claims, *pods)
    holders = {each.workload for each in counted.nodes["a"].facts.holders if each.units}
    assert holders == {"default/p", "default/shared", "default/left"}
    assert counted.states() == {"backfill": 1, "allocated": 2, "free": 1}


def test_two_claims_on_a_device_are_a_finding_unless_it_allows_them():
    for shares, codes in (({}, {"double_booked"}), ({"shareID": "1"}, set())):
        counted = count(BARE, resource_slice("a", 2), *(claim(n, "a", ["gpu-0"], **shares) for n in "cd"), NO_PODS)
        assert (counted.states(), counted.codes) == ({"allocated": 1, "free": 1}, codes)


@pytest.mark.parametrize(
    ("more", "state"),
    [
        ([], "unknown"),
        ([NO_PODS], "free"),
        ([{"kind": "ResourceClaimList", "items": []}], "free"),
        ([user("p", "c")], "unknown"),
        ([user("p", "c"), claim("other")], "unknown"),
        ([pod("p", 0, node="a", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "t"}])], "unknown"),
    ],
)
def test_devices_are_idle_only_with_the_claims_or_pods_that_use_none(more, state):
    counted = count(BARE, resource_slice("a", 2), *more)
    assert (counted.states(), "usage_unknown" in counted.codes) == ({state: 2}, state == "unknown")


def test_slices_stand_in_for_nodes_only_where_none_were_saved():
    saved = [resource_slice("a", 2), claim("c", "a", ["gpu-0"]), NO_PODS]
    assert count(*saved).states() == {"allocated": 1, "unknown": 1}
    assert count(node("b", 0), *saved).states() == {}


def test_devices_that_belong_to_no_node_are_counted_once_and_never_free():
    everywhere = resource_slice("fabric", 2)
    everywhere["spec"] |= {"nodeName": None, "allNodes": True}
    assert count(BARE, node("b", 0), everywhere, NO_PODS).states() == {"unknown": 2}


@pytest.mark.parametrize(
    ("mark", "state"),
    [
        (taint("gpu.nvidia.com/xid", "79"), "unavailable"),
        (taint("team", "x"), "reserved"),
        (taint("gpu.nvidia.com/xid", effect="None"), "free"),
    ],
)
def test_a_device_taint_takes_one_device_out(mark, state):
    assert count(BARE, resource_slice("a", [device("gpu-0", taints=[mark])]), NO_PODS).states() == {state: 1}


@pytest.mark.parametrize(("selector", "free"), [({"device": "gpu-1"}, 1), ({"pool": "b"}, 2), ({}, 0), (None, 2)])
def test_a_taint_rule_taints_what_it_selects(selector, free):
    rule = taint_rule("r")
    rule["spec"]["deviceSelector"] = selector
    assert count(BARE, resource_slice("a", 2), rule, NO_PODS).fit() == free


def test_a_mig_parent_is_not_counted_beside_its_partitions():
    counted = count(BARE, resource_slice("a", [PARENT, *SLICES, device("gpu-1", uuid="GPU-1")]), NO_PODS)
    assert counted.types == {("nvidia", "A100", 5, "partition", "1g.5gb"): 2, ("nvidia", "A100", 40, "whole", None): 1}
    assert (counted.cards, counted.fit()) == (2, 1)
    held = count(BARE, resource_slice("a", [PARENT, *SLICES]), claim("c", "a", ["gpu-0"]))
    assert (held.states(), held.fit(kind="partition")) == ({"allocated": 1}, 0)


@pytest.mark.parametrize("ids", [{"uuid": "GPU-0"}, {"uuid": "other", "pciBusID": "0000:01:00.0"}])
def test_a_claim_on_a_vfio_twin_holds_the_card(ids):
    twins = resource_slice("a", [PARENT, device("gpu-vfio-0", "vfio", **ids)])
    assert count(BARE, twins, NO_PODS).states() == {"free": 1}
    assert count(BARE, twins, claim("c", "a", ["gpu-vfio-0"])).states() == {"allocated": 1}


@pytest.mark.parametrize(
    ("held", "whole", "partition", "fits"),
    [
        ([], {"free": 1}, {}, (1, 2, 4)),
        (["card"], {"allocated": 1}, {}, (0, 0, 0)),
        (["card-2-0"], {}, {"allocated": 1, "free": 2}, (0, 1, 2)),
        (["card-1-0", "card-1-2"], {}, {"allocated": 2, "free": 2}, (0, 0, 2)),
    ],
)
def test_overlapping_devices_count_as_one_cut_and_fit_as_any(held, whole, partition, fits):
    devices, counters = cuttable_card("card")
    counted = count(BARE, resource_slice("a", devices, counters=counters), claim("c", "a", held))
    assert (counted.states(kind="whole"), counted.states(kind="partition"), counted.cards) == (whole, partition, 1)
    assert (counted.fit(), counted.fit(profile="3g.20gb"), counted.fit(profile="1g.10gb")) == fits


def test_amd_partitions_name_their_card():
    named = {"product": "AMD_Instinct_MI300X_OAM", "partitionProfile": "cpx_nps4", "memory": "24574Mi"}
    parts = [device(f"gpu-{n}", "amdgpu-partition", parentPciAddr=f"000{n // 8}", **named) for n in range(16)]
    counted = count(BARE, resource_slice("a", parts, driver="gpu.amd.com"), NO_PODS)
    assert (counted.types, counted.cards) == ({("amd", "MI300X", 24, "partition", "cpx_nps4"): 16}, 2)


def test_other_drivers_count_only_if_the_site_says_so():
    others = [resource_slice("a", 1, name=name, driver=name) for name in ("compute-domain.nvidia.com", "example.org")]
    assert count(BARE, *others, NO_PODS).states() == {}
    assert count(BARE, *others, NO_PODS, extra_drivers=["example.org"]).states() == {"free": 1}


def test_a_card_offered_by_plugin_and_driver_counts_once():
    both = [node("a", 4, product="NVIDIA-A100-SXM4-40GB"), resource_slice("a", 4)]
    counted = count(*both, pod("p", node="a"), claim("c", "a", ["gpu-0", "gpu-1"]), user("q", "c"))
    assert (counted.states(), counted.cards, counted.fit()) == ({"allocated": 3, "free": 1}, 4, 1)
    assert counted.codes == {"offered_twice"}


def test_a_removed_plugins_leftover_capacity_is_no_second_offer():
    counted = count(node("a", 4, allocatable=0), resource_slice("a", 4), NO_PODS)
    assert (counted.states(), counted.codes) == ({"free": 4}, set())


def test_an_extended_resource_that_dra_serves_is_held_once():
    status = {"resourceClaimName": "c", "requestMappings": [{"resourceName": "nvidia.com/gpu"}]}
    served = with_status(pod("p", 1, node="a"), extendedResourceClaimStatus=status)
    counted = count(BARE, resource_slice("a", 2), claim("c", "a", ["gpu-0"]), served)
    assert (counted.states(), counted.codes) == ({"allocated": 1, "free": 1}, set())


@pytest.mark.parametrize(
    ("ids", "apart"), [({}, {}), ({"uuid": "other"}, {}), ({"pciBusID": "0000:02:00.0"}, {"unavailable": 1})]
)
def test_a_vfio_device_without_a_pci_address_is_the_twin_of_its_namesake(ids, apart):
    twins = resource_slice("a", [PARENT, device("gpu-vfio-0", "vfio", **ids)])
    assert count(BARE, twins, NO_PODS).states() == {"free": 1, **apart}


def test_a_card_counts_once_even_if_its_shared_counters_are_missing():
    parent = device("gpu-0", uuid="GPU-0", consumes=("card", {"memory": 8}))
    part = device("mig-0", "mig", profile="1g.5gb", parentUUID="GPU-0", consumes=("card", {"memory": 1}))
    counted = count(BARE, resource_slice("a", [parent, part]), claim("c", "a", ["mig-0"]))
    assert (counted.states(), counted.nodes["a"].physical_gpus) == ({"allocated": 1}, 1)
