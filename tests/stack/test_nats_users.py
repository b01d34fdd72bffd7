"""What each NATS user can and cannot do, on a real server with the generated configuration."""

import asyncio
from dataclasses import dataclass

import nats
import pytest
from nats.aio.client import Client
from nats.js.api import DeliverPolicy
from nats.js.errors import APIError

from gputally import jetstream, subjects
from gputally.errors import UnreachableError
from gputally.stopping import stop
from gputally_accounting.history.questions.responder import Responder
from gputally_accounting.messaging.streams import empty_damaged
from gputally_query.history.databases import DatabaseFinder
from gputally_query.live.last_values import last_values
from gputally_runtime.messaging.history_requests import Hello
from gputally_runtime.messaging.permissions import HISTORY_INBOX
from gputally_stack import nats_config
from tests.harness import NatsServer, eventually, flushed

LAST, INVENTORY = subjects.AVAILABILITY_STREAM, subjects.INVENTORY_STREAM
SOURCE, EVENT = subjects.source("prod"), subjects.inventory("prod", "node")
HISTORY = subjects.history("main", "usage")
ALTERATIONS = (
    f"$JS.API.STREAM.DELETE.{LAST}",
    f"$JS.API.STREAM.PURGE.{LAST}",
    f"$JS.API.STREAM.UPDATE.{LAST}",
    f"$JS.API.STREAM.MSG.DELETE.{LAST}",
    f"$JS.API.STREAM.DELETE.{INVENTORY}",
    f"$JS.API.STREAM.PURGE.{INVENTORY}",
    "$JS.API.STREAM.CREATE.MINE",
    "$JS.API.ACCOUNT.PURGE.GPUTALLY",
)
# The system's own server; the oldest that is supported; and the release line that compose and Helm pin.
SUITES = [None, pytest.param("bookworm", marks=pytest.mark.real), pytest.param("sid", marks=pytest.mark.real)]


@dataclass
class Bus:
    server: NatsServer
    passwords: dict[str, str]
    clients: list[Client]
    errors: list[str]

    async def connect(self, user=None):
        async def note(error):
            self.errors.append(str(error).lower())

        own = {"user": user, "password": self.passwords[user], "inbox_prefix": f"_INBOX_{user}"} if user else {}
        self.clients.append(await nats.connect(self.server.url, error_cb=note, **own))
        return self.clients[-1]

    async def refuses(self, client, *, publish=(), subscribe=()):
        for subject in publish:
            await client.publish(subject, b"{}")
        for subject in subscribe:
            await client.subscribe(subject)
        await flushed(client)
        wanted = [f'publish to "{name}"' for name in publish] + [f'subscription to "{name}"' for name in subscribe]
        expected = [f"nats: permissions violation for {each.lower()}" for each in wanted]
        await eventually(lambda: len(self.errors) >= len(expected), "the refusals", timeout=20)
        assert self.errors == expected

    async def streams(self):
        infos = [await self.clients[0].jsm().stream_info(name) for name in (LAST, INVENTORY)]
        return [(info.config, info.state.messages, info.state.last_seq) for info in infos]


@pytest.fixture(params=SUITES)
async def bus(request, tmp_path):
    """One last value and one inventory event are stored. The first client is accounting's."""
    passwords = nats_config.write(tmp_path / "generated", anonymous=True)
    config = nats_config.accounts(passwords) + "no_auth_user: subscriber"
    assert config in (tmp_path / "generated/nats.conf").read_text()
    with NatsServer(tmp_path, config=config, suite=request.param) as server:
        bus = Bus(server, passwords, [], [])
        stream = (await bus.connect("accounting")).jetstream()
        await stream.add_stream(name=LAST, subjects=[subjects.ALL_AVAILABILITY], max_msgs_per_subject=1)
        await stream.add_stream(name=INVENTORY, subjects=[subjects.ALL_INVENTORY])
        await stream.publish(SOURCE, b"old")
        await stream.publish(SOURCE, b"last")
        await (await bus.connect("ingest-kubernetes")).jetstream().publish(EVENT, b"event")
        yield bus
        for client in bus.clients:
            await client.close()


async def test_a_subscriber_without_credentials_reads_changes_and_last_values(bus):
    accounting, subscriber = bus.clients[0], await bus.connect()
    stream = subscriber.jetstream()
    assert (await stream.get_last_msg(LAST, SOURCE)).data == b"last"
    [pulled] = await (await stream.pull_subscribe(SOURCE)).fetch(1, timeout=30)
    assert (pulled.subject, pulled.data) == (SOURCE, b"last")
    await pulled.ack_sync(30)

    # More than the server sends before it waits for an answer to its flow control.
    for number in range(3000):
        await accounting.publish(subjects.node("prod", f"node-{number}"), b"x" * 2000)
    await accounting.jetstream().publish(subjects.node("prod", "node-0"), b"newer")
    last = DeliverPolicy.LAST_PER_SUBJECT
    ordered = await stream.subscribe(subjects.ALL_AVAILABILITY, ordered_consumer=True, deliver_policy=last)
    values = {message.subject: message.data for message in [await ordered.next_msg(30) for _ in range(3001)]}
    assert (len(values), values[SOURCE], values[subjects.node("prod", "node-0")]) == (3001, b"last", b"newer")
    await ordered.unsubscribe()

    for wildcard, subject in (
        (subjects.ALL_SOURCES, SOURCE),
        (subjects.ALL_FINDINGS, subjects.findings("prod")),
        (subjects.ALL_DEMAND, subjects.demand("prod")),
        (f"{subjects.PREFIX}.findings.>", subjects.findings("prod")),
        ("gputally.>", subjects.model("H100", "prod")),
    ):
        changes = await subscriber.subscribe(wildcard)
        await flushed(subscriber)
        await accounting.publish(subject, b"change")
        assert (await changes.next_msg(10)).subject == subject
    assert bus.errors == []


async def test_subscribers_get_only_so_many_consumers_and_the_services_work_on(bus):
    accounting, manager = bus.clients[0], (await bus.connect()).jsm(timeout=30)
    for _ in range(nats_config.MOST_CONSUMERS):
        await manager.add_consumer(LAST, mem_storage=True, inactive_threshold=600)
    with pytest.raises(APIError, match="maximum consumers"):
        await manager.add_consumer(LAST)
    assert [value async for value in last_values(await bus.connect("query"))] == [(SOURCE, b"last")]
    made = await jetstream.create_consumer(accounting, INVENTORY, "a", {"durable_name": "a", "filter_subject": EVENT})
    assert made["num_pending"] == 1


async def test_accounting_may_empty_a_damaged_stream(bus):
    await empty_damaged(bus.clients[0], INVENTORY)
    assert [messages for _, messages, _ in await bus.streams()] == [1, 0]


async def test_history_requests_that_overlap_are_all_answered(bus):
    accounting, query, hello = bus.clients[0], await bus.connect("query"), Hello("main", False, ["prod"])
    responder = asyncio.create_task(Responder(accounting, None, lambda: hello).run())
    finder = DatabaseFinder()
    await eventually(lambda: finder.find(query, {"prod": "main"}, 30), ignoring=UnreachableError)
    await asyncio.gather(*(finder.find(query, {"prod": "main"}, 30) for _ in range(50)))
    await stop(responder)
    await flushed(accounting)
    assert bus.errors == []


async def test_a_subscriber_cannot_publish_alter_a_stream_or_read_what_is_not_public(bus):
    before = await bus.streams()
    public = (SOURCE, subjects.findings("prod"), subjects.demand("prod"))
    reads = (f"$JS.API.STREAM.MSG.GET.{INVENTORY}", f"$JS.API.CONSUMER.CREATE.{INVENTORY}", HISTORY)
    await bus.refuses(
        await bus.connect(),
        publish=(*public, EVENT, subjects.resend("prod"), "_INBOX_query.x", *reads, *ALTERATIONS),
        subscribe=(subjects.ALL_INVENTORY, subjects.ALL_HISTORY, "_INBOX_query.>", "_INBOX_accounting.>", "$JS.API.>"),
    )
    assert await bus.streams() == before


async def test_a_subscriber_that_listens_to_everything_hears_no_history(bus):
    accounting, query, subscriber = bus.clients[0], await bus.connect("query"), await bus.connect()
    heard = [await subscriber.subscribe(wildcard) for wildcard in (">", "_INBOX.>", "gputally.>")]
    await flushed(subscriber)
    questions = await accounting.subscribe(subjects.ALL_HISTORY)
    await flushed(accounting)
    answers = await query.subscribe(f"{HISTORY_INBOX}.x")
    await query.publish(HISTORY, b"question", reply=answers.subject)
    await (await questions.next_msg(30)).respond(b"hours")
    assert (await answers.next_msg(30)).data == b"hours"
    await flushed(subscriber)
    assert [subscription.pending_msgs for subscription in heard] == [0, 0, 0]


async def test_reply_and_deliver_subjects_are_no_way_round(bus):
    """The server itself publishes on these, so no permission applies. Only the separate account stops them."""
    before = await bus.streams()
    accounting, query, subscriber = bus.clients[0], await bus.connect("query"), await bus.connect()
    heard = [
        await accounting.subscribe(subjects.ALL_INVENTORY),
        await accounting.subscribe(subjects.ALL_HISTORY),
        await query.subscribe(subjects.ALL_AVAILABILITY),
        await query.subscribe(subjects.ALL_FINDINGS),
        await query.subscribe("_INBOX_query.>"),
    ]
    await flushed(accounting, query)
    manager = subscriber.jsm()
    for target in (SOURCE, EVENT, HISTORY, subjects.findings("prod"), "_INBOX_query.x", *ALTERATIONS):
        await subscriber.publish(f"$JS.API.STREAM.INFO.{LAST}", reply=target)
        pull = await manager.add_consumer(LAST, headers_only=True)
        await subscriber.publish(f"$JS.API.CONSUMER.MSG.NEXT.{LAST}.{pull.name}", b"1", reply=target)
        try:
            await manager.add_consumer(LAST, headers_only=True, deliver_subject=target)
        except APIError as refusal:
            assert "cycle" in refusal.description
    # Consumers deliver in the background, so give the last of them the time that a proper one takes.
    await (await subscriber.jetstream().subscribe(SOURCE)).next_msg(30)
    await flushed(accounting, query)
    assert [subscription.pending_msgs for subscription in heard] == [0] * len(heard)
    assert await bus.streams() == before


@pytest.mark.parametrize(
    ("user", "publish", "subscribe"),
    [
        ("ingest-htcondor", (SOURCE, HISTORY, *ALTERATIONS), (EVENT, SOURCE, "_INBOX_ingest-kubernetes.>", "_INBOX.>")),
        ("query", (SOURCE, EVENT, *ALTERATIONS), (EVENT, HISTORY, "_INBOX_accounting.>")),
        ("accounting", (EVENT, HISTORY, "_INBOX_query.x", f"$JS.API.STREAM.DELETE.{INVENTORY}"), ("_INBOX_query.>",)),
    ],
)
async def test_a_service_has_only_its_own_subjects_and_inbox(bus, user, publish, subscribe):
    await bus.refuses(await bus.connect(user), publish=publish, subscribe=subscribe)


async def test_off_loopback_a_subscriber_needs_its_password_and_no_other_will_do(tmp_path):
    passwords = nats_config.write(tmp_path / "generated", anonymous=False)
    assert "no_auth_user" not in (tmp_path / "generated/nats.conf").read_text()

    async def quiet(_):
        pass

    with NatsServer(tmp_path, config=nats_config.accounts(passwords)) as server:
        options = {"servers": server.url, "allow_reconnect": False, "error_cb": quiet}
        for wrong in ({}, {"user": "accounting", "password": passwords["subscriber"]}):
            with pytest.raises(nats.errors.Error, match="Authorization Violation"):
                await nats.connect(**options, **wrong)
        await (await nats.connect(**options, user="subscriber", password=passwords["subscriber"])).close()


def test_passwords_are_generated_once_and_differ_between_sites(tmp_path):
    here, there = (nats_config.write(tmp_path / name, anonymous=True) for name in ("here", "there"))
    assert nats_config.write(tmp_path / "here", anonymous=True) == here
    assert len({*here.values(), *there.values()}) == 2 * len(here) > 0
