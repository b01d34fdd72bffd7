"""Runs a real kube-scheduler on a generated configuration, and waits for it to deal with pods."""

import json

from tests.harness import Process, tool, wait_until


def start_scheduler(cluster, configuration: dict, kubeconfig) -> Process:
    """Only the connection is added: inside a cluster it would come from the pod's service account."""
    connection = {"kubeconfig": str(kubeconfig), "qps": 2000, "burst": 2000}
    file = cluster.directory / "second-scheduler.json"
    file.write_text(json.dumps({**configuration, "clientConnection": connection}))
    return Process([tool("kube-scheduler"), "--config", file, "--secure-port", "0"])


def is_refused(pod: dict) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))


def settle(cluster, **options) -> None:
    """Until every pod is bound, or its scheduler has said that it fits nowhere."""

    def unbound():
        return cluster.request("GET", "/api/v1/pods", params={"fieldSelector": "spec.nodeName="})["items"]

    wait_until(lambda: all(map(is_refused, unbound())), "every pod to be bound or refused", **options)
