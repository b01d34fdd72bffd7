"""A program on the released client keeps working when its site adds a scheduler that the release did not know."""

import asyncio
import json
from urllib.request import Request, urlopen

import httpx
import pytest

from gputally import HttpClient, current
from tests.compatibility.releases import release  # noqa: F401
from tests.harness import Stack
from tests.harness.tools import ROOT
from tests.query.rig import Announcer, facts, running_query

PROGRAM = """
import asyncio, json, sys, gputally
from gputally.reader import all_nodes

http, nats = sys.argv[1:]
client = gputally.HttpClient(http)
seen = [client.availability(), asyncio.run(gputally.current(http)), asyncio.run(gputally.current(nats))]
client.demand(), client.findings(), client.fit(gputally.JobShape())
answers = [[[source.name for source in each.sources], each.free()] for each in seen]
print(json.dumps(answers + [node.node for node in all_nodes(client)]))
"""


@pytest.fixture
async def query(nats):
    async with Announcer(nats.url) as prod, Announcer(nats.url, "hpc", type="pbs") as hpc:
        await prod.show(facts("a", held=3))
        await hpc.show(facts("b", held=1))
        async with running_query(nats.url) as running:
            await running.reaches(12)
            yield running


async def test_the_released_client_goes_on_with_the_sources_that_it_knows(release, nats, query):  # noqa: F811
    printed = await asyncio.to_thread(release.python, PROGRAM, query.url, nats.url)
    assert json.loads(printed) == [[["prod"], 5]] * 3 + ["a"]
    status = await asyncio.to_thread(release.gputally, "status", "--url", query.url)
    assert (status.returncode, "H100" in status.stdout) == (0, True), status.stderr


def test_the_released_client_goes_on_when_its_site_adds_slurm(release):  # noqa: F811
    dumps = [
        ROOT / "tests/cases" / name for name in ("kubernetes/bound-running.json", "slurm/pending-and-planned.json")
    ]
    with Stack("--from", dumps[0], "--from", dumps[1], env={"GPUTALLY_DUMPS_STALE_SECONDS": 10**9}) as stack:
        stack.wait_for_counts("slurm", free=10)
        stack.wait_for_counts("kubernetes", unknown=0, total=8)
        seen = json.loads(release.python(PROGRAM, stack.url, stack.nats_url))
        assert seen[:3] == [[["kubernetes"], stack.total("free", source="kubernetes")]] * 3
        only_in_slurm = httpx.post(f"{stack.scheduler_url}/v1/placement", json={"model": "V100"}, timeout=60).json()
        assert (only_in_slurm["format"], "format=slurm" in " ".join(only_in_slurm["notes"])) == ("pod", True)
        assert [source["type"] for source in stack.get("/v1/availability")["sources"]] == ["kubernetes", "slurm"]


async def test_everybody_else_sees_every_source(nats, query):
    def with_urllib(**headers):
        with urlopen(Request(f"{query.url}/v1/availability", headers=headers)) as answer:
            return json.load(answer)

    def types(sources):
        return [source["type"] for source in sources]

    assert types((await query.get("/v1/availability"))["sources"]) == ["pbs", "kubernetes"]
    assert types((await asyncio.to_thread(with_urllib, Accept="application/json"))["sources"]) == ["pbs", "kubernetes"]
    bare = await asyncio.to_thread(with_urllib)
    assert (types(bare["other_sources"]), bare["other_groups"][0]["free"]) == (["pbs"], 7)
    today = [
        await asyncio.to_thread(HttpClient(query.url).availability),
        await current(query.url),
        await current(nats.url),
    ]
    assert [each.free() for each in today] == [12] * 3
