"""Applies the state model, keeps the record in DuckDB and publishes availability."""
