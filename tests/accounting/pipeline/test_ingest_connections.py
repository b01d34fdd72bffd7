"""An ingest has one NATS connection for its events, and one for questions."""

from structlog.testing import CapturingLogger

from gputally_runtime.messaging import bus
from gputally_runtime.messaging.measurements import use_subject
from tests.accounting.pipeline.books import node
from tests.harness import eventually, free_port


async def test_an_outage_of_nats_is_logged_once(pipeline, nats, monkeypatch):
    def is_connected():
        return "not connected" not in (pipeline.readiness["ingest"].obstacle() or "")

    await bus.disconnect(pipeline.client)
    await pipeline.publisher(node("a"))
    await eventually(is_connected)
    monkeypatch.setattr(bus, "log", log := CapturingLogger())
    nats.stop()
    await eventually(lambda: log.calls)
    nats.start()
    await eventually(is_connected)
    said = [str(call) for call in log.calls]
    assert len(said) == len(set(said))


async def test_a_question_about_use_is_answered_while_events_gather(pipeline, monkeypatch):
    connections, connect = [], bus.connect

    async def noting(*arguments, **options):
        connections.append(await connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(bus, "connect", noting)
    source = {"name": "prod", "kubeconfig": "unused", "prometheus": f"http://127.0.0.1:{free_port()}"}
    await pipeline.publisher(node("a"), sources=[source])

    async def ask():
        return (await pipeline.client.request(use_subject("prod"), b'["a"]', 10)).data

    answer = await eventually(ask, ignoring=bus.TROUBLE)
    monkeypatch.setattr(bus, "_resume_reading", lambda _: None)
    connections[0]._transport._io_writer.transport.pause_reading()
    assert await ask() == answer
