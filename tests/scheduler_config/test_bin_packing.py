"""The generated configuration, manifests and mutators."""

import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from gputally.errors import InputError
from gputally.scheduling import ManifestOptions, MutatorOptions, PackingOptions
from gputally_scheduler_config.documents import comments, to_yaml
from gputally_scheduler_config.inventory import read_cluster
from gputally_scheduler_config.packing.config import config
from gputally_scheduler_config.packing.manifests import manifests
from gputally_scheduler_config.packing.mutator import KEEP_LABEL, mutator
from tests.harness import node
from tests.scheduler_config.sites import documents, dra_node, inventory, machine, mixed_nodes, said, site, versioned


def weights(answer):
    [configuration] = documents(answer)
    scoring = configuration["profiles"][0]["pluginConfig"][0]["args"]["scoringStrategy"]
    return {each["name"]: each["weight"] for each in scoring["resources"]}


def test_every_gpu_resource_of_the_cluster_is_weighed_and_can_be_overridden():
    answer = config(inventory(mixed_nodes()), PackingOptions(weight=["amd.com/gpu=30", "cpu=1", "example.org/nic=2"]))
    gpus = {"nvidia.com/gpu": 10, "nvidia.com/mig-1g.10gb": 10, "amd.com/gpu": 30}
    assert weights(answer) == {**gpus, "cpu": 1, "memory": 1, "example.org/nic": 2}
    assert "example.org/nic" in said(answer)


def test_a_cluster_scaled_to_zero_gets_the_usual_resources():
    assert {"nvidia.com/gpu", "amd.com/gpu"} < weights(config(inventory([node("cpu", 0)]), PackingOptions())).keys()


def test_it_says_that_dra_devices_are_not_packed():
    assert "DRA" not in said(config(inventory([node("a")]), PackingOptions()))
    cluster = inventory(dra_node("a", ("gpu", "NVIDIA L4", "23Gi")))
    assert "DRA devices (gpu.nvidia.com) are not packed" in said(config(cluster, PackingOptions()))


@pytest.mark.parametrize(
    "weight",
    ["cpu", "cpu=", "cpu=0", "cpu=101", "cpu=-1", "cpu=1.5", "cpu=x", "cpu=٣", "=3", "gpu=3", "a b/c=3", "a/b\nc: d=3"],
)
def test_a_bad_weight_is_refused(weight):
    with pytest.raises(InputError, match=r"weight|resource name"):
        config(inventory([node("a")]), PackingOptions(weight=[weight]))


def test_one_cluster_must_be_chosen_among_several_but_pools_are_no_choice():
    assert read_cluster(site(prod=[node("a")], pool=[machine("m", "Tesla T4")]), None).source.name == "prod"
    with pytest.raises(InputError, match="`source`: dev and prod"):
        read_cluster(site(prod=[node("a")], dev=[node("b")]), None)
    with pytest.raises(InputError, match="not HTCondor"):
        read_cluster(site([machine("m", "Tesla T4")]), None)


def scheduler_pod(answer):
    return documents(answer)[-1]["spec"]["template"]


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("v1.34.3-eks-1a2b3c", "v1.34.3"),
        ("v1.33.5-gke.1200000", "v1.33.5"),
        ("v1.31.4+k3s1", "v1.31.4"),
        ("v1.30.9+vmware.1-fips", "v1.30.9"),
    ],
)
def test_the_image_is_the_clusters_version_without_the_providers_suffix(version, tag):
    answer = manifests(inventory([versioned(node("a"), version)]), ManifestOptions(registry="example.org:5000/k8s/"))
    assert scheduler_pod(answer)["spec"]["containers"][0]["image"] == f"example.org:5000/k8s/kube-scheduler:{tag}"
    assert "not known" not in said(answer)


def test_an_unknown_version_is_said_and_can_be_given():
    cluster = inventory([node("a")])
    assert "`kubernetes_version`" in said(manifests(cluster, ManifestOptions()))
    assert "kube-scheduler:v1.32.0" in manifests(cluster, ManifestOptions(kubernetes_version="1.32")).text


@pytest.mark.parametrize(
    "options",
    [
        {"kubernetes_version": "v1.24.0"},
        {"kubernetes_version": "latest"},
        {"registry": "a\nb: c"},
        {"scheduler_namespace": "Kube"},
    ],
)
def test_bad_manifest_options_are_refused(options):
    with pytest.raises(InputError):
        manifests(inventory([node("a")]), ManifestOptions(**options))


def test_the_deployment_runs_the_generated_configuration_and_restarts_when_it_changes():
    cluster = inventory([node("a")])
    answer = manifests(cluster, ManifestOptions())
    [stored] = [each for each in documents(answer) if each["kind"] == "ConfigMap"]
    pod = scheduler_pod(answer)
    [container], [volume], [(file, text)] = pod["spec"]["containers"], pod["spec"]["volumes"], stored["data"].items()
    assert text == config(cluster, PackingOptions()).text
    assert container["command"][1] == f"--config={container['volumeMounts'][0]['mountPath']}/{file}"
    assert volume["configMap"]["name"] == stored["metadata"]["name"]
    assert scheduler_pod(manifests(cluster, ManifestOptions(weight=["cpu=5"])))["metadata"] != pod["metadata"]


def test_another_namespace_holds_everything_but_the_authentication_reader():
    things = documents(manifests(inventory([node("a")]), ManifestOptions(scheduler_namespace="packing")))
    assert things[0] == {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "packing"}}
    elsewhere = [each for each in things if each["metadata"].get("namespace") not in (None, "packing")]
    assert [each["roleRef"]["name"] for each in elsewhere] == ["extension-apiserver-authentication-reader"]
    assert "resourceNamespace: packing" in things[-2]["data"]["config.yaml"]


def assign(**options):
    answer = mutator(inventory([node("a")]), MutatorOptions(**options))
    [document] = documents(answer)
    return document, said(answer)


def test_the_assign_acts_only_on_creation_and_says_what_it_needs_and_costs():
    document, notes = assign(gatekeeper_version="3.23")
    assert document["spec"]["applyTo"][0]["operations"] == ["CREATE"]
    assert (document["spec"]["location"], document["spec"]["match"]["namespaces"]) == (
        "spec.schedulerName",
        ["default"],
    )
    assert all(words in notes for words in ("v3.23.0", "takes all pods", "strands"))


@pytest.mark.parametrize("version", [None, "3.21"])
def test_an_assign_for_an_older_or_unknown_gatekeeper_exempts_pods_by_label(version):
    document, notes = assign(gatekeeper_version=version, label="gpu", namespace=["a"])
    assert "operations" not in document["spec"]["applyTo"][0]
    assert document["spec"]["match"]["labelSelector"]["matchExpressions"] == [
        {"key": "gpu", "operator": "Exists"},
        {"key": KEEP_LABEL, "operator": "DoesNotExist"},
    ]
    assert f"kubectl label pods --all -n a {KEEP_LABEL}=true" in notes
    assert "while Gatekeeper's webhook is down" in notes


def scheduler_container(objects, **options):
    deployment = documents(manifests(inventory(objects), ManifestOptions(**options)))[-1]
    return deployment["spec"]["template"]["spec"]["containers"][0]


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"kubernetes_version": "1.33"}, ["--feature-gates=DynamicResourceAllocation=true"]),
        ({"kubernetes_version": "1.34"}, []),
        ({"kubernetes_version": "1.34", "feature_gates": "A=True, B=false"}, ["--feature-gates=A=true,B=false"]),
    ],
)
def test_the_scheduler_gets_the_feature_gates_that_the_cluster_needs(options, flags):
    assert scheduler_container(dra_node("a", ("gpu", "NVIDIA L4", "23Gi")), **options)["command"][2:] == flags


@pytest.mark.parametrize("registry", ["https://example.org", "oci://example.org/a", "example.org/a:1", "a//b", "a@b"])
def test_a_registry_that_no_kubelet_could_pull_from_is_refused(registry):
    with pytest.raises(InputError, match="not a valid registry"):
        scheduler_container([node("a")], registry=registry)


def test_a_registry_may_have_a_port_and_a_path():
    image = scheduler_container([node("a")], registry="example.org:5000/k8s/")["image"]
    assert image.startswith("example.org:5000/k8s/kube-scheduler:")


@pytest.mark.parametrize("engine", ["gatekeeper", "policy"])
@pytest.mark.parametrize(
    "options",
    [
        *({"namespace": ["jobs", name]} for name in ("kube-system", "kube-public", "gatekeeper-system", "kube-*", "*")),
        {"namespace": ["a\n"]},
        {"namespace": ["a' || true || '"]},
        {"label": 'a="] || true'},
    ],
)
def test_system_namespaces_and_bad_names_are_refused(engine, options):
    with pytest.raises(InputError, match=r"system namespace|not a valid"):
        mutator(inventory([node("a")]), MutatorOptions(engine=engine, **options))


@pytest.mark.parametrize(("version", "api"), [("v1.32.1", "v1alpha1"), ("v1.35.0", "v1beta1"), ("v1.36.2-gke.1", "v1")])
def test_the_policys_api_follows_the_clusters_version(version, api):
    answer = mutator(inventory([versioned(node("a"), version)]), MutatorOptions(engine="policy"))
    assert {each["apiVersion"] for each in documents(answer)} == {f"admissionregistration.k8s.io/{api}"}
    assert ("--feature-gates" in said(answer)) == (api != "v1")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_stays_text_in_yaml_and_in_comments(text):
    assert list(yaml.safe_load_all(comments([text]) + to_yaml({"name": text}))) == [{"name": text}]


@pytest.mark.parametrize("text", ["y", "N", "74e5", "0o17", "1_000", "null"])
def test_words_that_kubernetes_would_not_read_as_text_are_quoted(text):
    assert re.fullmatch(f"name: (['\"]){text}\\1\n", to_yaml({"name": text}))
