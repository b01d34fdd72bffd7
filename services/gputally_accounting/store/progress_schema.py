"""The tables in which accounting keeps its place in each source's events."""

TABLES = """
CREATE TABLE progress (source VARCHAR NOT NULL, epoch BIGINT NOT NULL, sequence BIGINT NOT NULL, detail VARCHAR);
"""
