"""A real API server with an Assign resource of Gatekeeper's shape, and no webhook behind it."""

import json
from contextlib import contextmanager

import pytest
import yaml

from tests.harness import gputally, node, wait_until

GROUP = "mutations.gatekeeper.sh"
ASSIGNS = f"/apis/{GROUP}/v1/assign"


def definition(fields):
    apply_to = {"type": "object", "properties": {f: {"type": "array", "items": {"type": "string"}} for f in fields}}
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = {
        "applyTo": {"type": "array", "items": apply_to},
        "location": {"type": "string"},
        "match": anything,
        "parameters": anything,
    }
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": spec}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"assign.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Cluster",
            "names": {"kind": "Assign", "plural": "assign"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}],
        },
    }


@contextmanager
def gatekeeper(cluster, *more_fields):
    def published():
        return cluster.api.get(f"/openapi/v3/apis/{GROUP}/v1").is_success

    crd = definition(["groups", "versions", "kinds", *more_fields])
    cluster.create(node("gpu"), crd)
    try:
        wait_until(lambda: published() and cluster.api.get(ASSIGNS).is_success, "the Assign resource")
        yield
    finally:
        cluster.delete(crd)
        wait_until(lambda: not published(), "the Assign resource to be gone")


def apply_mutator(cluster, *flags):
    assign = yaml.safe_load(gputally("scheduler", "mutator", "--kubeconfig", cluster.kubeconfig, *flags).stdout)
    answer = cluster.api.post(f"{ASSIGNS}?fieldValidation=Strict", json=assign)
    assert answer.is_success, answer.text
    return assign


def verify(cluster, *flags):
    return gputally("scheduler", "verify", "--kubeconfig", cluster.kubeconfig, "--yes", *flags)


@pytest.mark.parametrize("fields", [(), ("operations",)])
def test_the_assign_suits_the_cluster_and_verify_sees_that_it_does_nothing(cluster, fields):
    with gatekeeper(cluster, *fields):
        assert ("operations" in apply_mutator(cluster)["spec"]["applyTo"][0]) == bool(fields)
        done = verify(cluster)
    assert (done.returncode, cluster.pods()) == (1, [])
    assert "Failed in default: the mutator is installed and not working" in done.stdout


def test_verify_asks_for_the_label_that_the_mutator_looks_for(cluster):
    with gatekeeper(cluster):
        apply_mutator(cluster, "--label", "gpu=yes")
        results = [json.loads(verify(cluster, "--json", *flags).stdout)[0] for flags in ((), ("--label", "gpu=yes"))]
    assert [result["mutator"] for result in results] == ["not_tested", "not_working"]
