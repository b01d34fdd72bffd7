"""Faults between containers. A function returns when its fault has ended, and nothing is restarted by hand."""

import json
import os
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from random import Random
from urllib.parse import urlsplit

import httpx

from tests.containers.compose import IMAGE, Project
from tests.faults.faults import Fault
from tests.faults.schedulers.audit import CLUSTER, POOL, ROUNDS
from tests.harness import wait_until

INGESTS = {"ingest-kubernetes": CLUSTER, "ingest-htcondor": POOL}
SERVICES = [*INGESTS, "ingest-slurm", "accounting", "query", "scheduler-config", "notifier"]
VOLUMES = {"history": "/data", "nats": "/nats"}
_random = Random(os.environ.get("LAB_SEED", "1"))


def make_volumes_small(project: Project):
    """Makes them before compose would, in memory. The container that this gives keeps them mounted, and fills them."""
    options = {"type": "tmpfs", "device": "tmpfs", "o": "size=64m,uid=10001,gid=10001,mode=755"}
    for name in VOLUMES:
        labels = {"com.docker.compose.project": project.name, "com.docker.compose.volume": name}
        project.engine.volumes.create(f"{project.name}_{name}", driver_opts=options, labels=labels)
    return project.engine.containers.run(
        IMAGE,
        ["infinity"],
        entrypoint="sleep",
        name=f"{project.name}-volumes",
        volumes=[f"{project.name}_{name}:{path}" for name, path in VOLUMES.items()],
        labels={"gputally.test": project.name},
        network_mode="none",
        detach=True,
    )


def readiness(project: Project, service: str) -> httpx.Response:
    return httpx.get(f"http://{project.address(service)}:8080/readyz", trust_env=False, timeout=30)


def wait_until_ready(project: Project, *services: str, ready: bool = True) -> None:
    for service in services:
        wait_until(
            lambda: readiness(project, service).status_code == (200 if ready else 503),  # noqa: B023
            f"/readyz of {service} to say {'ready' if ready else 'not ready'}",
            interval=0.3,
            ignoring=(httpx.HTTPError, httpx.InvalidURL),
        )


def doctor(project: Project, service: str = "accounting") -> dict[str, str]:
    """What fails, and its remedy."""
    _, (output, errors) = project.container(service).exec_run(["gputally", "doctor", "--json"], demux=True)
    assert output, errors
    return {c["name"]: f"{c['detail']} {c['remedy']}" for c in json.loads(output)["checks"] if not c["ok"]}


def wait_for_diagnosis(project: Project, service: str, words: str) -> None:
    def named():
        said = doctor(project, service)
        print(f"doctor in {service}: {said}")
        return words in " ".join(said.values())

    wait_until(named, f"doctor in {service} to say {words!r}", interval=2)


def last_a_while() -> None:
    """In a long audit, some cuts outlast the connections that cross them."""
    time.sleep(_random.choice([0, 20]) if ROUNDS else 0)


def kill(service, project, audit):
    """From inside, as a crash would. After `docker kill`, Docker takes it that the container is meant to stay down."""
    restarts = (container := project.container(service)).attrs["RestartCount"]
    container.exec_run(["sh", "-c", "read -r program rest </proc/1/task/1/children; kill -KILL $program"])
    wait_until(lambda: project.container(service).attrs["RestartCount"] > restarts, f"{service} to restart")
    wait_until_ready(project, *SERVICES)


@contextmanager
def dropping(project: Project, service: str, address: str):
    """What that container sends to the address vanishes without an error, as on a dead link."""

    def route(verb):
        project.engine.containers.run(
            project.container("nats").image.id,
            ["ip", "route", verb, address, "dev", "lo"],
            network_mode=f"container:{project.container(service).id}",
            cap_add=["NET_ADMIN"],
            remove=True,
        )

    route("add")
    try:
        yield
    finally:
        route("del")


def cut_from_nats(services, project, audit):
    with ExitStack() as cuts:
        for service in services:
            cuts.enter_context(dropping(project, service, project.address("nats")))
            cuts.enter_context(dropping(project, "nats", project.address(service)))
        audit.wait_until_unknown(*audit.loads)
        wait_until_ready(project, *services, ready=False)
        last_a_while()


def cut_from_sources(project, audit):
    """The schedulers go on starting and ending work meanwhile."""
    with ExitStack() as cuts:
        for service in INGESTS:
            cuts.enter_context(dropping(project, service, urlsplit(audit.cluster.server).hostname))
        with audit.out_of_reach(*audit.loads):
            last_a_while()


@contextmanager
def full(project: Project, path: str):
    holder = project.engine.containers.get(f"{project.name}-volumes")
    # Files that NATS or DuckDB delete would leave room again.
    fill = f"touch {path}/filler; while [ -e {path}/filler ]; do cat /dev/zero >>{path}/filler.data; sleep 0.2; done"
    holder.exec_run(["sh", "-c", f"{fill}; rm {path}/filler.data"], detach=True)
    try:
        yield
    finally:
        holder.exec_run(["rm", f"{path}/filler"])


def fill_history(project, audit):
    with full(project, VOLUMES["history"]):
        audit.wait_until_unknown(*audit.loads)
        wait_until_ready(project, "accounting", ready=False)
        wait_for_diagnosis(project, "accounting", "the disk of /data is full")


def fill_nats(project, audit):
    restarts = project.container("nats").attrs["RestartCount"]
    with full(project, VOLUMES["nats"]):
        audit.wait_until_unknown(*audit.loads)
        wait_until_ready(project, *INGESTS, ready=False)
        wait_for_diagnosis(project, "ingest-kubernetes", "NATS's disk")
        last_a_while()
    wait_until(lambda: project.container("nats").attrs["RestartCount"] > restarts, "NATS to be restarted", interval=1)


FAULTS = [
    *(Fault(f"`kill -9` of {name}", "timing", partial(kill, name)) for name in INGESTS),
    *(Fault(f"`kill -9` of {name}", "nothing", partial(kill, name)) for name in SERVICES if "ingest" not in name),
    Fault("`kill -9` of NATS", "unknown", partial(kill, "nats")),
    Fault("Ingests cut off from NATS", "nothing", partial(cut_from_nats, list(INGESTS))),
    Fault("Accounting cut off from NATS", "nothing", partial(cut_from_nats, ["accounting"])),
    Fault("Ingests cut off from their sources", "unknown", cut_from_sources),
    Fault("The history volume full", "nothing", fill_history),
    Fault("The NATS volume full", "unknown", fill_nats),
]
