"""Sends a message to one target. Its URL is a secret, so a target is named by its place in the settings."""

import logging

from apprise import Apprise, NotifyFormat, NotifyType

from gputally.errors import InputError
from gputally_notifier.messages import Message
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings
from gputally_runtime.settings.notify import NotifyTarget

_TEST = Message("gputally: test message", "`gputally doctor --notify` sent this. Nothing is wrong.", "info")


class Target:
    def __init__(self, number: int, settings: NotifyTarget) -> None:
        # Their logs quote URLs.
        for library in ("apprise", "urllib3"):
            logging.getLogger(library).setLevel(logging.CRITICAL + 1)
        self.settings = settings
        if (plugin := Apprise.instantiate(settings.url.get_secret_value())) is None:
            raise InputError(f"setting notify: the url of target {number} is not one that Apprise can use")
        self.name = f"target {number} ({plugin.service_name})"
        self._apprise = Apprise(plugin)

    def send(self, message: Message) -> bool:
        """Blocks, for as long as Apprise's own timeouts allow."""
        tone = NotifyType(message.tone)
        return bool(self._apprise.notify(message.body, message.title, tone, body_format=NotifyFormat.TEXT))


def targets_of(settings: Settings) -> list[Target]:
    return [Target(number, target) for number, target in enumerate(settings.notify, 1)]


def diagnose(settings: Settings, *, send: bool) -> list[Check]:
    try:
        targets = targets_of(settings)
    except InputError as error:
        return [Check("notify", False, str(error), "Apprise's documentation gives the URL of each service.")]
    if send and not targets:
        return [Check("notify", False, "no target is set", "List one under `notify` in the config file.")]
    return [_check(target, send) for target in targets]


def _check(target: Target, send: bool) -> Check:
    name = f"notify: {target.name}"
    if not send:
        return Check(name, True, "its URL is valid", "`gputally doctor --notify` sends it a test message.")
    if target.send(_TEST):
        return Check(name, True, "it accepted a test message")
    return Check(name, False, "it did not accept a test message", "Check its URL, and that this machine can reach it.")
