"""`gputally status` and `/v1/availability` against SkyPilot and kubectl, on the real API server.

It runs in a network namespace with only loopback. SkyPilot is installed into the lab's cache on first use, unless
LAB_SKYPILOT names a Python that has it.
"""

import base64
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import httpx

from benchmarks import cluster_objects
from benchmarks.results import report
from tests.harness import GPUTALLY, Cluster, Stack, environment, tool, wait_until

SKYPILOT_VERSION = "0.14.1"
_MEASURED = """
import contextlib, importlib, json, sys, time
def megabytes(field):
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith(field)) / 1024
{imports}
for name in sys.stdin.read().split():
    with contextlib.suppress(Exception):
        importlib.import_module(name)
cpu, wall, memory = time.process_time(), time.perf_counter(), megabytes("VmRSS")
{call}
cost = time.process_time() - cpu, time.perf_counter() - wall, megabytes("VmHWM"), megabytes("VmHWM") - memory
print(json.dumps([*cost, free, list(sys.modules)]))
"""
_THEIRS = _MEASURED.format(
    imports="""
import sky.check, sky.clouds
from sky.catalog import kubernetes_catalog
sky.check.get_cached_enabled_clouds_or_refresh = lambda *_, **__: [sky.clouds.Kubernetes()]
""",
    call="free = sum(kubernetes_catalog.list_accelerators_realtime(True, None, None, None)[2].values())",
)
_OURS = _MEASURED.format(
    imports="""
import io, os
from gputally_cli.main import main
sys.argv = ["gputally", "status", "--json", "--kubeconfig", os.environ["KUBECONFIG"]]
""",
    call="""
with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
    main()
free = sum(group["free"] for group in json.loads(printed.getvalue())["groups"])
""",
)


class Cost(NamedTuple):
    cpu: float
    wall: float
    megabytes: float
    """The process's peak."""
    growth: float | None = None
    """How much of the peak came after the imports."""

    def __str__(self) -> str:
        growth = "" if self.growth is None else f", {self.growth:,.0f} MB of it after imports"
        return f"{self.cpu:.2f} CPU s, peak {self.megabytes:,.0f} MB{growth}"


def fill(cluster: Cluster, nodes: int, pods: int) -> None:
    """Writes straight to etcd, which takes seconds where the API takes minutes. The API server serves them as any."""
    etcd = f"http://127.0.0.1:{(cluster.directory / 'ports').read_text().split()[1]}/v3/kv/txn"
    things = chain(map(cluster_objects.node_json, range(nodes)), cluster_objects.pods_json(nodes, range(pods)))
    with httpx.Client(trust_env=False, timeout=120) as client:
        while batch := list(islice(things, 100)):
            client.post(etcd, json={"success": [{"requestPut": _entry(thing)} for thing in batch]}).raise_for_status()

    def served() -> bool:
        return cluster.request("GET", "/api/v1/pods?limit=1")["metadata"].get("remainingItemCount") == pods - 1

    wait_until(served, "the API server to serve every pod", timeout=600, interval=1, ignoring=AssertionError)


def _entry(thing: bytes) -> dict[str, str]:
    metadata = json.loads(thing)["metadata"]
    folder = f"pods/{metadata['namespace']}" if "namespace" in metadata else "minions"
    key = f"/registry/{folder}/{metadata['name']}".encode()
    return {"key": base64.b64encode(key).decode(), "value": base64.b64encode(thing).decode()}


def call_costs(calls: list[tuple[str, str]], env: dict[str, str], free: int, rounds: int) -> list[Cost]:
    """The least cost of each Python and script, taking turns.

    Both sides import lazily, so a first run finds the modules that the measured ones import beforehand.
    """
    modules: dict[tuple[str, str], list[str]] = {}
    costs: dict[tuple[str, str], list[Cost]] = {call: [] for call in calls}
    for call in calls * (rounds + 1):
        (python, script), known = call, " ".join(modules.get(call, ())).encode()
        done = subprocess.run([python, "-c", script], env=env, input=known, stdout=subprocess.PIPE, check=True)
        *cost, counted, modules[call] = json.loads(done.stdout.splitlines()[-1])
        assert counted == free, f"{python} counted {counted} free GPUs, not {free}"
        costs[call].append(Cost(*cost))
    return [min(measured[1:]) for measured in costs.values()]


def process_cost(command: list[object], env: dict[str, str]) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], env=env, stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    return Cost(usage.ru_utime + usage.ru_stime, time.perf_counter() - started, usage.ru_maxrss / 1024)


def availability_seconds(cluster: Cluster, free: int) -> float:
    with Stack("--kubeconfig", cluster.kubeconfig) as stack:
        stack.wait_until(lambda: stack.total("free") == free, "the first snapshot", timeout=600)
        times = []
        for _ in range(300):
            started = time.perf_counter()
            stack.http.get("/v1/availability").raise_for_status()
            times.append(time.perf_counter() - started)
    return statistics.median(times)


def measure(skypilot: str, nodes: int, pods: int) -> None:
    free, size = cluster_objects.free_gpus(nodes, pods), f"{nodes:,} nodes and {pods:,} pods"
    with tempfile.TemporaryDirectory() as home, Cluster(Path(home, "cluster")) as cluster:
        for server in ("scheduler", "controllers"):
            cluster.signal(server, signal.SIGKILL)
        fill(cluster, nodes, pods)
        env = environment({"HOME": home, "KUBECONFIG": str(cluster.kubeconfig)})
        env["SKYPILOT_DISABLE_USAGE_COLLECTION"] = "1"
        calls = [(skypilot, _THEIRS), (sys.executable, _OURS)]
        theirs, ours = call_costs(calls, env, free, rounds=1 if "--quick" in sys.argv else 2)
        report(
            f"One-shot `status`, {size}, without imports",
            f"SkyPilot 0.14.1: {theirs}",
            f"{ours} ({theirs.cpu / ours.cpu:.1f} times less CPU)",
            "3.5 times less CPU, and a lower peak",
            theirs.cpu >= 3.5 * ours.cpu and ours.megabytes < theirs.megabytes,
        )
        answer = availability_seconds(cluster, free)
        report(
            f"`/v1/availability`, {size}",
            f"SkyPilot 0.14.1: {theirs.wall:.1f} s",
            f"{answer * 1000:.1f} ms ({theirs.wall / answer:,.0f} times faster)",
            "1,000 times faster",
            theirs.wall >= 1000 * answer,
        )
        whole = min(process_cost([GPUTALLY, "status", "--kubeconfig", cluster.kubeconfig], env) for _ in range(2))
        kubectl = process_cost([tool("kubectl"), "get", "nodes,pods", "-A", "-o", "json"], env)
        report(
            f"One-shot `status`, {size}, whole process",
            f"`kubectl get nodes,pods -A -o json`: {kubectl}",
            f"{whole} ({kubectl.cpu / whole.cpu:.0f} times less CPU); start-up {whole.cpu - ours.cpu:.2f} s",
            "15 times less",
            kubectl.cpu >= 15 * whole.cpu and kubectl.megabytes >= 15 * whole.megabytes,
        )


def installed_skypilot() -> str:
    """The Python of an environment in the lab's cache."""
    root = Path(tool("kubectl")).parents[3] / "skypilot-{}-python{}.{}".format(SKYPILOT_VERSION, *sys.version_info)
    if not (root / "complete").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", "--without-pip", root], check=True)
        install = ["--python", root / "bin/python", "install", "--quiet", f"skypilot[kubernetes]=={SKYPILOT_VERSION}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True, stdout=sys.stderr)
        (root / "complete").touch()
    return str(root / "bin/python")


def main() -> None:
    if "--isolated" in sys.argv:
        # The servers are stopped on the way out, which a plain SIGTERM would skip.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        size = (200, 2000) if "--quick" in sys.argv else (2000, 20_000)
        measure(os.environ["LAB_SKYPILOT"], *size)
        return
    tool("nats-server")
    env = os.environ | {"LAB_SKYPILOT": os.environ.get("LAB_SKYPILOT") or installed_skypilot()}
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    again = [sys.executable, "-m", "benchmarks.one_shot", "--isolated", *sys.argv[1:]]
    sys.exit(subprocess.run([*isolated, *again], env=env).returncode)


if __name__ == "__main__":
    main()
