"""Writes sampled history as a site's collector script does, from a known truth."""

import json
import sqlite3
from contextlib import closing
from typing import NamedTuple

import duckdb

COLUMNS = {
    "Name": "VARCHAR", "AssignedGPUs": "VARCHAR", "AvailableGPUs": "VARCHAR", "State": "VARCHAR",
    "GPUs_DeviceName": "VARCHAR", "GPUs_GlobalMemoryMb": "BIGINT", "PrioritizedProjects": "VARCHAR",
    "GPUsAverageUsage": "DOUBLE", "Machine": "VARCHAR", "RemoteOwner": "VARCHAR", "GlobalJobId": "VARCHAR",
    "PreventJobsReason": "VARCHAR", "Disk": "BIGINT", "timestamp": "TIMESTAMP",
}  # fmt: skip


class Machine(NamedTuple):
    name: str
    owners: str = ""
    product: str = "NVIDIA A100-SXM4-80GB"
    mib: int = 81154


def poll_of(machine, clock, uses, **changed):
    """`uses` has, for each GPU: None if idle, a user, or a user with a leading ~ for backfill; both are "ann~bob"."""
    ids = [f"GPU-{number:08x}" for number in range(len(uses))]
    held = {gpu: (use or "").partition("~")[::2] for gpu, use in zip(ids, uses, strict=True)}
    common = dict.fromkeys(COLUMNS) | {
        "Machine": machine.name,
        "PrioritizedProjects": machine.owners,
        "GPUs_DeviceName": machine.product,
        "GPUs_GlobalMemoryMb": machine.mib,
        "timestamp": clock.strftime("%Y-%m-%d %H:%M:%S.%f"),
    }

    def slot(name, state, gpus, available, **more):
        listed = ",".join(available).replace("-", "_")
        fields = {**common, "Name": f"{name}@{machine.name}", "State": state, "AvailableGPUs": listed, **more}
        return [{**fields, "AssignedGPUs": gpu, **changed} for gpu in gpus]

    # The script asks for GPUs >= 1, so a parent with none left is not there.
    spare, idle = [gpu for gpu in ids if not held[gpu][0]], [gpu for gpu in ids if not any(held[gpu])]
    rows = slot("slot1", "Unclaimed", ids if spare else [], spare) + slot("backfill2", "Unclaimed", idle, idle)
    for number, gpu in enumerate(ids, 1):
        for parent, user in zip(("slot1", "backfill2"), held[gpu], strict=True):
            if user:
                job = {"RemoteOwner": user, "GlobalJobId": f"ap#{user}.{number}#1", "GPUsAverageUsage": 0.5}
                rows += slot(f"{parent}_{number}", "Claimed", [gpu], [gpu], **job)
    return rows


def write(path, rows, without=(), types=None):
    columns = {name: kind for name, kind in (COLUMNS | (types or {})).items() if name not in without}
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as connection, connection:
            connection.execute(f"CREATE TABLE gpu_state ({', '.join(columns)})")
            marks = ", ".join("?" * len(columns))
            connection.executemany(f"INSERT INTO gpu_state VALUES ({marks})", [[r[c] for c in columns] for r in rows])
    else:
        with duckdb.connect() as connection:
            rows_sql = f"SELECT unnest(from_json(?, '{json.dumps([columns])}'), recursive := true)"
            connection.execute(f"COPY ({rows_sql}) TO '{path}' (FORMAT parquet)", [json.dumps(rows)])
    return path
