"""Inside one service's container, asks that service whether it is ready."""

from collections.abc import Iterator

import httpx

from gputally.jetstream import NOT_WORKING
from gputally_cli.doctor.broker import RESTART_NATS
from gputally_runtime.checks import Check


def check_ready(service: str, port: int) -> Iterator[Check]:
    """Only the service knows that its own writes fail. One that has not been started is no fault."""
    try:
        answer = httpx.get(f"http://127.0.0.1:{port}/readyz", timeout=15, trust_env=False)
    except httpx.ConnectError:
        return
    except httpx.HTTPError:
        yield Check(service, False, f"it does not answer on port {port}", "Read its log, and restart it.")
        return
    if answer.is_success:
        yield Check(service, True, "ready")
    else:
        cause = answer.json()["message"] if "json" in answer.headers.get("content-type", "") else answer.text.strip()
        remedy = RESTART_NATS if NOT_WORKING in cause else "Fix the other failures, or read its log."
        yield Check(service, False, f"not ready: {cause}", remedy)
