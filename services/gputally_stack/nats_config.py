"""The configuration and passwords of the NATS server that `run`, compose and Helm start."""

import json
import re
import secrets
from collections.abc import Mapping
from pathlib import Path

from gputally import subjects
from gputally_runtime.files import write_privately
from gputally_runtime.messaging.permissions import SERVICES, SUBSCRIBER, USERS

CONFIG_FILE = "nats.conf"
MOST_CONSUMERS = 500
_SERVICES_ACCOUNT = "GPUTALLY"
_SUBSCRIBERS_ACCOUNT = "GPUTALLY_SUBSCRIBERS"
_PRIVATE = (subjects.ALL_INVENTORY, subjects.ALL_HISTORY, subjects.ALL_RESENDS)


def _variable_of(user: str) -> str:
    return f"NATS_PASSWORD_{user.upper().replace('-', '_')}"


def accounts(passwords: Mapping[str, str] | None = None) -> str:
    """The `accounts` block. Without `passwords`, nats-server reads each from its own environment.

    Subscribers have an account of their own, because permissions do not cover reply subjects. Inside the
    services' account, a harmless request would have the server publish its answer on any subject that is named.
    """

    def user(name: str) -> dict[str, object]:
        allowed = USERS[name]
        permissions: dict[str, object] = {"publish": allowed.publish, "subscribe": allowed.subscribe}
        if name == SUBSCRIBER:
            # Only public subjects enter its account, so it may use a wildcard as wide as `gputally.>`.
            permissions["subscribe"] = {"allow": ["gputally.>", "_INBOX.>"], "deny": _PRIVATE}
        if allowed.replies:
            permissions["allow_responses"] = {"max": 1, "expires": "1h"}
        password = passwords[name] if passwords else f"${_variable_of(name)}"
        return {"user": name, "password": password, "permissions": permissions}

    requests, streams = USERS[SUBSCRIBER].publish, USERS[SUBSCRIBER].subscribe
    tree = {
        _SERVICES_ACCOUNT: {
            # For each stream. Subscribers could otherwise make consumers until the server ran out of memory.
            "jetstream": {"max_consumers": MOST_CONSUMERS},
            "users": [user(name) for name in SERVICES],
            "exports": [
                *({"stream": subject, "accounts": [_SUBSCRIBERS_ACCOUNT]} for subject in streams),
                *(
                    {"service": subject, "accounts": [_SUBSCRIBERS_ACCOUNT], "response_type": _answers(subject)}
                    for subject in requests
                ),
            ],
        },
        _SUBSCRIBERS_ACCOUNT: {
            "users": [user(SUBSCRIBER)],
            "imports": [
                *({"stream": {"account": _SERVICES_ACCOUNT, "subject": subject}} for subject in streams),
                *({"service": {"account": _SERVICES_ACCOUNT, "subject": subject}} for subject in requests),
            ],
        },
    }
    # nats-server expands only a variable that is not in quotes.
    return "accounts: " + re.sub(r'"(\$NATS_PASSWORD_\w+)"', r"\1", _laid_out(tree)) + "\n"


def _answers(subject: str) -> str:
    return "stream" if ".MSG.NEXT." in subject else "singleton"


def _laid_out(value: object, indent: str = "") -> str:
    """JSON, which nats-server reads, with one line for whatever fits on one."""
    text, inner = json.dumps(value), indent + "  "
    if len(text) <= 130 or not isinstance(value, dict | list | tuple):
        return text
    if isinstance(value, dict):
        lines = [f"{json.dumps(key)}: {_laid_out(item, inner)}" for key, item in value.items()]
    else:
        lines = [_laid_out(item, inner) for item in value]
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{text[-1]}"


def password_file(directory: Path, user: str) -> Path:
    """Each has a folder of its own, so that a container can be given one and not the others."""
    return directory / "users" / user / "password"


def write(directory: Path, *, anonymous: bool, in_use: Mapping[str, str] | None = None) -> dict[str, str]:
    """Writes the configuration, and gives each user's password: the one in use, else the stored one, else a new one."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    passwords = {}
    for user in USERS:
        file = password_file(directory, user)
        stored = file.read_text().strip() if file.exists() else ""
        passwords[user] = in_use[user] if in_use else stored or secrets.token_hex(24)
        _write_if_changed(file, passwords[user])
    _write_if_changed(
        directory / CONFIG_FILE,
        "# Written by gputally at every start; changes are lost.\n"
        # Left alone, the limit follows the disk's free space, and a stream that no longer fits in it is not loaded.
        "jetstream { max_file_store: 1099511627776 }\n"
        + accounts(passwords)
        + (f"no_auth_user: {SUBSCRIBER}\n" if anonymous else ""),
    )
    return passwords


def _write_if_changed(file: Path, text: str) -> None:
    if file.exists() and file.read_text() == text:
        return
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_privately(file, [text])
