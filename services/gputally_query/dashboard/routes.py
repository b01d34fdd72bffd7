"""Serves the dashboard's files. They hold no site data, so they need no token: the sign-in form is among them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

from gputally.base import KINDS, STATE_MEANINGS, TIERS
from gputally.findings import SEVERITIES
from gputally.jobs import LARGEST_JOB_FILE
from gputally_schedulers.table import SCHEDULERS

CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_STATIC = Path(__file__).parent / "static"
# The system's own table is not used: some map .js to text/plain, which browsers refuse for modules.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class _File:
    body: bytes
    media_type: str
    etag: str


def _vocabulary() -> bytes:
    """The contract's words as a module, so that the legend cannot drift from the rules."""
    words = {
        "STATE_MEANINGS": STATE_MEANINGS,
        "KINDS": KINDS,
        "TIERS": TIERS,
        "LARGEST_JOB_FILE": LARGEST_JOB_FILE,
        "SEVERITIES": SEVERITIES,
        "SCHEDULER_TITLES": {name: scheduler.traits.title for name, scheduler in SCHEDULERS.items()},
    }
    return "".join(f"export const {name} = {json.dumps(value)};\n" for name, value in words.items()).encode()


@cache
def _files() -> dict[str, _File]:
    """Every file, by its URL. A request only ever looks a name up here, and never reaches the disk."""
    paths = (path for path in _STATIC.rglob("*") if path.suffix in _MEDIA_TYPES)
    bodies = {path.relative_to(_STATIC).as_posix(): path.read_bytes() for path in paths}
    bodies["js/vocabulary.js"] = _vocabulary()
    return {
        name: _File(body, _MEDIA_TYPES[Path(name).suffix], f'"{hashlib.sha256(body).hexdigest()[:20]}"')
        for name, body in bodies.items()
    }


def _serve(name: str, request: Request) -> Response:
    file = _files().get(name)
    if file is None:
        raise HTTPException(404, "The dashboard has no such file")
    headers = {
        "Content-Security-Policy": CONTENT_SECURITY_POLICY,
        "X-Content-Type-Options": "nosniff",
        "Referrer-Policy": "no-referrer",
        "Cache-Control": "no-cache",
        "ETag": file.etag,
    }
    if file.etag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(file.body, media_type=file.media_type, headers=headers)


@router.api_route("/", methods=["GET", "HEAD"])
@router.api_route("/docs", methods=["GET", "HEAD"])
async def page(request: Request) -> Response:
    return _serve("index.html", request)


@router.api_route("/static/{name:path}", methods=["GET", "HEAD"])
async def static(name: str, request: Request) -> Response:
    return _serve(name, request)
