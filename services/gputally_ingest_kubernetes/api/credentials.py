"""Loads a cluster's address and credentials with the official client.

The client's own messages can quote a whole `user` entry, token included, so none of them is passed on.
"""

import logging
import os
import re
import shutil
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from gputally.errors import InputError, UnreachableError
from gputally_ingest_kubernetes.api import kubeconfig
from gputally_runtime.settings import SourceSpec

_LOOPBACK = re.compile(r"https?://(localhost|127(\.\d+){3}|\[::1\])(:\d+)?(/|$)")
_TIMED_OUT = (124, 137, -9)


@dataclass(frozen=True, repr=False)
class Credentials:
    configuration: Any
    context: str | None = None
    namespace: str = "default"
    expires: float | None = None
    impersonation: list[tuple[str, str]] = field(default_factory=list)

    def headers(self) -> list[tuple[str, str]]:
        token = self.configuration.auth_settings().get("BearerToken", {}).get("value")
        return [("Authorization", token.strip()), *self.impersonation] if token else self.impersonation

    @property
    def expiring(self) -> bool:
        return self.expires is not None and time.time() > self.expires - 30


def load_credentials(spec: SourceSpec, timeout: float) -> Credentials:
    unnamed = not (spec.kubeconfig or spec.context)
    if spec.in_cluster or (unnamed and not kubeconfig.usual_files() and kubeconfig.in_a_pod()):
        return _of_service_account()
    paths = kubeconfig.files_of(spec)
    trees = [kubeconfig.read(path) for path in paths]
    name = kubeconfig.choose_context(paths, trees, spec.context)
    context = kubeconfig.entry(trees, "context", name) or {}
    user = kubeconfig.entry(trees, "user", context.get("user")) or {}
    where = os.pathsep.join(map(str, paths))
    configuration = Configuration()
    with _complaints() as complaints:
        try:
            merger = KubeConfigMerger(where)
            if "exec" in user:
                _limit_plugin(merger.config["users"].get_with_name(context["user"]), timeout)
            # An OIDC provider may replace its refresh token, which kubectl then needs too.
            persist = merger.save_changes if "auth-provider" in user and "exec" not in user else None
            loader = KubeConfigLoader(merger.config, name, config_base_path=None, config_persister=persist)
            loader.load_and_set(configuration)
        except Exception as error:
            raise InputError(f"cannot use the context {name!r} of the kubeconfig {where}: {_fault(error)}") from None
    if complaints:
        raise UnreachableError(_plugin_failure(user.get("exec") or {}, complaints[0], timeout))
    cluster = kubeconfig.entry(trees, "cluster", context.get("cluster")) or {}
    if not cluster.get("proxy-url") and _LOOPBACK.match(configuration.host):
        configuration.proxy = None  # As kubectl does, whatever HTTPS_PROXY says.
    # The client's hook would run the plugin for every request in a token's last five minutes.
    configuration.refresh_api_key_hook = None
    expiry = getattr(loader, "expiry", None)
    impersonation = [("Impersonate-User", str(user["as"]))] if user.get("as") else []
    impersonation += [("Impersonate-Group", str(group)) for group in user.get("as-groups") or ()]
    namespace = str(context.get("namespace") or "default")
    return Credentials(configuration, name, namespace, expiry.timestamp() if expiry else None, impersonation)


def _of_service_account() -> Credentials:
    configuration = Configuration()
    try:
        config.load_incluster_config(configuration)
    except (config.ConfigException, OSError) as error:
        raise InputError(f"cannot use the pod's service account; is this a pod, with its token? {error}") from None
    return Credentials(configuration)


def _limit_plugin(user: Any, timeout: float) -> None:
    """The client waits for a plugin for ever. At a terminal that is right, since a person may be signing in."""
    plugin = user.value["user"]["exec"]
    if "/" in plugin["command"]:
        plugin["command"] = str(Path(user.path).absolute().parent / plugin["command"])
    if not sys.stdout.isatty() and shutil.which(plugin["command"]) and (limiter := shutil.which("timeout")):
        plugin["args"] = ["-s", "KILL", f"{max(1, round(timeout))}", plugin["command"], *(plugin.get("args") or ())]
        plugin["command"] = limiter


@contextmanager
def _complaints() -> Iterator[list[str]]:
    """The client only logs a plugin's failure, on the root logger, and then goes on without credentials."""
    heard: list[str] = []
    thread, root, quiet = threading.get_ident(), logging.getLogger(), logging.NullHandler()

    def keep(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            heard.append(record.getMessage())
        return record.thread != thread

    root.addFilter(keep)
    root.addHandler(quiet)
    try:
        yield heard
    finally:
        root.removeHandler(quiet)
        root.removeFilter(keep)


def _fault(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot read {error.filename}: {error.strerror}"
    if str(error).startswith("File does not exist: "):
        return f"{str(error).removeprefix('File does not exist: ')} does not exist"
    return "its cluster or user is malformed; try it with `kubectl get nodes`"


def _plugin_failure(plugin: dict[str, Any], complaint: str, timeout: float) -> str:
    status = re.match(r"exec: process returned (-?\d+)", complaint)
    if status and int(status[1]) in _TIMED_OUT:
        what = f"did not finish within {timeout:g} s"
    elif status:
        what = f"exited with status {status[1]}"
    elif complaint.startswith(("[Errno 2]", "[Errno 13]")):
        what = "is not installed, or not on PATH"
    else:
        what = "printed no valid ExecCredential"
    return f"the credential plugin {plugin.get('command')} {what}; run `kubectl get nodes` to see what it says"
