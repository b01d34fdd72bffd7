"""Who is let in, and how much they may send. Nothing here listens: requests go straight to the application."""

import time

import httpx
import pytest

from gputally.errors import InputError
from gputally_query import dashboard
from gputally_runtime.settings import Settings
from gputally_runtime.web import create_app

ANYWHERE = "0.0.0.0"


def application(**http):
    async def not_ready():
        return None

    app = create_app(Settings(http=http), service="test", title="test", not_ready=not_ready)
    app.include_router(dashboard.router)

    @app.post("/v1/echo")
    async def echo(body: list[str]):
        return len(body)

    @app.get("/v1/data")
    async def data():
        return "figures"

    @app.get("/v1/bug")
    async def bug():
        raise KeyError("a secret")

    return app


def client(base_url="http://localhost", **http):
    return httpx.AsyncClient(transport=httpx.ASGITransport(application(**http)), base_url=base_url)


@pytest.mark.parametrize("host", [ANYWHERE, "::", "192.0.2.1", "gpus.example.org"])
def test_off_loopback_it_needs_a_token_or_to_be_made_public(host):
    for token in (None, " \n"):
        with pytest.raises(InputError, match=r"http\.token.*http\.public"):
            application(host=host, token=token)


@pytest.mark.parametrize(
    ("settings", "host", "status"),
    [
        ({}, "localhost:8080", 200),
        ({}, "127.0.0.1:9999", 200),
        ({}, "[::1]:8080", 200),
        ({}, "LOCALHOST.", 200),
        ({}, "other.example", 403),
        ({}, "localhost.other.example", 403),
        ({}, "127.0.0.1.other.example", 403),
        ({}, "", 403),
        ({"public": True}, "other.example", 403),
        ({"allowed_hosts": ["*.example.org"]}, "gpus.example.org:443", 200),
        ({"allowed_hosts": ["gpus.example.org:8443"]}, "GPUS.example.org", 200),
        ({"allowed_hosts": ["*.example.org"]}, "example.org.other.example", 403),
        ({"host": ANYWHERE, "public": True}, "other.example", 200),
        ({"host": ANYWHERE, "public": True, "allowed_hosts": ["query"]}, "query:8080", 200),
        ({"host": ANYWHERE, "public": True, "allowed_hosts": ["query"]}, "other.example", 403),
    ],
)
async def test_a_foreign_host_is_refused(settings, host, status):
    assert (await client(**settings).get("/v1/data", headers={"Host": host})).status_code == status


async def test_probes_need_neither_the_token_nor_a_known_host():
    http = client("http://192.0.2.1", host=ANYWHERE, token="secret", allowed_hosts=["query"])
    assert [(await http.get(path)).status_code for path in ("/healthz", "/readyz", "/metrics")] == [200, 200, 403]
    assert [(await http.head(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]


async def test_with_a_token_only_the_sign_in_page_and_the_probes_are_open():
    http = client(host=ANYWHERE, token="secret\n", public=True)
    for path in ("/v1/data", "/metrics", "/openapi.json", "/nothing"):
        for headers in ({}, {"Authorization": "Bearer secre"}, {"Authorization": b"Bearer \xff"}, {"Cookie": "a"}):
            answer = await http.get(path, headers=headers)
            assert (answer.status_code, answer.headers["www-authenticate"][:6]) == (401, "Bearer")
    assert (await http.get("/static/%2E%2E/v1/data")).status_code == 404
    assert [(await http.get(path)).status_code for path in ("/", "/docs", "/healthz", "/session")] == [200] * 4
    assert (await http.get("/v1/data", headers={"Authorization": "bearer secret"})).json() == "figures"


async def test_signing_in_gives_a_cookie_that_holds_no_token_and_works_on_every_replica(monkeypatch):
    http = client(token="secret", session_hours=1)
    assert (await http.get("/session")).json() == {"required": True, "signed_in": False}
    assert (await http.post("/session", json={"token": "wrong"})).status_code == 401
    header = (await http.post("/session", json={"token": "secret"})).headers["set-cookie"]
    assert "HttpOnly" in header and "SameSite=strict" in header and "secret" not in header and "Path" not in header
    assert (await http.get("/v1/data")).status_code == 200
    cookie = header.partition(";")[0]

    async def status(token, cookie):
        return (await client(token=token).get("/v1/data", headers={"Cookie": cookie})).status_code

    assert await status("secret", cookie) == 200
    assert await status("changed", cookie) == 401
    assert await status("secret", cookie.replace("=", "=9")) == 401
    await http.delete("/session")
    assert (await http.get("/v1/data")).status_code == 401
    in_two_hours = time.time() + 7200
    monkeypatch.setattr(time, "time", lambda: in_two_hours)
    assert await status("secret", cookie) == 401


async def test_behind_tls_the_cookie_is_secure():
    answer = await client(token="t").post("/session", json={"token": "t"}, headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in answer.headers["set-cookie"]


async def test_a_large_request_is_refused_whether_or_not_it_declares_its_size():
    http = client(max_request_bytes=2000)

    async def chunks():
        for _ in range(3):
            yield b" " * 1000

    assert (await http.post("/v1/echo", json=["x" * 1900])).json() == 1
    for content in (b" " * 2001, chunks()):
        answer = await http.post("/v1/echo", content=content)
        assert (answer.status_code, "2000 bytes" in answer.json()["message"]) == (413, True)
    assert (await http.get(f"/v1/data?{'x' * 17_000}")).status_code == 414


@pytest.mark.parametrize("body", [b"{", b"\xff\xfe\x00", b"[" * 100_000, b'{"\\ud800": 1}', b"9" * 5000, b""])
async def test_a_malformed_body_is_a_bad_request(body):
    answer = await client().post("/v1/echo", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()["error"]) == (400, "bad_request")


async def test_a_body_that_is_not_declared_as_json_is_told_so():
    answer = await client().post("/v1/echo", content=b"[]", headers={"Content-Type": "text/plain"})
    assert (answer.status_code, "Content-Type: application/json" in answer.json()["message"]) == (400, True)


async def test_a_bug_is_counted_and_reveals_nothing():
    http = client()
    answer = await http.get("/v1/bug")
    assert (answer.status_code, "secret" in answer.text) == (500, False)
    assert 'gputally_http_requests_total{route="/v1/bug",status="500"} 1.0' in (await http.get("/metrics")).text


async def test_it_serves_under_a_prefix_that_the_proxy_keeps_or_strips():
    http = client(path_prefix="/tools/gpus/", token="t")
    assert (await http.get("/tools/gpus?a=1")).headers["location"] == "/tools/gpus/?a=1"
    assert (await http.get("/tools/gpus/v1/data")).status_code == 401
    await http.post("/tools/gpus/session", json={"token": "t"})
    assert [(await http.get(path)).status_code for path in ("/tools/gpus/", "/tools/gpus/v1/data")] == [200, 200]
    assert (await http.get("/v1/data", headers={"Authorization": "Bearer t"})).status_code == 200


async def test_answers_may_not_be_cached_framed_or_taken_for_pages():
    headers = (await client().get("/v1/data")).headers
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")
    assert headers["content-security-policy"] == "default-src 'none'; frame-ancestors 'none'"
