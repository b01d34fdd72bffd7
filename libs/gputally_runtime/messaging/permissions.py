"""What each NATS user may do. `run`, compose and Helm write their NATS configuration from this."""

from typing import NamedTuple

from gputally import subjects
from gputally_schedulers.table import INGEST_SERVICES

CLAIMS_STREAM = "GPUTALLY_CLAIMS"
"""Says which database each source belongs to."""
CLAIMS = f"{subjects.PREFIX}.claim"
CLAIMANTS = f"{subjects.PREFIX}.claimant"
"""Where a running accounting service answers for each of its sources."""
ALL_JOB_QUESTIONS = f"{subjects.PREFIX}.jobs.>"
HISTORY_INBOX = "_INBOX_query.history"
"""The only part of the query service's inbox that accounting may write to."""

SUBSCRIBER = "subscriber"


class Permissions(NamedTuple):
    publish: tuple[str, ...]
    subscribe: tuple[str, ...]
    replies: bool = False
    """It answers requests: NATS's `allow_responses`."""


def inbox_prefix(user: str) -> str:
    """Subscribers keep the usual prefix, so that any NATS client works as it comes."""
    return f"_INBOX_{user}" if user in SERVICES else "_INBOX"


_PUBLIC = (subjects.ALL_AVAILABILITY, subjects.ALL_FINDINGS, subjects.ALL_DEMAND)
_LAST = subjects.AVAILABILITY_STREAM
_READ_LAST_VALUES = (
    "$JS.API.INFO",
    "$JS.API.STREAM.NAMES",
    f"$JS.API.STREAM.INFO.{_LAST}",
    f"$JS.API.STREAM.MSG.GET.{_LAST}",
    f"$JS.API.DIRECT.GET.{_LAST}",
    f"$JS.API.DIRECT.GET.{_LAST}.>",
    f"$JS.API.CONSUMER.CREATE.{_LAST}",
    f"$JS.API.CONSUMER.CREATE.{_LAST}.>",
    f"$JS.API.CONSUMER.INFO.{_LAST}.*",
    f"$JS.API.CONSUMER.DELETE.{_LAST}.*",
    f"$JS.API.CONSUMER.MSG.NEXT.{_LAST}.*",
    f"$JS.ACK.{_LAST}.>",
    f"$JS.FC.{_LAST}.>",
)
OWN_STREAMS = (subjects.INVENTORY_STREAM, _LAST, CLAIMS_STREAM)


def _ingest(name: str) -> Permissions:
    return Permissions(
        publish=(subjects.ALL_INVENTORY, subjects.ALL_MEASUREMENTS),
        subscribe=(subjects.ALL_RESENDS, ALL_JOB_QUESTIONS, f"_INBOX_{name}.>"),
        replies=True,
    )


SERVICES: dict[str, Permissions] = {
    **{name: _ingest(name) for name in INGEST_SERVICES},
    "accounting": Permissions(
        publish=(
            *_PUBLIC,
            subjects.ALL_RESENDS,
            f"{CLAIMS}.*",
            f"{CLAIMANTS}.*",
            # Not `replies`: NATS 2.9 would then remember every event that it delivers, and search them all at each.
            f"{HISTORY_INBOX}.>",
            "_INBOX_accounting.>",
            "$JS.API.INFO",
            *(
                f"$JS.API.STREAM.{verb}.{name}"
                for verb in ("CREATE", "UPDATE", "INFO", "MSG.GET", "PURGE")
                for name in (*OWN_STREAMS, subjects.MEASUREMENTS_STREAM)
            ),
            f"$JS.API.CONSUMER.CREATE.{subjects.INVENTORY_STREAM}.>",
            f"$JS.API.CONSUMER.DELETE.{subjects.INVENTORY_STREAM}.*",
            f"$JS.API.CONSUMER.MSG.NEXT.{subjects.INVENTORY_STREAM}.*",
            f"$JS.ACK.{subjects.INVENTORY_STREAM}.>",
        ),
        subscribe=(
            subjects.ALL_INVENTORY,
            subjects.ALL_MEASUREMENTS,
            subjects.ALL_HISTORY,
            f"{CLAIMANTS}.*",
            "_INBOX_accounting.>",
        ),
    ),
    # It only listens, but NATS would take an empty list to allow everything.
    "notifier": Permissions(publish=("$JS.API.INFO",), subscribe=(subjects.ALL_SOURCES, subjects.ALL_FINDINGS)),
    "query": Permissions(
        publish=(subjects.ALL_HISTORY, ALL_JOB_QUESTIONS, *_READ_LAST_VALUES), subscribe=(*_PUBLIC, "_INBOX_query.>")
    ),
}
USERS: dict[str, Permissions] = {
    **SERVICES,
    SUBSCRIBER: Permissions(publish=_READ_LAST_VALUES, subscribe=(*_PUBLIC, "_INBOX.>")),
}
