"""NATS subjects and streams."""

import re
from urllib.parse import unquote

PREFIX = "gputally.v1"
INVENTORY_STREAM = "GPUTALLY_INVENTORY"
AVAILABILITY_STREAM = "GPUTALLY_AVAILABILITY"
"""Keeps the last message of every availability and demand subject."""
MEASUREMENTS_STREAM = "GPUTALLY_MEASUREMENTS"

ALL_INVENTORY = f"{PREFIX}.inventory.>"
ALL_AVAILABILITY = f"{PREFIX}.availability.>"
ALL_SOURCES = f"{PREFIX}.availability.source.*"
ALL_NODES = f"{PREFIX}.availability.node.*.*"
ALL_FINDINGS = f"{PREFIX}.findings.*"
ALL_DEMAND = f"{PREFIX}.demand.*"
ALL_RESENDS = f"{PREFIX}.resend.*"
ALL_MEASUREMENTS = f"{PREFIX}.measurements.*"
ALL_HISTORY = f"{PREFIX}.history.>"

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")


def token(name: str) -> str:
    """A name as one token of a subject: each byte outside `A-Z a-z 0-9 _ -` becomes `%XX`."""
    return _UNSAFE.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), name)


def name_of(subject_token: str) -> str:
    return unquote(subject_token)


def source(source_name: str) -> str:
    return f"{PREFIX}.availability.source.{token(source_name)}"


def model(model_name: str, source_name: str) -> str:
    return f"{PREFIX}.availability.model.{token(model_name)}.{token(source_name)}"


def node(source_name: str, node_name: str) -> str:
    return f"{PREFIX}.availability.node.{token(source_name)}.{token(node_name)}"


def findings(source_name: str) -> str:
    return f"{PREFIX}.findings.{token(source_name)}"


def demand(source_name: str) -> str:
    return f"{PREFIX}.demand.{token(source_name)}"


def inventory(source_name: str, event_type: str = ">") -> str:
    """Where events of one type go; without a type, the filter for all of a source's."""
    return f"{PREFIX}.inventory.{token(source_name)}.{event_type}"


def measurements(source_name: str) -> str:
    return f"{PREFIX}.measurements.{token(source_name)}"


def resend(source_name: str) -> str:
    return f"{PREFIX}.resend.{token(source_name)}"


def history(database: str, question: str = "*") -> str:
    """Where the query service asks one accounting database."""
    return f"{PREFIX}.history.{token(database)}.{question}"
