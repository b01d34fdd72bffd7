"""The schema. A released migration never changes; a change is a new one at the end of the list.

Times are microseconds since 1970, and intervals are half-open. No table has an index, which would slow every commit.
"""

from gputally_accounting.store import progress_schema

_UNIT = (
    "vendor VARCHAR, model VARCHAR, memory_gb DOUBLE, kind VARCHAR, profile VARCHAR, tier VARCHAR, owner_class VARCHAR"
)
_SPAN = "source VARCHAR NOT NULL, started BIGINT NOT NULL, ended BIGINT NOT NULL"
_STATE_SUMS = "unit_us DOUBLE, offered_us DOUBLE"

_TOPICS_1 = {
    "state": f"""node VARCHAR, device VARCHAR, {_UNIT}, product VARCHAR, owners VARCHAR,
        state VARCHAR, reason VARCHAR, units BIGINT, backfill_available BIGINT""",
    "holder": f"""node VARCHAR, device VARCHAR, {_UNIT}, state VARCHAR, holder VARCHAR, workload VARCHAR,
        "user" VARCHAR, project VARCHAR, units BIGINT, utilisation DOUBLE, evicting BOOLEAN""",
    "waiting": """job VARCHAR, kind VARCHAR, model VARCHAR, shape VARCHAR, workload VARCHAR, "user" VARCHAR,
        project VARCHAR, reason VARCHAR, since BIGINT, gpus BIGINT, jobs BIGINT""",
    "finding": "node VARCHAR, code VARCHAR, about VARCHAR, severity VARCHAR, message VARCHAR",
}

# `events` counts what happened as an interval ended: an eviction, jobs leaving the queue, a finding closing.
_INTERVALS_1 = "".join(
    f"""
    CREATE TABLE open_{topic} (id BIGINT NOT NULL, source VARCHAR NOT NULL, started BIGINT NOT NULL, {columns});
    CREATE TABLE {topic}_intervals ({_SPAN}, imported BOOLEAN NOT NULL, events BIGINT NOT NULL, {columns});
    """
    for topic, columns in _TOPICS_1.items()
)

_VERSION_1 = f"""
CREATE TABLE meta (schema_version INTEGER NOT NULL, id VARCHAR NOT NULL, simulated BOOLEAN NOT NULL);
CREATE TABLE journal (
    changes VARCHAR NOT NULL USING COMPRESSION uncompressed,
    source VARCHAR, serial BIGINT, body BLOB USING COMPRESSION uncompressed, drop_before BIGINT
);
{_INTERVALS_1}
CREATE TABLE coverage ({_SPAN}, imported BOOLEAN NOT NULL, demand_known BOOLEAN NOT NULL, heartbeat BIGINT NOT NULL);
CREATE TABLE imports ({_SPAN}, first_poll BIGINT NOT NULL, last_poll BIGINT NOT NULL);
CREATE TABLE rolled_days ({_SPAN}, thinned BOOLEAN NOT NULL);
CREATE TABLE daily_totals ({_SPAN}, {_UNIT}, state VARCHAR, reason VARCHAR, {_STATE_SUMS});
CREATE TABLE hourly_totals ({_SPAN}, {_UNIT}, state VARCHAR, reason VARCHAR, {_STATE_SUMS});
CREATE TABLE daily_states (
    {_SPAN}, node VARCHAR, device VARCHAR, {_UNIT}, state VARCHAR, reason VARCHAR, {_STATE_SUMS}
);
CREATE TABLE daily_holders (
    {_SPAN}, node VARCHAR, {_UNIT}, state VARCHAR, "user" VARCHAR, project VARCHAR,
    unit_us DOUBLE, measured_us DOUBLE, busy_us DOUBLE, idle_us DOUBLE, events DOUBLE
);
CREATE TABLE hourly_waiting ({_SPAN}, kind VARCHAR, model VARCHAR, unit_us DOUBLE, job_us DOUBLE);
{progress_schema.TABLES}
"""

# `measured_until` is the last message from each source that `measured_hours` has taken in.
_VERSION_2 = f"""
CREATE TABLE measured_hours (
    {_SPAN}, node VARCHAR, {_UNIT}, state VARCHAR, "user" VARCHAR, project VARCHAR,
    measured_us DOUBLE, busy_us DOUBLE, idle_us DOUBLE, merged BOOLEAN NOT NULL
);
CREATE TABLE measured_until ({_SPAN}, part BIGINT NOT NULL);
"""

MIGRATIONS: list[str] = [_VERSION_1, _VERSION_2]
"""The statements that take a database from version n to n + 1."""

TOPICS: dict[str, dict[str, str]] = {
    topic: {name.strip('"'): sql_type for name, sql_type in (column.split() for column in columns.split(","))}
    for topic, columns in _TOPICS_1.items()
}
"""What each sort of interval records: its columns and their types, in order."""


def column_list(topic: str) -> str:
    return ", ".join(f'"{name}"' for name in TOPICS[topic])
