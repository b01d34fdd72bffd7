"""Asks a database directly, as the responder does."""

from collections import Counter
from datetime import UTC, datetime

import msgspec

from gputally.periods import HOUR, micros
from gputally_accounting.history.questions.answers import View
from gputally_accounting.store import Database
from gputally_accounting.store.journal import fold
from gputally_runtime.messaging.history_requests import Sums, Table
from gputally_runtime.settings import Settings

LONG_AGO, FAR_AHEAD = datetime(2000, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)


def table_of(view, question):
    return msgspec.json.decode(msgspec.json.encode(view.answer(question)), type=Table)


def hours(data_dir, *by, start=LONG_AGO, end=FAR_AHEAD, now=FAR_AHEAD, topic=None, measure="unit_us", **filters):
    """By one dimension's value, or by a tuple of several. Rollups and intervals must agree."""
    topic = topic or ("holder" if "user" in by else "state")
    question = Sums(topic, [micros(start), micros(end)], [*by], [measure], filters)
    with Database.open(data_dir, Settings(), either_sort=True) as database, database.cursor() as cursor:
        fold(database, cursor)
        table, raw = (table_of(View(cursor, micros(now), use_rollups=use), question) for use in (True, False))
    found, scanned = (_by_key(each.rows, 1 if measure == "events" else HOUR) for each in (table, raw))
    assert raw.thinned or found == scanned
    return found


def _by_key(rows, unit):
    sums = Counter()
    for _, *key, amount in rows:
        sums[key[0] if len(key) == 1 else tuple(key)] += amount / unit
    return {key: round(amount, 6) for key, amount in sums.items() if amount}
