"""Reaching NATS, and a service's process."""

import asyncio
import base64
import json
import signal
import subprocess
import time
from contextlib import suppress

import httpx
import nkeys
import pytest
from nats.errors import OutboundBufferLimitError

from gputally.errors import InputError, UnreachableError
from gputally_runtime.health import Readiness, health_port
from gputally_runtime.messaging import bus
from gputally_runtime.settings import Settings
from tests.harness import GPUTALLY, NatsServer, Process, environment, eventually, free_port, gputally


async def can_talk(**nats) -> bool:
    connection = await bus.connect(Settings(nats=nats), "query", timeout=30)
    subscription = await connection.subscribe("echo")
    connection.pause_reading(0.01)
    await connection.publish("echo", b"1")
    heard = await subscription.next_msg(30)
    await bus.disconnect(connection)
    return heard.data == b"1"


def certificate(directory, name):
    files = directory / f"{name}.pem", directory / f"{name}.key"
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=lab"]
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*command, *names, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


async def test_tls_with_a_client_certificate_works_and_a_strange_server_is_refused(tmp_path):
    (cert, key), (other, _) = certificate(tmp_path, "lab"), certificate(tmp_path, "other")
    config = f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}'
    with NatsServer(tmp_path, config=config) as server:
        assert await can_talk(url=server.url, tls_ca_file=cert, tls_cert_file=cert, tls_key_file=key)
        with pytest.raises(UnreachableError, match="certificate"):
            await bus.connect(Settings(nats={"url": server.url, "tls_ca_file": other}), "query", timeout=1.5)


async def test_a_ca_file_never_falls_back_on_plain_text(tmp_path, nats):
    settings = Settings(nats={"url": nats.url, "tls_ca_file": certificate(tmp_path, "lab")[0]})
    with pytest.raises(UnreachableError):
        await bus.connect(settings, "query", timeout=0.5)


def key_pair(prefix, filler):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(bytes([filler]) * 32, prefix)))


def jwt(issuer, subject, **claims) -> str:
    def text(raw):
        return base64.urlsafe_b64encode(raw).rstrip(b"=").decode()

    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode(), "nats": {"version": 2, **claims}}
    signed = ".".join(text(json.dumps(part).encode()) for part in ({"typ": "JWT", "alg": "ed25519-nkey"}, body))
    return f"{signed}.{text(issuer.sign(signed.encode()))}"


async def test_a_credentials_file_signs_in(tmp_path):
    operator, user = key_pair(nkeys.PREFIX_BYTE_OPERATOR, 1), key_pair(nkeys.PREFIX_BYTE_USER, 2)
    account, system = key_pair(nkeys.PREFIX_BYTE_ACCOUNT, 3), key_pair(nkeys.PREFIX_BYTE_ACCOUNT, 4)
    unlimited = dict.fromkeys(("subs", "data", "payload"), -1)
    known = [
        f'{each.public_key.decode()}: "{jwt(operator, each, type="account", limits={**unlimited, "conn": -1})}"'
        for each in (account, system)
    ]
    (tmp_path / "operator.jwt").write_text(jwt(operator, operator, type="operator"))
    token = jwt(account, user, type="user", **unlimited)
    (file := tmp_path / "user.creds").write_text(
        f"-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n"
        f"\n-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n------END USER NKEY SEED------\n"
    )
    config = f'operator: "{tmp_path}/operator.jwt"\nsystem_account: {system.public_key.decode()}\nresolver: MEMORY\n'
    with NatsServer(tmp_path, config=f"{config}resolver_preload: {{ {', '.join(known)} }}") as server:
        assert await can_talk(url=server.url, credentials_file=file)


async def test_an_nkey_or_a_password_file_signs_in(tmp_path):
    user = key_pair(nkeys.PREFIX_BYTE_USER, 2)
    (tmp_path / "seed").write_bytes(user.seed + b"\n")
    (tmp_path / "password").write_text("hunter2\n")
    config = f"authorization {{ users: [{{nkey: {user.public_key.decode()}}}, {{user: ada, password: hunter2}}] }}"
    with NatsServer(tmp_path, config=config) as server:
        assert await can_talk(url=server.url, nkey_file=tmp_path / "seed")
        assert await can_talk(url=server.url, user="ada", password_file=tmp_path / "password")


@pytest.mark.parametrize("name", ["credentials_file", "nkey_file", "tls_ca_file", "tls_cert_file"])
@pytest.mark.parametrize("content", [None, "rubbish"])
async def test_a_missing_or_useless_file_is_named(tmp_path, name, content):
    if content:
        (tmp_path / "file").write_text(content)
    with pytest.raises(InputError, match=rf"nats\.({name}|tls_\*)"):
        await bus.connect(Settings(nats={name: tmp_path / "file", "port": free_port()}), "query", timeout=5)


@pytest.mark.parametrize("url", ["http://127.0.0.1", "nats://", "nats://ada:hunter2@127.0.0.1:port", "nats://[::"])
async def test_a_wrong_url_is_named_and_not_quoted(url):
    with pytest.raises(InputError, match=r"^setting nats\.url: must look like [^@]*$"):
        await bus.connect(Settings(nats={"url": url}), "query", timeout=5)


async def test_reading_is_paused_unless_much_has_just_arrived(nats):
    connection = await bus.connect(Settings(nats={"url": nats.url}), "query")
    subscription = await connection.subscribe("echo")
    for body in (bytes(500_000), b"1"):
        await connection.publish("echo", body)
        await subscription.next_msg(30)
        connection.pause_reading(600)
    await bus.disconnect(connection)

    connection = await bus.connect(Settings(nats={"url": nats.url}), "query")
    subscription, began = await connection.subscribe("echo"), time.monotonic()
    connection.pause_reading(0.3)
    await connection.publish("echo", b"1")
    await subscription.next_msg(30)
    assert time.monotonic() - began > 0.29
    await bus.disconnect(connection)


async def test_a_pause_never_holds_up_the_answer_to_a_request(nats):
    asker, other = [await bus.connect(Settings(nats={"url": nats.url}), "query") for _ in range(2)]

    async def answer(message):
        asker.pause_reading(600)
        await message.respond(b"yes")

    await other.subscribe("question", cb=answer)
    await other.flush()
    asker.pause_reading(600)
    assert (await asker.request("question", timeout=30)).data == b"yes"
    await bus.disconnect(asker)
    await bus.disconnect(other)


async def test_an_error_from_the_server_is_not_the_end_of_the_connection(nats):
    connection = await bus.connect(Settings(nats={"url": nats.url}), "query")
    await connection.publish("x" * 5000)
    await eventually(lambda: connection.reconnects and connection.is_connected, "a reconnection")
    await bus.disconnect(connection)


async def test_a_link_that_hangs_with_data_unsent_is_left_for_another_server(tmp_path):
    with NatsServer(tmp_path / "a") as one, NatsServer(tmp_path / "b") as other:
        connection = await bus.connect(Settings(nats={"url": f"{one.url},{other.url}"}), "query")
        connection.options.update(ping_interval=0.1, flush_timeout=0.1)
        hung, spare = (one, other) if connection.connected_url.port == one.port else (other, one)
        hung.process.signal(signal.SIGSTOP)
        with suppress(OutboundBufferLimitError):
            while connection.connected_url and connection.connected_url.port == hung.port:
                await connection.publish("x", bytes(10**5))
        await eventually(lambda: connection.is_connected and connection.connected_url.port == spare.port)
        await bus.disconnect(connection)


async def test_metrics_on_any_loopback_address_are_open_to_this_machine_only():
    settings = Settings(http={"host": "127.0.0.2"}, health_port=free_port())
    url = f"http://127.0.0.2:{settings.health_port}/metrics"
    async with health_port(settings, Readiness()), httpx.AsyncClient(trust_env=False, timeout=30) as http:
        assert (await http.get(url)).status_code == 200
        assert (await http.get(url, headers={"Host": "other.example"})).status_code == 401


async def test_a_service_with_no_source_waits_for_nats_logs_no_secret_and_stops_cleanly(tmp_path):
    port, config = free_port(), "authorization { user: ada, password: %s }"
    with NatsServer(tmp_path, config=config % "other") as server:
        variables = {
            "GPUTALLY_NATS_URL": server.url.replace("//", "//ada:hunter2@"),
            "GPUTALLY_HEALTH_PORT": port,
            "GPUTALLY_HTTP_TOKEN": "a-token-of-some-length",
            "GPUTALLY_LOG_FORMAT": "json",
            "GPUTALLY_LOG_LEVEL": "debug",
        }
        with (
            Process([GPUTALLY, "serve", "ingest-htcondor"], env=environment(variables)) as ingest,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as http,
        ):
            ingest.wait_for_output("Authorization Violation")
            assert [http.get(path).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 401]
            metrics = http.get("/metrics", headers={"Authorization": "Bearer a-token-of-some-length"})
            assert 'gputally_service_errors_total{kind="nats"}' in metrics.text
            taken = await asyncio.to_thread(gputally, "serve", "ingest-htcondor", env=variables)
            assert taken.returncode == 2 and f"port {port} on 127.0.0.1 is taken" in taken.stderr
            server.restart(config=config % "hunter2")
            ingest.wait_until(lambda: http.get("/readyz").is_success, "it was ready")
            assert ingest.stop(signal.SIGINT) == 0
    assert "hunter2" not in ingest.output
    assert {json.loads(line)["service"] for line in ingest.output.splitlines()} == {"ingest-htcondor"}
