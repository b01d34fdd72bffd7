"""Refuses a query parameter that would be ignored: `?gpu=8` must not get the answer for one GPU."""

from collections import Counter
from difflib import get_close_matches
from functools import cache
from typing import Any

from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from gputally.errors import InputError

_CACHE_BUSTER = "_"
_SWITCHES = (b"backfill", b"detail", b"nodes")


class FlagSpelling:
    """Lets parameters be spelled as the command's flags: `min-gpu-memory=80`, and `backfill` with no value."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if query := scope.get("query_string"):
            pairs = (pair.partition(b"=") for pair in query.split(b"&") if pair)
            scope["query_string"] = b"&".join(
                name.replace(b"-", b"_") + b"=" + value if equals or name not in _SWITCHES else name + b"=true"
                for name, equals, value in pairs
            )
        await self._app(scope, receive, send)


async def refuse_stray_parameters(request: Request) -> None:
    if not request.scope["query_string"] or not request.scope["path"].startswith("/v1/"):
        return
    known = declared_parameters(request.app).get((request.scope["route"].path_format, request.method.lower()))
    if known is None:
        return
    for name, times in Counter(name for name, _ in request.query_params.multi_items()).items():
        if name not in known and name != _CACHE_BUSTER:
            near = get_close_matches(name[:100], known, n=1)
            hint = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known) or 'none'}"
            raise InputError(f"{name[:100]!r} is not a parameter of this route; {hint}")
        if times > 1 and not known.get(name, True):
            raise InputError(f"{name} is given {times} times, but takes one value")


@cache
def declared_parameters(app: FastAPI) -> dict[tuple[str, str], dict[str, bool]]:
    """For each path and method, the query parameters in the OpenAPI document and whether each may repeat."""
    return {
        (path, method): {p["name"]: _is_list(p["schema"]) for p in route.get("parameters", []) if p["in"] == "query"}
        for path, methods in app.openapi()["paths"].items()
        for method, route in methods.items()
    }


def _is_list(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "array" or any(_is_list(choice) for choice in schema.get("anyOf", []))
