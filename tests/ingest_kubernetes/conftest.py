import pytest

from tests.ingest_kubernetes.faulty_proxy import FaultyProxy


@pytest.fixture
def proxy(cluster, tmp_path):
    with FaultyProxy(cluster, tmp_path) as running:
        yield running


@pytest.fixture
def account(cluster, request):
    """Gives a new service account these rules, and returns its kubeconfig. A later call replaces the rules."""
    name = f"reader-{abs(hash(request.node.nodeid))}"
    head = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": name}}
    role = {**head, "kind": "ClusterRole"}
    binding = {
        **head,
        "kind": "ClusterRoleBinding",
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}],
    }
    cluster.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}, role, binding)

    def grant(rules):
        cluster.patch(role, {"rules": rules})
        return cluster.kubeconfig_for(name)

    return grant
