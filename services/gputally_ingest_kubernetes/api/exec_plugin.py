"""Runs a kubeconfig's credential plugin as kubectl does.

The official client waits for a plugin for ever, hides its prompt when output is piped, and refuses a null expiry.
"""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple

from gputally.errors import UnreachableError
from gputally_ingest_kubernetes.objects.malformed import text_at
from gputally_ingest_kubernetes.records.types import moment

_EXTENSION = "client.authentication.k8s.io/exec"


class Issued(NamedTuple):
    user: dict[str, str]
    """The token or certificate, as the fields of a kubeconfig's user."""
    expires: float | None


def run_plugin(plugin: dict[str, Any], cluster: dict[str, Any], directory: Path, timeout: float) -> Issued:
    """At a terminal a person may be signing in, so the plugin can print there and has no time limit."""
    command, at_terminal = str(plugin["command"]), sys.stderr.isatty()
    spec: dict[str, object] = {"interactive": at_terminal and os.isatty(0) and plugin.get("interactiveMode") != "Never"}
    if plugin.get("provideClusterInfo"):
        extensions = {each["name"]: each["extension"] for each in cluster.get("extensions") or ()}
        spec["cluster"] = {**cluster, "config": extensions.get(_EXTENSION)}
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    environment = os.environ | {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    try:
        done = subprocess.run(
            [directory / command if "/" in command else command, *map(str, plugin.get("args") or ())],
            stdin=None if spec["interactive"] else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            # What a plugin prints may hold a secret, so it stays out of logs.
            stderr=None if at_terminal else subprocess.DEVNULL,
            cwd=directory,
            env=environment | {"KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
            timeout=None if at_terminal else timeout,
            check=True,
        )
        return _issued(json.loads(done.stdout))
    except subprocess.TimeoutExpired:
        what = f"did not finish within {timeout:g} s"
    except subprocess.CalledProcessError as error:
        what = f"exited with status {error.returncode}"
    except OSError:
        what = "is not installed, or not on PATH"
    except ValueError:
        what = "printed no valid ExecCredential"
    raise UnreachableError(f"the credential plugin {command} {what}; run `kubectl get nodes` to see what it says")


def _issued(answer: object) -> Issued:
    user = {"token": token} if (token := text_at(answer, "status", "token")) else {}
    certificate, key = (text_at(answer, "status", name) for name in ("clientCertificateData", "clientKeyData"))
    if certificate and key:
        pems = {"client-certificate-data": certificate, "client-key-data": key}
        user |= {name: base64.b64encode(pem.encode()).decode() for name, pem in pems.items()}
    if not user:
        raise ValueError("it has neither a token nor a certificate")
    expiry = moment(text_at(answer, "status", "expirationTimestamp"))
    return Issued(user, expiry.timestamp() if expiry else None)
