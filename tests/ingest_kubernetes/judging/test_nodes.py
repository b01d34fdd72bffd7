import pytest

from tests.harness import node, pod
from tests.ingest_kubernetes.builders import DRIVER, claim, device, resource_slice, taint, uses, with_status
from tests.ingest_kubernetes.judging import builders as make
from tests.ingest_kubernetes.judging.builders import GPU, HOST, ZONE, Saved, job, template, thing


def test_a_job_that_fits_only_in_a_good_order_is_unknown():
    small, large = job(1, 1, name="small"), job(1, 8)
    assert Saved(node("a"), node("b", 1)).lead(small, large) == "unknown"
    assert Saved(node("a"), node("b")).lead(small, large) == "yes"
    assert Saved(node("a")).fit(small, large).verdict == "no"


def test_a_launcher_without_gpus_takes_no_workers_place_in_a_large_cluster():
    assert Saved(*(node(f"n{index}") for index in range(60))).lead(job(1, 0, name="launcher"), job(60, 8)) == "yes"


def test_a_nodes_idle_units_are_its_gpus_whatever_else_the_job_asks_for():
    host, networked = node("a"), job(1, 2)
    host["status"]["allocatable"]["rdma/hca"] = "1000"
    for side in networked["spec"]["template"]["spec"]["containers"][0]["resources"].values():
        side["rdma/hca"] = "1"
    for jobs in ([networked], [job(1, 0, name="launcher"), job(1, 2)]):
        assert [each.idle for each in Saved(host).fit(*jobs).nodes] == [8]


def test_pods_that_must_share_a_zone_need_room_in_whichever_is_chosen():
    together = job(2, 8, affinity=make.rule("podAffinity", ZONE))
    leads = [
        Saved(*(node(f"n{i}", labels={ZONE: z}) for i, z in enumerate(zones))).lead(together)
        for zones in ("aabb", "aab", "ab")
    ]
    assert leads == ["yes", "unknown", "affinity"]


def test_a_running_pods_anti_affinity_reaches_the_namespaces_that_it_names():
    def resident(**more):
        return pod("r", node="a", namespace="other", affinity=make.rule("podAntiAffinity", HOST, **more))

    leads = [
        Saved(node("a"), resident(**more)).lead(job())
        for more in ({}, {"namespaceSelector": {}}, {"namespaces": ["default"]})
    ]
    assert leads == ["yes", "affinity", "affinity"]


def test_a_large_job_is_spread_over_a_large_cluster():
    site = Saved(*(node(f"n{index}", labels={ZONE: "abc"[min(index // 10, 2)]}) for index in range(300)))
    leads = [site.lead(job(count, topologySpreadConstraints=[make.spread(ZONE)])) for count in (241, 242)]
    assert leads == ["yes", "affinity"]


def test_only_managed_clusters_add_the_gpu_toleration():
    labels = {}, {"cloud.google.com/gke-nodepool": "gpus"}
    assert [Saved(node("a", taints=[taint(GPU)], labels=each)).lead(job()) for each in labels] == ["tainted", "yes"]


@pytest.mark.parametrize(
    ("objects", "reason"),
    [
        ([node("a", cordoned=True)], "unavailable"),
        ([node("a", ready=False)], "unavailable"),
        ([node("a", resource="amd.com/gpu")], "other_type"),
        ([node("a"), pod("p", 8, node="a", priority=-1)], "held_by_backfill"),
        ([node("a"), with_status(pod("p", 8), nominatedNodeName="a")], "busy"),
        ([node("a"), pod("p", 1, node="a", cpu="lots")], "unknown"),
        ([node("a"), {"kind": "Error", "message": "pods is forbidden"}], "unknown"),
    ],
)
def test_the_state_of_a_node_gives_the_reason(objects, reason):
    assert Saved(*objects).lead(job()) == reason


def test_two_obstacles_are_both_named():
    answer = Saved(node("a", taints=[taint("team", "x")], cpu="1")).fit(job(cpu="2"))
    assert [each.reason for each in answer.why_not] == ["tainted", "cpu"]


def test_more_pods_than_the_empty_cluster_holds_is_hopeless():
    judged = Saved(node("a")).ask(text=make.yaml.safe_dump(job(3, 4)))
    assert (make.lead(judged.answer), judged.hopeless, judged.copies) == ("too_small", True, 3)
    assert [(each.copies, each.shape.gpus) for each in judged.answer.suggestions] == [(2, 4), (3, 2)]


def test_each_pod_of_a_statefulset_needs_its_own_local_volume():
    spec = {"replicas": 2, "template": template(), "volumeClaimTemplates": [make.volume_claim("data")]}
    objects = node("a"), node("store", 0), make.storage_class(), make.volume("one", "a")
    leads = [
        Saved(*objects, make.volume("two", where)).lead(thing("StatefulSet", "s", spec=spec))
        for where in ("a", "store")
    ]
    assert leads == ["yes", "volume"]


def test_a_new_claim_can_be_made_only_in_its_classs_zones():
    def site(zone):
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}]
        return Saved(
            node("a", labels={ZONE: "a"}), make.storage_class("disk", "csi.example.org", allowedTopologies=zones)
        )

    documents = make.volume_claim("data", "disk"), job(volumes=make.mounts("data"))
    assert [site(zone).lead(*documents) for zone in "ab"] == ["yes", "volume"]


def test_a_claim_for_one_pod_at_a_time_is_not_shared():
    held = make.volume_claim("data", volumeName="one", accessModes=["ReadWriteOncePod"])
    objects, wants = (node("a"), make.volume("one", "a"), held), job(volumes=make.mounts("data"))
    user = pod("user", node="a", volumes=make.mounts("data"))
    assert (Saved(*objects).lead(wants), Saved(*objects, user).lead(wants)) == ("yes", "volume")


def claiming(pods, count, expression=None):
    request = {
        "deviceClassName": DRIVER,
        "count": count,
        "selectors": [{"cel": {"expression": expression}}] * bool(expression),
    }
    made = thing(
        "ResourceClaimTemplate", "gpus", spec={"spec": {"devices": {"requests": [{"name": "g", "exactly": request}]}}}
    )
    return made, job(pods, 0, resourceClaims=[{"name": "g", "resourceClaimTemplateName": "gpus"}])


def test_claim_templates_get_the_idle_devices_that_they_select():
    devices = [device("gpu-0"), device("gpu-1"), device("gpu-2"), device("gpu-3", product="NVIDIA L4")]
    device_class = thing(
        "DeviceClass", DRIVER, spec={"selectors": [{"cel": {"expression": f"device.driver == '{DRIVER}'"}}]}
    )
    objects = (
        node("a", 0),
        resource_slice("a", devices),
        device_class,
        claim("c", "a", ["gpu-0"]),
        pod("p", 0, node="a", resourceClaims=uses("c")),
    )
    site, l4 = Saved(*objects), f"device.attributes['{DRIVER}'].productName == 'NVIDIA L4'"
    files = (
        claiming(3, 1),
        claiming(2, 2),
        claiming(1, 1, l4),
        claiming(1, 2, l4),
        claiming(1, 1, "size(x) > 1"),
        claiming(1, 1)[1:],
    )
    assert [site.lead(*each) for each in files] == ["yes", "busy", "yes", "too_large", "unknown", "refused"]
    assert (
        Saved(*objects, make.quota({f"{DRIVER}.deviceclass.resource.k8s.io/devices": 2})).lead(*claiming(3, 1))
        == "quota"
    )
