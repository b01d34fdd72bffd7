"""Accounting tells the query service while it is behind, so that history is not called complete."""

import msgspec

from gputally import subjects
from gputally.stopping import stop
from gputally_accounting.messaging.consumer import InventoryConsumer
from gputally_runtime.messaging import bus
from gputally_runtime.messaging.history_requests import EVERY_DATABASE, HELLO, Hello
from tests.accounting.pipeline.books import node
from tests.harness import eventually


async def test_a_source_is_catching_up_until_its_backlog_is_recorded(pipeline, monkeypatch):
    async def says(catching_up):
        reply = await pipeline.client.request(subjects.history(EVERY_DATABASE, HELLO), b"", 5)
        hello = msgspec.json.decode(reply.data, type=Hello)
        return (hello.starting, hello.catching_up) == (False, catching_up)

    first = await pipeline.accounting()
    publisher = await pipeline.publisher(node())
    await pipeline.wait_for(free=8)
    await stop(first)
    for change in range(300):
        publisher.replace([node(held=change % 8 + 1)])
    with monkeypatch.context() as patched:
        patched.setattr(InventoryConsumer, "ready", False)
        await pipeline.accounting()
        await eventually(lambda: says(["prod"]), "prod to be behind", ignoring=bus.TROUBLE)
    await eventually(lambda: says([]), "prod to be up to date", ignoring=bus.TROUBLE)
