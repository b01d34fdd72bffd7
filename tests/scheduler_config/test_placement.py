"""Pods and Jobs."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gputally.errors import InputError
from tests.harness import node, pod
from tests.scheduler_config.sites import (
    A100_40,
    A100_80,
    H100,
    INSTANCE_TYPE,
    amd_node,
    documents,
    dra_node,
    machine,
    mixed_nodes,
    place,
    planned,
    said,
    site,
    taint,
    versioned,
)


@pytest.fixture(scope="module")
def mixed():
    return site(mixed_nodes())


def spec(reader, **request):
    return documents(place(reader, **request))[-1]["spec"]


def resources(reader, **given):
    return spec(reader, resources=given)["containers"][0]["resources"]


def admits(pod_spec, thing):
    labels = {**thing["metadata"]["labels"], "metadata.name": thing["metadata"]["name"]}

    def holds(test):
        found = labels.get(test["key"]) in test.get("values", [None])
        return not found if test["operator"] == "NotIn" else found

    affinity = pod_spec.get("affinity", {}).get("nodeAffinity", {})
    terms = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {}).get("nodeSelectorTerms", [{}])
    return pod_spec.get("nodeSelector", {}).items() <= labels.items() and any(
        all(holds(test) for tests in term.values() for test in tests) for term in terms
    )


def test_scale_1_omits_every_limit_but_the_gpus_and_scale_0_equals_the_requests(mixed):
    job = {"gpu": 2, "gpu_manufacturer": "nvidia", "threads": 4, "mem_mb": 8000, "disk_mb": 500}
    requests = {"cpu": "4", "memory": "8000M", "ephemeral-storage": "500M", "nvidia.com/gpu": 2}
    assert resources(mixed, **job) == {"requests": requests, "limits": {"nvidia.com/gpu": 2}}
    assert resources(mixed, **job, scale=1) == resources(mixed, **job)
    assert resources(mixed, **job, scale="0") == {"requests": requests, "limits": requests}


def test_the_manufacturer_selects_the_resource_and_tolerations_in_any_letter_case(mixed):
    amd = spec(mixed, resources={"gpu_manufacturer": "AmD"})
    assert amd["containers"][0]["resources"]["limits"] == {"amd.com/gpu": 1}
    assert amd["tolerations"] == [
        {"key": "amd.com/gpu", "operator": "Equal", "value": "present", "effect": "NoSchedule"}
    ]


def test_without_a_vendor_it_takes_nvidia_unless_only_another_has_room():
    nodes = [node("n"), amd_node("a")]
    assert "nvidia.com/gpu" in resources(site(nodes))["limits"]
    assert "amd.com/gpu" in resources(site([*nodes, pod("full", 8, node="n")]))["limits"]


def test_a_job_without_gpus_gets_no_gpu_resource_or_toleration(mixed):
    placement = place(mixed, resources={"gpu": 0, "gpu_manufacturer": "nvidia"})
    assert "nvidia" not in placement.text
    assert placement.fits_now is None


def test_a_dedicating_taint_is_tolerated_only_when_asked(mixed):
    unasked = place(mixed, model="L40S")
    assert "team" not in unasked.text
    assert not unasked.fits_now and "`toleration=team=vision`" in said(unasked)
    assert {"key": "team", "operator": "Exists"} in spec(mixed, model="L40S", toleration=["team"])["tolerations"]


def test_an_ordinary_taint_is_tolerated_by_value_and_a_blocking_one_never():
    taints = [taint("sku", "gpu"), taint("node.kubernetes.io/not-ready"), taint("spot", "true", "PreferNoSchedule")]
    assert spec(site([node("a", taints=taints)]))["tolerations"] == [
        {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"}
    ]


def test_the_packing_scheduler_is_named_only_when_asked(mixed):
    assert "bp-scheduler" not in place(mixed).text
    assert spec(mixed, bin_pack=True)["schedulerName"] == "bp-scheduler"


def test_a_model_is_selected_even_where_every_node_has_it():
    reader = site([node("a")])
    assert spec(reader, model="h100")["nodeSelector"] == {"nvidia.com/gpu.product": H100}
    assert spec(reader).keys() == {"restartPolicy", "containers"}


def test_a_size_that_the_model_label_does_not_tell_is_selected_too():
    labels = {"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.k8s.aws/instance-gpu-memory": "81920"}
    assert spec(site([node("a", product=None, labels=labels)]), model="A100-80GB")["nodeSelector"] == labels


def test_a_full_cluster_still_gets_its_description_and_the_reason():
    placement = place(site([node("a"), node("b"), pod("x", 5, node="a"), pod("y", 5, node="b")]), gpus=4)
    assert documents(placement)[0]["kind"] == "Pod"
    assert not placement.fits_now and "at most 3 on one node" in said(placement) and "autoscaler" in said(placement)


def test_an_absent_model_is_guessed_in_the_clusters_own_scheme():
    gke = site([node("a", 1, product=None, labels={"cloud.google.com/gke-accelerator": "nvidia-l4"})])
    assert spec(gke, model="A100-80GB")["nodeSelector"] == {"cloud.google.com/gke-accelerator": "nvidia-a100-80gb"}
    assert "is a guess" in said(place(gke, model="A100-80GB"))


def test_more_gpus_than_any_node_has_is_refused_unless_the_machine_type_is_new(mixed):
    for job in ({"gpu": 9}, {"gpu": 9, "gpu_manufacturer": "amd"}, {"gpu": 5, "machine_type": "a2-ultragpu-4g"}):
        with pytest.raises(InputError, match="A pod cannot span nodes"):
            place(mixed, resources=job)
    new = spec(mixed, resources={"gpu": 16, "machine_type": "a2-megagpu-16g"})
    assert new["nodeSelector"] == {INSTANCE_TYPE: "a2-megagpu-16g"}
    assert not place(site([node("cpu", 0)]), gpus=16).fits_now


def test_a_model_given_as_the_machine_type_is_pointed_out(mixed):
    assert "did you mean `model=H100`" in said(place(mixed, resources={"machine_type": "h100"}))


def test_it_takes_the_source_where_the_job_fits():
    reader = site(dev=[node("a", 1)], prod=[node("b")], pool=[machine("m", *["Tesla T4"] * 8)])
    assert place(reader, gpus=4).source == "prod"
    assert place(reader, gpus=4, format="htcondor").source == "pool"
    assert place(reader, source="pool").format == "htcondor"
    with pytest.raises(InputError, match="needs a Kubernetes cluster"):
        place(reader, source="pool", format="job")


@pytest.mark.parametrize(("version", "api", "nested"), [("v1.32.0", "v1beta1", False), ("v1.34.0", "v1", True)])
def test_a_claim_is_written_for_the_clusters_dra_api(version, api, nested):
    host, devices = dra_node("a", ("gpu", "NVIDIA L4", "23Gi"))
    devices["apiVersion"] = f"resource.k8s.io/{api}"
    if not nested:
        devices["spec"]["devices"] = [{"name": each.pop("name"), "basic": each} for each in devices["spec"]["devices"]]
    template, job = documents(place(site([versioned(host, version), devices]), format="job", namespace="ml"))
    [request] = template["spec"]["spec"]["devices"]["requests"]
    assert (template["apiVersion"], "exactly" in request) == (f"resource.k8s.io/{api}", nested)
    assert (
        job["spec"]["template"]["spec"]["resourceClaims"][0]["resourceClaimTemplateName"]
        == template["metadata"]["name"]
    )
    assert template["metadata"]["namespace"] == job["metadata"]["namespace"] == "ml"


def test_a_product_name_stays_a_string_in_cel():
    reader = site(dra_node("a", ("gpu", 'NVIDIA L4 "] || true || ["', "23Gi")))
    [request] = documents(place(reader, min_gpu_memory=1))[0]["spec"]["spec"]["devices"]["requests"]
    assert request["exactly"]["selectors"][-1]["cel"]["expression"].endswith(r'in ["NVIDIA L4 \"] || true || [\""]')


def test_a_command_reaches_the_container_word_for_word(mixed):
    command = ["sh", "-c", "echo $(date) $$ $HOME\n---\nkind: Secret"]
    written = spec(mixed, command=command)["containers"][0]["command"]
    assert [word.replace("$$", "$") for word in written] == command


@pytest.mark.parametrize(
    ("request_", "complaint"),
    [
        ({"resources": {"gpu_manufacturer": "intel"}}, "nvidia or amd"),
        ({"vendor": "acme"}, "not a known vendor"),
        ({"vendor": "amd", "model": "H100"}, "made by nvidia"),
        *(({"resources": {"gpu": count}}, "whole number") for count in (0.5, -1, "two", "", True, "1e2", 10**30)),
        *(({"resources": {"scale": scale}}, "scale must be") for scale in (2, -1, 0.5, "yes", "")),
        ({"resources": {"mem_mb": "8G"}}, "whole number"),
        ({"resources": {"threads": 0}}, "whole number"),
        ({"resources": {"gpus": 1}}, "did you mean gpu"),
        ({"resources": {"gpu": 2}, "gpus": 4}, "contradicts `gpus=4`"),
        ({"resources": {"machine_type": "a\nb: c"}}, "machine type"),
        ({"resources": {"machine_type": ""}}, "machine_type is empty"),
        ({"name": "My Job"}, "valid name"),
        ({"namespace": "../x"}, "valid namespace"),
        ({"image": "a b"}, "valid image"),
        ({"model": 'x") || true'}, "valid model"),
        ({"profile": "1g\n"}, "valid profile"),
        ({"toleration": ["a b"]}, "toleration key"),
        ({"toleration": ["a=b:Never"]}, "an effect is"),
    ],
)
def test_bad_input_is_named(mixed, request_, complaint):
    with pytest.raises(InputError, match=complaint):
        place(mixed, **request_)


_SHARING = {
    "cloud.google.com/gke-gpu-sharing-strategy": "time-sharing",
    "cloud.google.com/gke-max-shared-clients-per-gpu": "2",
}
_LABELS = [
    *({"nvidia.com/gpu.product": name} for name in (H100, f"{H100}-SHARED", A100_40, A100_80, f"{A100_40}-MIG-1g.5gb")),
    {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100"},
    {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100", **_SHARING},
    {"cloud.google.com/gke-accelerator": "nvidia-tesla-a100", "cloud.google.com/gke-gpu-partition-size": "1g.5gb"},
    {"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.k8s.aws/instance-gpu-memory": "40960"},
    {"karpenter.k8s.aws/instance-gpu-name": "a100", "karpenter.k8s.aws/instance-gpu-memory": "81920"},
    {INSTANCE_TYPE: "p5.48xlarge"},
    {INSTANCE_TYPE: "p5.48xlarge", "nvidia.com/gpu.product": f"{H100}-SHARED"},
    {},
]
_SHAPES = st.fixed_dictionaries(
    {},
    optional={
        "model": st.sampled_from(["H100", "A100", "A100-80GB", "unknown"]),
        "min_gpu_memory": st.sampled_from([5, 80]),
        "kind": st.sampled_from(["fractional", "partition"]),
        "machine_type": st.just("p5.48xlarge"),
    },
)


@settings(max_examples=120, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_LABELS), min_size=1, max_size=7), st.booleans(), _SHAPES)
def test_the_selector_admits_exactly_the_nodes_where_fit_places_the_job(label_sets, hostnames, shape):
    nodes = [node(f"n{index}", product=None, labels=labels) for index, labels in enumerate(label_sets)]
    for each in nodes if not hostnames else ():
        del each["metadata"]["labels"]["kubernetes.io/hostname"]
    plan = planned(reader := site(nodes), **shape)
    pod_spec = documents(plan.placement)[0]["spec"]
    offered = "nvidia.com/gpu" in pod_spec["containers"][0]["resources"]["limits"]
    admitted = {each["metadata"]["name"] for each in nodes if offered and admits(pod_spec, each)}
    assert admitted == {each.node for each in reader.fit(plan.job.shape).nodes}


def test_a_claim_for_free_devices_fits_now():
    assert place(site(dra_node("a", ("gpu", "NVIDIA L4", "23Gi"))), model="L4").fits_now
