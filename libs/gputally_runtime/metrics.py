"""What every service says about itself on `/metrics`. Labels are bounded: services, sources and fixed words."""

import asyncio
import sys
import time

from prometheus_client import Counter, Gauge, Histogram

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60)

ERRORS = Counter("gputally_service_errors", "Errors that the service survived", ["kind"])
LAG = Gauge("gputally_service_lag_seconds", "How far the service is behind a source's events", ["source"])
BACKLOG = Gauge("gputally_service_backlog_events", "Events that wait for the service", ["source"])
EVENTS = Counter("gputally_service_events", "Events that the service has handled", ["source"])
LATENCY = Histogram("gputally_service_latency_seconds", "How long a step took", ["step"], buckets=_BUCKETS)
MEASURED = Gauge("gputally_measured_units", "Held units whose use Prometheus shows now", ["source"])
UTILISATION = Gauge("gputally_measured_busy_units", "The sum of their use, each from 0 to 1", ["source"])
TASKS = Gauge("gputally_service_tasks", "Tasks on the event loop")
OBJECTS = Gauge("gputally_service_python_blocks", "Blocks of memory that Python has allocated")
OBJECTS.set_function(sys.getallocatedblocks)
LOOP_DELAY = Gauge("gputally_service_loop_delay_seconds", "How late the event loop last woke")


async def watch_loop() -> None:
    while True:
        started = time.monotonic()
        await asyncio.sleep(1)
        LOOP_DELAY.set(max(0, time.monotonic() - started - 1))
        TASKS.set(len(asyncio.all_tasks()))
