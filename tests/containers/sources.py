"""The composed stack on real sources, set up by the very commands of docs/deployment.md."""

import secrets
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from tests.containers.compose import Project
from tests.docs.pages import blocks
from tests.harness import ROOT, Cluster, Pool


@contextmanager
def lab_for_containers(engine, folder):
    """A control plane and a pool that listen on the gateway of a new container network, and nowhere else."""
    with ExitStack() as stack:
        network = engine.networks.create(f"gputally-test-lab-{secrets.token_hex(4)}")
        stack.callback(network.remove)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("LAB_ADDRESS", network.attrs["IPAM"]["Config"][0]["Gateway"])
            cluster, pool = stack.enter_context(Cluster(folder)), stack.enter_context(Pool())
        yield cluster, pool


def token_for(pool: Pool) -> str:
    return pool.run("condor_token_create", "-identity", "gputally@example.org", "-authz", "READ")


def follow_the_docs(project: Project, cluster: Cluster, pool: Pool, settings: dict) -> None:
    """Runs each line. Where its comment leaves something to the reader, does that too."""
    [block] = [code for code in blocks(ROOT / "docs/deployment.md", "sh") if "docker-compose.sources.yml" in code]
    (project.folder / "campus.token").write_text(token_for(pool))
    (project.folder / "hpc.token").write_text("No Slurm is among the sources.")
    for line in block.splitlines():
        project.shell(line, KUBECONFIG=cluster.kubeconfig)
        if "# then edit it" in line:
            file = project.folder / "site/gputally.yaml"
            file.write_text(file.read_text().replace("cm.example.org:9618", pool.collector) + yaml.safe_dump(settings))
