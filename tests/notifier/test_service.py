"""The notifier in a real stack, with a real SMTP server and webhooks on loopback."""

import email
import email.policy
import json

import pytest
from aiosmtpd.controller import Controller

from tests.harness import Stack, free_port, gputally, node
from tests.notifier.webhook import SECRET, webhook


@pytest.fixture
def mail():
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(email.message_from_bytes(envelope.content, policy=email.policy.default))
            return "250 OK"

    inbox = Inbox()
    controller = Controller(inbox, hostname="127.0.0.1", port=free_port())
    inbox.url = f"mailto://127.0.0.1:{controller.port}?from=gputally@example.org&to=admin@example.org"
    controller.start()
    yield inbox
    controller.stop()


def save(path, ready):
    nodes = [node(f"rack-{number}") for number in range(8)]
    for each in nodes:
        each["status"]["conditions"] = [{"type": "Ready", "status": str(ready)}]
    lists = [{"kind": "NodeList", "items": nodes}, {"kind": "PodList", "items": []}]
    (draft := path.with_suffix(".new")).write_text(json.dumps(lists))
    draft.replace(path)


def test_a_rack_is_reported_once_and_cleared_once_through_a_restart_and_a_dead_target(tmp_path, mail):
    save(dump := tmp_path / "prod.json", ready=False)
    with webhook() as hook, webhook() as dead:
        dead.status = 500
        targets = [{"url": url, "after_seconds": 1, "codes": ["node_down"]} for url in (dead.url, hook.url, mail.url)]
        settings = {"GPUTALLY_NOTIFY": json.dumps(targets), "GPUTALLY_DUMPS_CHECK_SECONDS": "0.2"}
        with Stack("--from", f"prod={dump}", env=settings) as stack:
            stack.wait_until(lambda: stack.output.count("told target") == 2 and dead.refused, "two targets were told")
            assert SECRET not in str(stack.child("query").environ())

            stack.child("notifier").kill()
            stack.wait_until(lambda: stack.output.count("targets=3") == 2, "the notifier started again")
            dead.status = 200
            stack.wait_until(lambda: dead.taken, "the dead target was told after all")
            save(dump, ready=True)
            stack.wait_until(lambda: min(map(len, (hook.taken, dead.taken, mail))) >= 2, "the rack cleared")
            assert SECRET not in stack.output + (stack.data_dir / "notifier.json").read_text()

    titles = ["gputally: 8 problems in prod", "gputally: 8 cleared in prod"]
    assert [each["title"] for each in hook.taken] == [each["title"] for each in dead.taken] == titles
    assert [each["Subject"] for each in mail] == titles
    assert "rack-7" in hook.taken[0]["message"]
    assert "rack-0" in mail[0].get_body(["plain"]).get_content()


def test_doctor_sends_a_test_message_only_when_asked_and_never_shows_a_url(tmp_path):
    def checks(urls, *flags):
        said = gputally(
            "doctor",
            "--demo",
            "--json",
            "--data-dir",
            tmp_path,
            "--nats-port",
            free_port(),
            *flags,
            env={"GPUTALLY_NOTIFY": ",".join(urls)},
        )
        assert SECRET not in said.stdout + said.stderr
        return [check["ok"] for check in json.loads(said.stdout)["checks"] if check["name"].startswith("notify")]

    with webhook() as hook, webhook() as dead:
        dead.status = 404
        assert (checks([hook.url]), hook.taken) == ([True], [])
        assert checks([hook.url, dead.url], "--notify") == [True, False]
        assert [each["title"] for each in hook.taken] == ["gputally: test message"]
    assert checks([f"nonsense://{SECRET}"]) == [False]
