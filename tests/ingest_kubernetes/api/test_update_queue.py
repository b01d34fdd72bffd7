"""Under load the end of a pod waits. Nothing that takes a GPU away ever waits for it."""

import asyncio
import json

import pytest

from gputally_ingest_kubernetes.api import update_queue
from gputally_ingest_kubernetes.api.update_queue import UpdateQueue
from gputally_ingest_kubernetes.api.watching import Changed, Confirmed
from gputally_ingest_kubernetes.facts.observation import ClusterObserver
from gputally_ingest_kubernetes.records.types import PodRecord
from gputally_runtime.settings import Settings
from tests.harness import node, pod


def end(name):
    return Changed("Pod", name, None)


@pytest.mark.parametrize(
    "urgent", [Changed("Pod", "c", PodRecord("n")), Changed("Node", "n", None), Confirmed("Pod", 0)], ids=repr
)
async def test_only_the_first_of_several_pod_ends_wakes_the_ingest(monkeypatch, urgent):
    monkeypatch.setattr(update_queue, "_POD_ENDS_GATHER_SECONDS", 600)
    queue = UpdateQueue()
    queue.put(end("a"))
    assert await queue.take() == ([end("a")], True)
    queue.put(end("b"))
    taking = asyncio.ensure_future(queue.take())
    assert not (await asyncio.wait([taking], timeout=0.05))[0]
    queue.put(urgent)
    assert await taking == ([end("b"), urgent], False)


async def test_a_pod_end_that_has_waited_is_due_without_another_change():
    queue, taken = UpdateQueue(), []
    queue.put(end("a"))
    await queue.take()
    queue.put(end("b"))
    queue.put(Confirmed("Pod", 0))
    async with asyncio.timeout(30):
        while not (batch := await queue.take()).pod_ends_due:
            taken += batch.updates
    assert taken + batch.updates == [end("b"), Confirmed("Pod", 0)]


def test_a_node_that_a_pod_has_left_waits_unless_another_pod_comes():
    observer = ClusterObserver("lab", Settings())

    def put(*things, deleted=False):
        for thing in things:
            key, _, record = observer.kinds.by_name[thing["kind"]].one(json.dumps(thing).encode(), deleted=deleted)
            observer.cluster.put(thing["kind"], key, record)

    def changed(**options):
        return {name: [held.workload for held in facts.holders] for name, facts in observer.changed_nodes(**options)}

    leaving = pod("a", 8, node="left"), pod("b", 8, node="refilled")
    put(node("left"), node("refilled"), *leaving)
    assert changed(with_pod_ends=False) == {"left": ["default/a"], "refilled": ["default/b"]}
    put(*leaving, deleted=True)
    put(pod("c", 8, node="refilled"))
    assert changed(with_pod_ends=False) == {"refilled": ["default/c"]}
    assert changed() == {"left": []}
    assert changed() == {}
