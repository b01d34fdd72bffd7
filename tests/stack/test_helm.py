"""The Helm chart: rendered, installed on the real API server, and run as processes."""

import base64
import json
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import yaml

from gputally_ingest_kubernetes.api.permissions import RULES
from gputally_runtime.messaging.permissions import USERS
from gputally_runtime.settings.loading import load_settings
from gputally_stack import nats_config
from tests.harness import ROOT, environment, free_port, node, pod, tool, wait_until
from tests.stack.containers import Containers

CHART = ROOT / "deploy/helm/gputally"
OUTSIDE = {
    "url": "tls://nats.example.org:4222",
    "authentication": "credentials",
    "credentialsSecret": "users",
    "tls": {"secret": "nats-tls", "clientCertificate": True},
    "streamReplicas": 3,
}
EVERYTHING = {
    "nats": OUTSIDE,
    "sources": [{"name": 'camp"us: {x}', "collector": "cm.example.org"}],
    "settings": {
        "hide_names": True,
        "prices": {"rates": [{"model": "H100", "per_hour": 2.1, "from": "2027-01-01"}]},
        "nats": {"max_inventory_bytes": 2**33},
        "http": {"path_prefix": "/gpus", "allowed_hosts": ["gpus.example.org"]},
    },
    "catalogue": "# ours\n",
    "accounting": {
        "databases": [{"name": "east", "sources": ["kubernetes"]}, {"name": "west", "sources": ['camp"us: {x}']}],
        "storage": {"className": "fast"},
    },
    "notifier": {"targets": [{"url": 'json://hooks.example.org/s3"cret', "severity": "error"}]},
    "ingestHtcondor": {"credentialsSecret": "tokens"},
    "ingress": {"enabled": True, "host": "gpus.example.org", "tlsSecret": "web", "className": "nginx"},
    "extraEnv": [{"name": "GPUTALLY_LOG_FORMAT", "value": "json"}],
}


def helm(*arguments, values=None, cluster=None):
    env = environment({"KUBECONFIG": cluster.kubeconfig} if cluster else {})
    command = [tool("helm"), *arguments, CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values or {}), env=env, capture_output=True, text=True)


def rendered(values=None, release="gputally"):
    done = helm("template", release, values=values)
    assert done.returncode == 0, done.stderr
    return [thing for thing in yaml.safe_load_all(done.stdout) if thing]


def pods_of(things):
    workloads = [thing for thing in things if thing["kind"] in ("Deployment", "StatefulSet")]
    return {thing["metadata"]["name"]: thing["spec"]["template"]["spec"] for thing in workloads}


def named(things, kind, name):
    return next(thing for thing in things if (thing["kind"], thing["metadata"]["name"]) == (kind, name))


def test_the_charts_nats_users_are_the_generated_ones():
    assert (CHART / "files/accounts.conf").read_text() == nats_config.accounts(), "run `make docs`"
    assert f"\n{' '.join(USERS)}\n" in (CHART / "templates/_names.tpl").read_text()


@pytest.mark.real
def test_the_role_is_what_ingest_needs_and_only_ingest_has_a_token():
    things = rendered({"sources": EVERYTHING["sources"]})
    assert named(things, "ClusterRole", "default-gputally-read")["rules"] == RULES
    assert {verb for rule in RULES for verb in rule["verbs"]} <= {"get", "list", "watch"}
    with_token = [name for name, spec in pods_of(things).items() if spec["automountServiceAccountToken"]]
    assert with_token == ["gputally-ingest-kubernetes"]


@pytest.mark.real
def test_every_pod_has_probes_and_requests_and_no_service_links():
    things = rendered({"demo": True})
    assert len(pods_of(things)) == 7
    for spec in pods_of(things).values():
        [container] = spec["containers"]
        assert {"startupProbe", "livenessProbe", "readinessProbe"} <= container.keys()
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert (spec["enableServiceLinks"], spec["securityContext"]["runAsNonRoot"]) == (False, True)
    assert named(things, "Deployment", "gputally-query")["spec"]["replicas"] == 2
    assert named(things, "StatefulSet", "gputally-accounting-main")["spec"]["volumeClaimTemplates"]
    assert not [thing for thing in things if thing["kind"] == "ClusterRole"]


@pytest.mark.real
def test_values_become_valid_settings_and_an_outside_nats_replaces_the_bundled_one(tmp_path):
    things = rendered(EVERYTHING)
    assert "gputally-nats" not in pods_of(things)
    config = tmp_path / "gputally.yaml"
    config.write_text(named(things, "ConfigMap", "gputally-settings")["data"]["gputally.yaml"])
    assert "s3" not in config.read_text()
    targets = base64.b64decode(named(things, "Secret", "gputally-targets")["data"]["notify"]).decode()
    [target] = load_settings(environ={"GPUTALLY_NOTIFY": targets}).notify
    assert target.url.get_secret_value() == 'json://hooks.example.org/s3"cret'
    assert [name for name, spec in pods_of(things).items() if "gputally-targets" in str(spec)] == ["gputally-notifier"]
    spec = pods_of(things)["gputally-accounting-west"]
    settings = load_settings(config, environ={v["name"]: v.get("value", "x") for v in spec["containers"][0]["env"]})
    assert [source.name for source in settings.sources] == ["kubernetes", 'camp"us: {x}']
    assert settings.accounting.sources == ['camp"us: {x}']
    assert (settings.nats.replicas, settings.nats.max_inventory_bytes, settings.hide_names) == (3, 2**33, True)
    assert {"gpus.example.org", "gputally-query", "gputally-scheduler-config"} <= set(settings.http.allowed_hosts)
    assert [(str(rate.per_hour), str(rate.start)) for rate in settings.prices.rates] == [("2.1", "2027-01-01")]
    mounted = {mount["mountPath"] for mount in spec["containers"][0]["volumeMounts"]}
    nats = settings.nats
    files = (nats.credentials_file, nats.tls_ca_file, nats.tls_cert_file, nats.tls_key_file, settings.catalogue)
    assert {str(file.parent) for file in files} <= mounted
    [credentials] = [volume["secret"] for volume in spec["volumes"] if volume["name"] == "nats"]
    assert credentials["items"] == [{"key": "accounting.creds", "path": "user.creds"}]


@pytest.mark.real
def test_a_secret_made_for_the_first_release_still_has_every_key():
    things = rendered({"existingSecret": "ours", "sources": EVERYTHING["sources"]})
    variables = [variable for spec in pods_of(things).values() for variable in spec["containers"][0]["env"]]
    keys = {variable["valueFrom"]["secretKeyRef"]["key"] for variable in variables if "valueFrom" in variable}
    users = ("ingest-kubernetes", "ingest-htcondor", "accounting", "query", "subscriber")
    assert keys == {"http-token", *(f"nats-{user}" for user in users)}


@pytest.mark.real
def test_a_slurm_source_gets_its_ingest_with_a_token_that_is_renewed_in_place():
    source = {"name": "hpc", "slurm": "http://head.example.org:6820", "slurm_token_file": "/etc/gputally/slurm/token"}
    spec = pods_of(rendered({"sources": [source], "ingestSlurm": {"credentialsSecret": "jwt"}}))[
        "gputally-ingest-slurm"
    ]
    [mount] = [each for each in spec["containers"][0]["volumeMounts"] if each["name"] == "credentials"]
    assert (mount["mountPath"], "subPath" in mount) == ("/etc/gputally/slurm", False)
    assert "gputally-ingest-slurm" not in pods_of(rendered())
    assert "no scontrol" in helm("template", "x", values={"sources": [{"name": "hpc", "slurm": "local"}]}).stderr


@pytest.mark.real
def test_the_documented_values_render():
    section = (ROOT / "docs/deployment.md").read_text().partition("## Helm")[2]
    things = rendered(yaml.safe_load(section.split("```yaml")[1].partition("```")[0]))
    assert named(things, "Ingress", "gputally-query")["spec"]["rules"][0]["host"] == "gpus.example.org"
    assert {"gputally-ingest-kubernetes", "gputally-ingest-htcondor"} < pods_of(things).keys()


@pytest.mark.real
@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"querry": {"replicas": 3}}, "querry"),
        ({"demo": True, "sources": EVERYTHING["sources"]}, "cannot run beside real sources"),
        ({"nats": {"url": "nats://outside"}}, "needs its passwords in existingSecret"),
        ({"settings": {"notify": ["json://hooks.example.org"]}}, "under `notifier.targets`"),
        ({"nats": {"streamReplicas": 3}}, "the bundled NATS is one server"),
        ({"accounting": {"databases": [{"name": "a"}, {"name": "b"}]}}, "must list its sources"),
        ({"accounting": {"databases": [{"name": n, "sources": ["x"]} for n in "ab"]}}, "source x is in two"),
    ],
)
def test_values_that_cannot_work_are_refused(values, message):
    done = helm("template", "gputally", values=values)
    assert done.returncode != 0
    assert message in done.stderr


@pytest.mark.real
@pytest.mark.parametrize("values", [{"demo": True}, EVERYTHING], ids=["bundled", "everything"])
def test_the_api_server_accepts_every_object_and_every_pod_under_the_restricted_policy(cluster, values):
    things = rendered(values, release="a-release-with-as-long-a-name-as-helm-allows-anyone-x")
    cluster.kubectl("apply", "--dry-run=server", "--validate=strict", "-f", "-", input=yaml.safe_dump_all(things))
    namespace = f"restricted-{len(values)}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace, "labels": labels}})
    for name, spec in pods_of(things).items():
        assert len(name) <= 52, "a StatefulSet with a longer name cannot label its pods"
        spec["volumes"].append({"name": "data", "emptyDir": {}})
        body = {"metadata": {"name": name}, "spec": spec}
        cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods?dryRun=All", json=body)


def start_pod(containers, name, spec, things, directory, extra):
    """What the kubelet would do with its variables and volumes."""
    [container] = spec["containers"]
    variables = {}
    for variable in container["env"]:
        if reference := variable.get("valueFrom", {}).get("secretKeyRef"):
            encoded = named(things, "Secret", reference["name"])["data"][reference["key"]]
        variables[variable["name"]] = base64.b64decode(encoded).decode() if reference else variable["value"]
    mounts = {mount["mountPath"]: directory / name / mount["name"] for mount in container["volumeMounts"]}
    for folder in mounts.values():
        folder.mkdir(parents=True)
    for volume in spec["volumes"]:
        if "configMap" in volume:
            for key, text in named(things, "ConfigMap", volume["configMap"]["name"])["data"].items():
                (directory / name / volume["name"] / key).write_text(text)
    containers.start(name, container.get("command", ["gputally"]) + container["args"], variables | extra, mounts)


def passes(containers, name, container, probe):
    request = container[probe]["httpGet"]
    [port] = [port["containerPort"] for port in container["ports"] if port["name"] == request["port"]]
    return httpx.get(f"http://{containers.addresses[name]}:{port}{request['path']}", trust_env=False).is_success


@pytest.mark.real
def test_an_installed_release_keeps_its_secrets_and_counts_gpus_under_its_own_service_account(cluster, tmp_path):
    def upgrade():
        arguments = ["upgrade", "--install", "--namespace", "gpus", "--create-namespace", "gputally"]
        done = helm(*arguments, values={"notifier": {"targets": [f"json://127.0.0.1:{free_port()}"]}}, cluster=cluster)
        assert done.returncode == 0, done.stderr
        kinds = "secrets,configmaps,deployments,statefulsets"
        return json.loads(cluster.kubectl("get", kinds, "--namespace", "gpus", "-o", "json"))["items"]

    secrets = named(upgrade(), "Secret", "gputally-secrets")["data"]
    things = upgrade()
    assert named(things, "Secret", "gputally-secrets")["data"] == secrets
    assert len(set(secrets.values())) == len(USERS) + 1

    pods = pods_of(things)
    kubeconfig = cluster.kubeconfig_for(pods["gputally-ingest-kubernetes"]["serviceAccountName"], "gpus")
    account = ["--as", "system:serviceaccount:gpus:gputally-ingest-kubernetes"]
    for forbidden in (["get", "secrets", "-A"], ["create", "namespace", "mine"], ["get", "namespace", "default"]):
        with pytest.raises(RuntimeError, match="Forbidden"):
            cluster.kubectl(*forbidden, *account)
    cluster.create(node("node-a", taints=[{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]))
    # There is no kubelet to mount the account's token, so it comes in a kubeconfig.
    sources = {"GPUTALLY_SOURCES": json.dumps([{"name": "kubernetes", "kubeconfig": str(kubeconfig)}])}
    with Containers(pods, Path(sys.executable).parent, "sid") as containers:
        for name, spec in pods.items():
            start_pod(containers, name, spec, things, tmp_path, sources)
        for name, spec in pods.items():
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                probing = (containers, name, spec["containers"][0], probe)
                containers.processes[name].wait_until(lambda p=probing: passes(*p), probe, ignoring=httpx.HTTPError)
        with httpx.Client(base_url=f"http://{containers.addresses['gputally-query']}:8080", trust_env=False) as query:
            assert query.get("/v1/availability").status_code == 401
            query.headers["Authorization"] = f"Bearer {base64.b64decode(secrets['http-token']).decode()}"

            def seen():
                answer = query.get("/v1/availability").json()
                return [source["status"] for source in answer["sources"]], [g["free"] for g in answer["groups"]]

            wait_until(lambda: seen() == (["fresh"], [8]), "the node")
            cluster.create(pod("job", 3, node="node-a"))
            wait_until(lambda: seen() == (["fresh"], [5]), "the pod")
            assert query.get("/v1/scheduler/kubernetes/config", timeout=60).status_code == 200
        assert containers.complaints() == []
