"""One bad object makes its own node unknown, and no other."""

import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import Stack, node, pod
from tests.ingest_kubernetes.builders import (
    NO_PODS,
    claim,
    count,
    cuttable_card,
    resource_slice,
    taint,
    taint_rule,
    uses,
    with_status,
)

GPU = "nvidia.com/gpu"
REQUESTS = ("spec", "containers", 0, "resources", "requests")


def spoiled(thing, path, value):
    thing = parent = copy.deepcopy(thing)
    for step in path[:-1]:
        parent = parent[step]
    parent[path[-1]] = value
    return thing


@pytest.mark.parametrize(
    "objects",
    [
        [node("a"), spoiled(pod("p", node="a"), (*REQUESTS, GPU), "lots")],
        [node("a"), spoiled(pod("p", node="a"), (*REQUESTS, GPU), "-1")],
        [node("a"), spoiled(pod("p", 0, node="a"), (*REQUESTS, "cpu"), [1])],
        [node("a"), spoiled(pod("p", node="a"), ("spec", "containers"), None)],
        [node("a"), spoiled(pod("p", node="a"), ("metadata",), "p")],
        [spoiled(node("a"), ("status", "allocatable", GPU), "eight")],
        [spoiled(node("a"), ("status", "capacity", GPU), {})],
        [spoiled(node("a"), ("status", "capacity", GPU), "9E")],
        [spoiled(node("a"), ("spec", "taints"), "none")],
        [node("a", 0), spoiled(resource_slice("a", 8), ("spec", "devices", 0, "capacity", "memory", "value"), "big")],
        [node("a", 0), resource_slice("a", 8), spoiled(claim("c", "a", ["gpu-0"]), ("spec",), 7)],
    ],
)
def test_a_malformed_object_makes_only_its_node_unknown(objects):
    counted = count(*objects, node("b", 2), NO_PODS)
    assert counted.states() == {"unknown": 8, "free": 2}
    assert [finding.node for finding in counted.findings if finding.code == "malformed_object"] == ["a"]
    assert counted.states(model="unknown") == {}


def test_a_malformed_object_of_no_node_degrades_the_source():
    counted = count(node("a"), spoiled(pod("p"), ("spec",), None), {"kind": "Node"}, {"kind": ""})
    assert counted.observation.report.degraded
    assert [finding.about for finding in counted.findings] == ["Node", "Pod", "unknown"]


def test_a_malformed_pod_that_has_finished_spoils_nothing():
    finished = with_status(spoiled(pod("p", node="a"), (*REQUESTS, GPU), "lots"), phase="Succeeded")
    assert count(node("a"), finished).states() == {"free": 8}


def test_yaml_without_quotes_is_understood():
    loose = with_status(node("a", labels={f"{GPU}.count": 8}), conditions=[{"type": "Ready", "status": True}])
    loose["metadata"]["labels"][True] = None
    assert count(loose, spoiled(pod("p", node="a"), (*REQUESTS, "cpu"), 0.5)).states() == {"allocated": 1, "free": 7}


def test_an_object_in_two_files_counts_once_as_its_newer_self():
    old, new = (spoiled(pod("p", 3, node="a"), ("metadata", "resourceVersion"), version) for version in ("9", "10"))
    assert count(node("a"), node("a"), old, old).states() == {"allocated": 3, "free": 5}
    assert count(node("a"), with_status(new, phase="Succeeded"), old).states() == {"free": 8}


def test_another_projects_node_kind_is_ignored():
    foreign = {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "a"}}
    assert count(node("a"), foreign, NO_PODS).states() == {"free": 8}


def test_names_of_workloads_stay_out_of_messages_and_environments_out_of_everything():
    private = spoiled(pod("private-name", node="a"), ("spec", "containers", 0, "env"), [{"value": "hunter2"}])
    for each in (private, spoiled(private, (*REQUESTS, GPU), "lots")):
        counted = count(node("a"), each)
        assert "hunter2" not in counted.observation.model_dump_json()
        assert "private-name" not in json.dumps([(f.message, f.remedy, f.about) for f in counted.findings])


def _paths(tree, above=()):
    for step, branch in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield (*above, step)
        yield from _paths(branch, (*above, step))


_DEVICES, _COUNTERS = cuttable_card("card")
_LABELS = {f"{GPU}.{key}": "2" for key in ("count", "memory", "replicas", "compute.major")}
_SHARED = node("a", labels=_LABELS | {f"{GPU}.sharing-strategy": "mps"}, taints=[taint("team")])
_SHARED["metadata"]["annotations"] = {"hami.io/node-nvidia-register": ""}
_SOUND = [
    _SHARED,
    node("d", 8, resource="amd.com/gpu", labels={"amd.com/gpu.vram": "24G", "amd.com/gpu.device-id": "74a1"}),
    with_status(
        pod("p", node="a", priority=-1, resourceClaims=uses("c")), phase="Running", startTime="2026-01-05T10:00:00Z"
    ),
    with_status(
        pod("w", 2, priority=1, nodeSelector={f"{GPU}.product": "L4"}, tolerations=[{"key": "team", "value": "x"}]),
        nominatedNodeName="a",
        conditions=[{"type": "PodScheduled", "message": "no"}],
    ),
    pod("v", 0, resourceClaims=uses("c")),
    resource_slice("a", _DEVICES[:2], counters=_COUNTERS),
    claim("c", "a", ["card-2-0"]),
    taint_rule("r", device="card"),
]
_ODD = [
    None,
    True,
    -1,
    0,
    10**30,
    0.5,
    float("nan"),
    "",
    "0",
    "1e99",
    "\ud800",
    "²",
    "x" * 1000,
    "[{}]",
    [],
    [[]],
    {},
    {"": 1},
]


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(
    st.lists(st.tuples(st.sampled_from([p for p in _paths(_SOUND) if len(p) > 1]), st.sampled_from(_ODD)), max_size=3)
)
def test_no_damage_breaks_the_reader_or_another_node(damage):
    objects = _SOUND
    for path, value in sorted(damage, key=lambda each: -len(each[0])):
        objects = spoiled(objects, path, value)
    counted = count(*objects, node("b", 2), NO_PODS)
    counted.observation.model_dump_json()
    # A running pod that names no node could be on any.
    anywhere = any("does not name its node" in finding.message for finding in counted.findings)
    assert counted.nodes["b"].groups[0].free == (0 if anywhere else 2)
    assert "invariant_broken" not in counted.codes


def test_the_stack_counts_a_dump_with_an_overlong_node_name(tmp_path):
    name = "n" * 5000
    (tmp_path / "dump.json").write_text(json.dumps([node(name), node("b", 2), pod("p", 3, node=name)]))
    with Stack("--from", tmp_path / "dump.json") as stack:
        stack.wait_for_counts(free=7, allocated=3)
        assert stack.get("/v1/nodes")["total"] == 2
