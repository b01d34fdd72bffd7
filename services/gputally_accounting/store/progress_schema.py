"""The tables in which accounting keeps its place in each source's events."""

# A body is deflated JSON. Left to DuckDB, compressing it would make each checkpoint ten times as long a pause.
TABLES = """
CREATE TABLE saved_state (
    source VARCHAR NOT NULL, serial BIGINT NOT NULL, body BLOB NOT NULL USING COMPRESSION uncompressed
);
CREATE TABLE rejected_events (
    source VARCHAR NOT NULL, received_at TIMESTAMP NOT NULL, subject VARCHAR NOT NULL, reason VARCHAR NOT NULL,
    body VARCHAR NOT NULL
);
"""
