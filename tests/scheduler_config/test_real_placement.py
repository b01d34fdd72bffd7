"""Generated job descriptions on the real API server, scheduler and pool."""

import pytest

from gputally_ingest_kubernetes.api.client import connect
from gputally_runtime.settings import SourceSpec
from gputally_scheduler_config.placement.kubernetes.check import check
from tests.harness import Stack, gputally, node, wait_until
from tests.scheduler_config.second_scheduler import is_refused, settle
from tests.scheduler_config.sites import INSTANCE_TYPE, documents, dra_node, live, mixed_nodes, place, planned, taint

LANDINGS = [
    ({"model": "h100"}, {"h100": 8}),
    ({"model": "A100", "gpus": 4}, {"a100-40": 2, "a100-80": 1}),
    ({"min_gpu_memory": 80, "gpus": 4}, {"h100": 2, "a100-80": 1}),
    ({"model": "l4"}, {"l4": 1}),
    ({"resources": {"gpu": 4, "gpu_manufacturer": "NVIDIA"}}, {"h100": 2, "a100-40": 2, "a100-80": 1}),
    ({"resources": {"gpu": 8, "gpu_manufacturer": "Amd", "scale": 0, "mem_mb": 900, "disk_mb": 10}}, {"mi300x": 1}),
    ({"resources": {"gpu": 4, "machine_type": "P4D.24xlarge", "threads": 40}}, {"a100-40": 1}),
    ({"kind": "fractional", "gpus": 2}, {"t4-sliced": 2}),
    ({"profile": "1g.5gb", "gpus": 7}, {"mig-single": 1}),
    ({"profile": "1g.10gb", "gpus": 3}, {"mig-mixed": 2}),
    ({"model": "L40S", "gpus": 8}, {}),
    ({"model": "L40S", "gpus": 8, "toleration": ["team=vision"]}, {"l40s-of-team": 1}),
    ({"model": "B200"}, {}),
    ({"model": "T4"}, {}),
    ({"kind": "virtual"}, {}),
    ({"min_gpu_memory": 300}, {}),
]


def landings(cluster, pod, copies):
    """Where the real scheduler puts more copies than should fit."""
    cluster.create(*({**pod, "metadata": {"name": f"copy-{index}"}} for index in range(copies)))
    settle(cluster)
    places = list(cluster.bound().values())
    cluster.request("DELETE", "/api/v1/namespaces/default/pods?gracePeriodSeconds=0")
    return {name: places.count(name) for name in places}


def test_a_pod_lands_on_every_right_node_and_on_no_other(cluster):
    cluster.create(*mixed_nodes())
    reader = live(cluster)
    for request, expected in LANDINGS:
        placement = place(reader, **request)
        [pod] = documents(placement)
        copies = sum(expected.values())
        # The scheduler may still count the pods of the case before, until it hears that they are gone.
        wait_until(lambda: landings(cluster, pod, copies + 1) == expected, f"{request} on {expected}", timeout=20)  # noqa: B023
        assert (placement.fits_now, placement.fit.placements) == (bool(expected), copies), request


def test_the_commands_job_is_applied_by_kubectl_and_its_pod_is_bound(cluster):
    cluster.create(*mixed_nodes())
    flags = ["--model", "a100-80gb", "--gpus", "2", "--format", "job", "--image", "example.org/train:1", "--check"]
    done = gputally("place", "--kubeconfig", cluster.kubeconfig, *flags, "--", "python", "train.py")
    assert (done.returncode, "accepts it in default" in done.stderr, cluster.pods()) == (0, True, [])
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=done.stdout)
    assert list(wait_until(cluster.bound).values()) == ["a100-80"]


def test_a_job_of_several_nodes_is_checked_with_rights_in_one_namespace_only_and_then_bound(cluster):
    cluster.create(node("a"), node("b"))
    cluster.kubectl("create", "namespace", "placing")
    cluster.kubectl("create", "serviceaccount", "ana", "-n", "placing")
    cluster.kubectl("create", "role", "submit", "-n", "placing", "--verb=create", "--resource=pods,jobs,services")
    cluster.kubectl("create", "rolebinding", "ana", "-n", "placing", "--role=submit", "--serviceaccount=placing:ana")
    own = cluster.kubeconfig_for("ana", "placing")
    with Stack("--kubeconfig", f"prod={cluster.kubeconfig}") as stack:
        stack.wait_for_counts(free=16)
        flags = ["place", "--url", stack.url, "--gpus", "8", "--copies", "2", "--check"]
        done = gputally(*flags, "-n", "placing", env={"KUBECONFIG": own})
        refused = gputally(*flags, "-n", "default", "--kubeconfig", f"prod={own}")
    assert (done.returncode, "accepts it in placing" in done.stderr, "tried on lab" in done.stderr) == (0, True, True)
    assert (refused.returncode, "may not create it there" in refused.stderr) == (1, True), refused.stderr
    assert cluster.pods() == []
    cluster.kubectl("apply", "--validate=strict", "-f", "-", input=done.stdout)
    wait_until(lambda: sorted(cluster.bound().values()) == ["a", "b"], "both pods to be bound")
    [service] = cluster.request("GET", "/api/v1/namespaces/placing/services")["items"]
    first = min(cluster.pods(), key=lambda pod: pod["spec"]["hostname"])
    assert service["spec"]["selector"].items() <= first["metadata"]["labels"].items()
    address = {"name": "MASTER_ADDR", "value": f"{first['spec']['hostname']}.{service['metadata']['name']}"}
    assert address in first["spec"]["containers"][0]["env"]


@pytest.mark.parametrize("request_", [{"model": "H100"}, {"resources": {"gpu": 8, "machine_type": "p5.48xlarge"}}])
def test_a_pod_for_a_pool_at_zero_waits_and_then_lands_on_the_new_node(cluster, request_):
    cluster.create(node("t4", 1, product="Tesla-T4"))
    cluster.create(*documents(place(live(cluster), **request_)))
    wait_until(lambda: is_refused(cluster.pods()[0]), "the pod to be refused")
    cluster.create(node("new", labels={INSTANCE_TYPE: "p5.48xlarge"}, taints=[taint("nvidia.com/gpu", "true")]))
    assert list(wait_until(cluster.bound).values()) == ["new"]


def test_a_claim_gets_the_right_dra_devices(cluster):
    h100, a100 = ("gpu", "NVIDIA H100 80GB HBM3", "81559Mi"), ("gpu", "NVIDIA A100-SXM4-40GB", "40Gi")
    slices = [("mig", a100[1], "4864Mi", "1g.5gb"), ("mig", a100[1], "9856Mi", "2g.10gb")]
    selectors = [{"cel": {"expression": 'device.driver == "gpu.nvidia.com"'}}]
    for name in ("gpu.nvidia.com", "mig.nvidia.com"):
        metadata, spec = {"name": name}, {"selectors": selectors}
        cluster.create({"apiVersion": "resource.k8s.io/v1", "kind": "DeviceClass", "metadata": metadata, "spec": spec})
    cluster.create(*dra_node("mixed", a100, h100, h100), *dra_node("cut", *slices))
    reader = live(cluster)
    requests = {
        "two-h100": {"model": "H100", "gpus": 2},
        "slice": {"profile": "2g.10gb"},
        "absent": {"model": "H10"},
        "too-small": {"min_gpu_memory": 100},
    }
    for name, request in requests.items():
        template, pod = documents(place(reader, name=name, **request))
        # The lab runs no controller that makes claims from templates.
        claim = {**template, "kind": "ResourceClaim", "metadata": {"name": name}, "spec": template["spec"]["spec"]}
        cluster.request("POST", cluster.path(pod) + "?dryRun=All", json=pod)
        pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}]
        cluster.create(template, claim, pod)
    wait_until(lambda: len(cluster.bound()) == 2, "two pods to be bound")
    settle(cluster)
    results = {
        claim["metadata"]["name"]: sorted(
            f"{each['pool']}/{each['device']}" for each in allocation["devices"]["results"]
        )
        for claim in cluster.request("GET", "/apis/resource.k8s.io/v1/resourceclaims")["items"]
        if (allocation := claim["status"].get("allocation"))
    }
    assert results == {"two-h100": ["mixed/gpu-1", "mixed/gpu-2"], "slice": ["cut/gpu-1"]}


def checked(cluster, **request):
    with connect(SourceSpec(name="lab", type="kubernetes", kubeconfig=str(cluster.kubeconfig))) as api:
        passed, notes = check(api, planned(live(cluster), **request))
    return passed, " ".join(notes)


def restriction(kind, spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "rules"}, "spec": spec}


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        ("ResourceQuota", {"hard": {"limits.cpu": "16", "limits.memory": "64Gi"}}),
        ("LimitRange", {"limits": [{"type": "Pod", "max": {"cpu": "16"}}]}),
        ("LimitRange", {"limits": [{"type": "Container", "default": {"cpu": "1"}}]}),
    ],
)
def test_check_explains_a_namespace_that_needs_limits_and_scale_0_mends_it(cluster, kind, spec):
    rules = restriction(kind, spec)
    cluster.create(node("gpu"), rules)
    if kind == "ResourceQuota":
        cluster.patch(rules, {"status": {**spec, "used": dict.fromkeys(spec["hard"], "0")}})
    wait_until(lambda: not checked(cluster, cpu="4", format="job")[0], "the refusal")
    _, notes = checked(cluster, cpu="4")
    assert (kind in notes, "scale=0" in notes) == (True, True), notes
    wait_until(lambda: checked(cluster, cpu="4", resources={"scale": 0})[0], "the pod with limits to be accepted")
    assert checked(cluster, cpu="4", format="snakemake")[0]
    assert cluster.pods() == []


def test_check_explains_a_missing_toleration_and_a_missing_namespace(cluster):
    cluster.create(node("gpu", taints=[taint("team", "vision")]))
    done = gputally("place", "--kubeconfig", cluster.kubeconfig, "--check")
    assert (done.returncode, "kind: Pod" in done.stdout) == (1, True)
    assert "lacks a toleration for team=vision" in done.stderr
    wait_until(lambda: checked(cluster, toleration=["team"])[0], "the tolerating pod to pass")
    assert "does not exist" in checked(cluster, namespace="nowhere")[1]


def test_submit_files_run_on_the_right_machines_with_their_arguments_intact(pool):
    words = ["two words", "it's", 'a "quote"', "$(Cluster)", "$ENV(HOME)", "", "back\\", "#x", "queue 5"]
    script = 'printf "%s\\n" "$CUDA_VISIBLE_DEVICES" "$@"'
    jobs = {
        "shared": (["--gpus", "2", "--min-gpu-memory", "1"], "gpu02"),
        "owned": (["--gpus", "3", "--project", "projA", "--resources", "mem_mb=200,disk_mb=5,threads=2"], "gpu01"),
        "member": (["--gpus", "2", "--project", "projB"], "gpu02"),
        "filler": (["--backfill"], "backfill"),
    }
    ids = {}
    for name, (flags, _) in jobs.items():
        command = ["--name", name, "--", "/bin/sh", "-c", script, "sh", *words]
        done = gputally("place", "--collector", pool.collector, "--format", "htcondor", *flags, *command)
        assert done.returncode == 0, done.stderr
        ids[name] = pool.run("condor_submit", "-terse", "-", input=done.stdout).split(".")[0]
    for name, (flags, slot) in jobs.items():
        ran = wait_until(lambda: pool.run("condor_history", ids[name], "-af", "LastRemoteHost", "ExitCode"), name)  # noqa: B023
        assert slot in ran and ran.split()[1] == "0"
        gpus, *arguments = (pool.directory / "pool" / f"{name}.{ids[name]}.0.out").read_text().splitlines()
        assert (len(gpus.split(",")), arguments) == (int(flags[1]) if flags[1:] else 1, words)
