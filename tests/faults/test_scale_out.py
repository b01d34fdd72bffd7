"""Three NATS servers, two accounting services with a source each, and two query services."""

import asyncio
import os
import signal
from contextlib import ExitStack

import nats
import pytest

from gputally import subjects
from tests.faults.audit import ROUNDING, audit, next_second, stamp
from tests.faults.site import Site
from tests.faults.workload import SOURCES, Workload
from tests.harness import NatsServer, free_port, wait_until

EAST, WEST = SOURCES


def cluster_of_three(directory):
    ports = [free_port() for _ in range(3)]
    routes = ", ".join(f'"nats://127.0.0.1:{port}"' for port in ports)
    return [
        NatsServer(
            directory / f"nats-{index}",
            config=f'server_name: "{index}"\ncluster {{ name: lab, listen: "127.0.0.1:{port}", routes: [{routes}] }}',
            suite=os.environ.get("LAB_NATS", "sid"),
        )
        for index, port in enumerate(ports)
    ]


def leader_of(stream, servers) -> NatsServer:
    """Once all three copies are current."""

    async def ask():
        connection = await nats.connect([server.url for server in servers])
        try:
            return await connection.jetstream().stream_info(stream)
        finally:
            await connection.close()

    def settled():
        info = asyncio.run(ask())
        assert info.config.num_replicas == 3
        return info.cluster.leader and all(copy.current for copy in info.cluster.replicas) and info.cluster.leader

    return servers[int(wait_until(settled, f"three copies of {stream}", interval=0.3, ignoring=nats.errors.Error))]


@pytest.mark.real
def test_killing_a_nats_leader_under_load_loses_nothing_and_history_spans_both_databases(tmp_path):
    with ExitStack() as stack:
        servers = [stack.enter_context(server) for server in cluster_of_three(tmp_path)]
        site = stack.enter_context(Site(tmp_path, servers, Workload(seed=3, nodes=60)))
        site.sources_of = {"accounting-east": [EAST], "accounting-west": [WEST]}
        for name in ("ingest", *site.sources_of, "query", "query-2"):
            site.start(name)
        site.wait_until_right()
        start = next_second()
        site.wait_until_right("query-2")

        leader_of(subjects.INVENTORY_STREAM, servers).kill()
        site.wait_until_right()
        site.wait_until_right("query-2")
        end = next_second()
        site.wait_until_right()

        assert not site.observer.wrongs
        for query in ("query", "query-2"):
            seconds = audit(site, start, end, query)
            assert not [second for second in seconds if second.wrong or (second.watched and second.unknown > ROUNDING)]

        site.kill("accounting-west", signal.SIGTERM)
        answer = site.get("/v1/usage", start=stamp(start), end=stamp(end), by="source").raise_for_status().json()
        assert (answer["complete"], answer["missing_sources"]) == (False, [WEST])
        assert [row["source"] for row in answer["rows"]] == [EAST]
