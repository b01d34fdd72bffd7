"""Finds kubeconfig files and contexts as kubectl does, without importing the client or touching a cluster."""

import os
from pathlib import Path
from typing import Any

from gputally.errors import InputError
from gputally_runtime.settings import SourceSpec

SERVICE_ACCOUNT_TOKEN = Path("/var/run/secrets/kubernetes.io/serviceaccount/token")
_LARGEST = 32 * 2**20


def usual_files() -> list[Path]:
    listed = os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = (Path(os.path.expanduser(part)) for part in listed.split(os.pathsep) if part)
    return [path for path in paths if path.is_file() and path.stat().st_size]


def files_of(spec: SourceSpec) -> list[Path]:
    if spec.kubeconfig:
        return [Path(os.path.expanduser(spec.kubeconfig))]
    if files := usual_files():
        return files
    where = os.environ.get("KUBECONFIG") or "~/.kube/config"
    raise InputError(f"there is no kubeconfig at {where}; name one with --kubeconfig")


def read(path: Path) -> dict[str, Any]:
    import yaml

    try:
        with path.open("rb") as file:
            tree = yaml.safe_load(file.read(_LARGEST))
    except OSError as error:
        raise InputError(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        # The parser's own message quotes the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        raise InputError(f"the kubeconfig {path} is not valid YAML{line}") from None
    if not isinstance(tree, dict) or tree.get("kind", "Config") != "Config":
        raise InputError(f"{path} is not a kubeconfig; a saved dump goes with --from")
    return tree


def entry(trees: list[dict[str, Any]], section: str, name: object) -> dict[str, Any] | None:
    """The first `context`, `cluster` or `user` of that name."""
    found = (item.get(section) for item in _entries(trees, section) if item.get("name") == name)
    return next((item for item in found if isinstance(item, dict)), None)


def choose_context(paths: list[Path], trees: list[dict[str, Any]], wanted: str | None) -> str:
    where = os.pathsep.join(map(str, paths))
    names = [str(item.get("name")) for item in _entries(trees, "context")]
    choices = f"it has {', '.join(names[:10])}" if names else "it has none at all"
    name = wanted or current_context(trees)
    if not name:
        raise InputError(f"the kubeconfig {where} has no current context; {choices}")
    context = entry(trees, "context", name)
    if context is None:
        raise InputError(f"the kubeconfig {where} has no context {name!r}; {choices}")
    if not (entry(trees, "cluster", context.get("cluster")) or {}).get("server"):
        raise InputError(f"the kubeconfig {where} gives no server for the context {name!r}")
    return name


def current_context(trees: list[dict[str, Any]]) -> str | None:
    return next((str(tree["current-context"]) for tree in trees if tree.get("current-context")), None)


def in_a_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and SERVICE_ACCOUNT_TOKEN.is_file()


def _entries(trees: list[dict[str, Any]], section: str) -> list[dict[str, Any]]:
    lists = (tree.get(f"{section}s") for tree in trees)
    return [item for items in lists if isinstance(items, list) for item in items if isinstance(item, dict)]
