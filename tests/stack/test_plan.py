"""What `run` would start. Nothing here listens, so it can ask about addresses off loopback."""

import pytest

from gputally_runtime.settings.loading import load_settings
from gputally_stack import addresses
from gputally_stack.plan import Plan
from tests.harness import tool

POOL = [{"name": "campus", "collector": "cm.example.org"}]


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Gives the plan, and the settings that each service would load."""
    tool("nats-server")
    monkeypatch.setattr(addresses, "require_free", lambda _: None)

    def make(**flags):
        flags = {name.replace("__", "."): value for name, value in flags.items()}
        plan = Plan(load_settings(flags={"data_dir": tmp_path, "health_port": 9000, "sources": POOL, **flags}))
        services = [child for stage in plan.stages() for child in stage if child.name != "nats-server"]
        return plan, {child.name: load_settings(environ=child.environment) for child in services}

    return make


def test_only_the_ingest_that_has_a_source_starts_and_health_ports_follow_each_other(plan):
    _, services = plan(hide_names=True)
    ports = {name: settings.health_port for name, settings in services.items()}
    assert ports == {"accounting": 9000, "ingest-htcondor": 9001, "query": None, "scheduler-config": None}
    assert all(settings.hide_names for settings in services.values())


def test_a_nats_off_loopback_lets_nobody_in_without_a_password(plan, tmp_path):
    made, services = plan(run__nats_host="0.0.0.0")
    assert "no_auth_user" not in (tmp_path / "nats/nats.conf").read_text()
    assert f"password in {tmp_path}/nats/users/subscriber/password" in made.summary()
    assert services["query"].nats_url == "nats://127.0.0.1:4222"


def test_credentials_for_an_outside_nats_are_used_only_with_it_and_never_shown(plan):
    outside = {"nats__token": "hush", "nats__tls_ca_file": "/ca.crt", "nats__max_inventory_bytes": 2**21}
    own = plan(**outside)[1]["accounting"].nats
    assert (own.user, own.token, own.tls_ca_file, own.max_inventory_bytes) == ("accounting", None, None, 2**21)

    made, services = plan(nats__url="tls://me:hush@nats.example.org", **outside)
    assert services["accounting"].nats.token.get_secret_value() == "hush"
    assert services["scheduler-config"].nats.token is None
    assert "tls://nats.example.org" in made.summary()
    assert "hush" not in made.summary()


def test_the_http_services_find_each_other_whatever_the_address_and_prefix(plan):
    http = {"http__host": "2001:db8::1", "http__allowed_hosts": ["gpus.example.org"], "http__path_prefix": "/gpus/"}
    _, services = plan(url="http://elsewhere", **http)
    assert services["scheduler-config"].query_url == "http://[2001:db8::1]:8080/gpus"
    assert services["query"].scheduler_url == "http://[2001:db8::1]:8081"
    assert services["query"].http.allowed_hosts == ["gpus.example.org", "[2001:db8::1]"]
