"""Runs a real kube-scheduler on a generated configuration, and waits for it to deal with pods."""

import json

from tests.harness import Process, tool, wait_until


def start_scheduler(cluster, configuration: dict, kubeconfig, port: int = 0) -> Process:
    """Only the connection is added: inside a cluster it would come from the pod's service account."""
    connection = {"kubeconfig": str(kubeconfig), "qps": 2000, "burst": 2000}
    file = cluster.directory / "second-scheduler.json"
    file.write_text(json.dumps({**configuration, "clientConnection": connection}))
    serving = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
    serving += [f"--{check}-kubeconfig={kubeconfig}" for check in ("authentication", "authorization")]
    return Process([tool("kube-scheduler"), "--config", file, *serving])


def is_refused(pod: dict) -> bool:
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))


def settle(cluster, **options) -> None:
    """Until every pod is bound, or its scheduler has said that it fits nowhere."""

    def unbound():
        return cluster.request("GET", "/api/v1/pods", params={"fieldSelector": "spec.nodeName="})["items"]

    wait_until(lambda: all(map(is_refused, unbound())), "every pod to be bound or refused", **options)
