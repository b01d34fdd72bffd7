"""Loads a cluster's address and credentials with the official client.

The client's own messages can quote a whole `user` entry, token included, so none of them is passed on.
"""

import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from kubernetes import config
from kubernetes.client.configuration import Configuration
from kubernetes.config.kube_config import KubeConfigLoader, KubeConfigMerger

from gputally.errors import InputError, UnreachableError
from gputally.hosts import is_loopback
from gputally_ingest_kubernetes.api import kubeconfig
from gputally_ingest_kubernetes.api.exec_plugin import run_plugin
from gputally_runtime.settings import SourceSpec

_NO_HOST = "host.invalid"
"""An empty list of exceptions would make the client read NO_PROXY."""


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
    try:
        merger = KubeConfigMerger(where)
        cluster = merger.config["clusters"].get_with_name(context["cluster"]).value["cluster"]
        _drop_empty(cluster)
        named = merger.config["users"].get_with_name(context["user"]) if user else None
        expires = _prepare(named.value["user"], cluster, Path(named.path).absolute().parent, timeout) if named else None
        # An OIDC provider may replace its refresh token, which kubectl then needs too.
        persist = merger.save_changes if "auth-provider" in user and not user.get("exec") else None
        loader = KubeConfigLoader(merger.config, name, config_base_path=None, config_persister=persist)
        loader.load_and_set(configuration)
    except UnreachableError:
        raise
    except Exception as error:
        raise InputError(f"cannot use the context {name!r} of the kubeconfig {where}: {_fault(error)}") from None
    # As in kubectl, NO_PROXY does not apply to a proxy-url, and HTTPS_PROXY does not apply to loopback.
    if cluster.get("proxy-url"):
        configuration.no_proxy = _NO_HOST
    elif is_loopback(urlsplit(configuration.host).hostname or ""):
        configuration.proxy = None
    # Credentials are renewed by loading them again, so that no request waits for the client's own hook.
    configuration.refresh_api_key_hook = None
    impersonation = [("Impersonate-User", str(user["as"]))] if user.get("as") else []
    impersonation += [("Impersonate-Group", str(group)) for group in user.get("as-groups") or ()]
    namespace = str(context.get("namespace") or "default")
    return Credentials(configuration, name, namespace, expires, impersonation)


def _of_service_account() -> Credentials:
    configuration = Configuration()
    try:
        config.load_incluster_config(configuration)
    except (config.ConfigException, OSError) as error:
        raise InputError(f"cannot use the pod's service account; is this a pod, with its token? {error}") from None
    return Credentials(configuration)


def _prepare(user: dict[str, Any], cluster: dict[str, Any], directory: Path, timeout: float) -> float | None:
    """Changes the user entry so that the client reads it as kubectl does. Returns when its credentials expire."""
    _drop_empty(user)
    if "tokenFile" in user and "auth-provider" not in user and (directory / user["tokenFile"]).is_file():
        user.pop("token", None)
    plugin = user.pop("exec", None)
    if plugin is None or "token" in user or "tokenFile" in user:
        return None
    issued = run_plugin(plugin, cluster, directory, timeout)
    user.update(issued.user)
    return issued.expires


def _drop_empty(entry: dict[str, Any]) -> None:
    """The client takes an empty field for a value, such as an empty authority in place of the file beside it."""
    for key in [key for key, value in entry.items() if value in ("", None)]:
        del entry[key]


def _fault(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"cannot read {error.filename}: {error.strerror}"
    if str(error).startswith("File does not exist: "):
        return f"{str(error).removeprefix('File does not exist: ')} does not exist"
    return "its cluster or user is malformed; try it with `kubectl get nodes`"
