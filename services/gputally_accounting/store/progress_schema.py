"""The tables in which accounting keeps its place in each source's events."""

TABLES = """
CREATE TABLE saved_state (source VARCHAR NOT NULL, serial BIGINT NOT NULL, body VARCHAR NOT NULL);
CREATE TABLE rejected_events (
    source VARCHAR NOT NULL, received_at TIMESTAMP NOT NULL, subject VARCHAR NOT NULL, reason VARCHAR NOT NULL,
    body VARCHAR NOT NULL
);
"""
