"""Asks a running query service.

It uses the standard library, because importing an HTTP stack would double the time that `gputally status --url` takes.
"""

import json
from collections.abc import Mapping
from copy import copy
from http.client import HTTPException
from typing import TYPE_CHECKING, TypeVar
from urllib.error import HTTPError, URLError
from urllib.parse import quote, unquote, urlencode, urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from pydantic import BaseModel, ValidationError

from gputally import __version__
from gputally.availability import Availability, NodeDetail, NodePage
from gputally.base import Kind, State, Tier, utc_now
from gputally.demand import Demand
from gputally.errors import GputallyError, InputError, NotFoundError, UnreachableError
from gputally.findings import FindingPage, Severity
from gputally.fit import LONGEST_WAIT_SECONDS, FitAnswer, JobShape
from gputally.hosts import is_loopback, shown_url
from gputally.jobs import ANY_SOURCE, JobPage, JobState

if TYPE_CHECKING:
    from gputally.history import Usage
    from gputally.scheduling import Placement, PlacementRequest

Answer = TypeVar("Answer", bound=BaseModel)


class HttpClient:
    """A `Reader`. It keeps no connection open, and may be shared between threads."""

    def __init__(self, url: str, token: str | None = None, *, timeout: float = 30) -> None:
        try:
            parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
            if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
                raise ValueError
        except ValueError:
            shown = shown_url(url)
            raise InputError(f"{shown!r} is not the URL of a query service, such as http://127.0.0.1:8080") from None
        self.url = f"{parts.scheme}://{shown_url(parts.netloc)}{quote(parts.path.rstrip('/'), safe='/%')}"
        self.is_local = is_loopback(parts.hostname)
        token = (token or unquote(parts.password or "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InputError("the token must be printable ASCII")
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.headers["User-Agent"] = f"gputally/{__version__}"
        self._timeout = timeout
        self._opener = build_opener(ProxyHandler({} if self.is_local else None))

    def availability(
        self, *, source: str | None = None, model: str | None = None, kind: Kind | None = None, tier: Tier | None = None
    ) -> Availability:
        filters = {"source": source, "model": model, "kind": kind, "tier": tier}
        return self.read(Availability, "/v1/availability", filters).at(utc_now())

    def nodes(
        self,
        *,
        source: str | None = None,
        model: str | None = None,
        kind: Kind | None = None,
        tier: Tier | None = None,
        state: State | None = None,
        search: str | None = None,
        detail: bool = False,
        limit: int = 100,
        after: str | None = None,
    ) -> NodePage:
        filters = {"source": source, "model": model, "kind": kind, "tier": tier, "state": state, "search": search}
        return self.read(NodePage, "/v1/nodes", {**filters, "after": after, "limit": limit, "detail": detail})

    def node(self, source: str, node: str) -> NodeDetail:
        return self.read(NodeDetail, f"/v1/nodes/{path_segment(source)}/{path_segment(node)}")

    def findings(
        self,
        *,
        source: str | None = None,
        severity: Severity | None = None,
        code: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> FindingPage:
        filters = {"source": source, "code": code, "severity": severity}
        return self.read(FindingPage, "/v1/findings", {**filters, "after": after, "limit": limit})

    def demand(self, *, source: str | None = None) -> Demand:
        return self.read(Demand, "/v1/demand", {"source": source})

    def fit(
        self,
        shape: JobShape,
        *,
        source: str | None = None,
        limit: int = 100,
        copies: int = 1,
        namespace: str | None = None,
        wait: float = 0,
    ) -> FitAnswer:
        """With `wait`, it answers at the first `yes`, or after that many seconds (at most `LONGEST_WAIT_SECONDS`)."""
        wanted = {**shape.model_dump(exclude_defaults=True), "copies": copies if copies != 1 else None}
        more = {"namespace": namespace, "source": source, "limit": limit, "wait": wait or None}
        return self._patient(wait).read(FitAnswer, "/v1/fit", wanted | more)

    def fit_file(
        self,
        text: str,
        *,
        namespace: str | None = None,
        user: str | None = None,
        source: str | None = None,
        limit: int = 100,
        wait: float = 0,
    ) -> FitAnswer:
        body = {"text": text, "namespace": namespace, "user": user, "source": source, "limit": limit}
        return self._patient(wait).post(FitAnswer, f"/v1/fit?wait={wait:f}" if wait else "/v1/fit", body)

    def why(self, job: str, *, source: str | None = None, limit: int = 100) -> FitAnswer:
        path = f"/v1/jobs/{path_segment(source or ANY_SOURCE)}/{path_segment(job)}"
        return self.read(FitAnswer, path, {"limit": limit})

    def jobs(
        self,
        *,
        source: str | None = None,
        state: JobState | None = None,
        user: str | None = None,
        project: str | None = None,
        model: str | None = None,
        search: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> JobPage:
        filters = {"source": source, "state": state, "user": user, "project": project, "model": model}
        return self.read(JobPage, "/v1/jobs", {**filters, "search": search, "limit": limit, "after": after})

    def usage(self, **question: object) -> "Usage":
        """GPU-hours. The arguments are the parameters of `/v1/usage`, as in `usage(start="7d", by=["project"])`."""
        from gputally.history import Usage

        return self.read(Usage, "/v1/usage", question)

    def place(self, request: "PlacementRequest") -> "Placement":
        """A job description that will schedule."""
        from gputally.scheduling import Placement

        body = request.model_dump(mode="json", exclude_unset=True)
        return self.post(Placement, "/v1/placement", body)

    def read(self, answer: type[Answer], path: str, params: Mapping[str, object] | None = None) -> Answer:
        return self._parsed(answer, path, self.get(path, params))

    def post(self, answer: type[Answer], path: str, body: Mapping[str, object]) -> Answer:
        request = Request(f"{self.url}{path}", json.dumps(body).encode(), {"Content-Type": "application/json"})
        return self._parsed(answer, path, self._send(request))

    def _patient(self, seconds: float) -> "HttpClient":
        client = copy(self)
        client._timeout += min(max(0, seconds), LONGEST_WAIT_SECONDS)
        return client

    def _parsed(self, answer: type[Answer], path: str, body: bytes) -> Answer:
        try:
            return answer.model_validate_json(body)
        except ValidationError:
            raise UnreachableError(f"{self.url} is not a gputally query service: {path} gave another answer") from None

    def get(self, path: str, params: Mapping[str, object] | None = None) -> bytes:
        """Parameters that are None are left out, and a list repeats its name."""
        given = {k: str(v).lower() if isinstance(v, bool) else v for k, v in (params or {}).items() if v is not None}
        query = urlencode(given, doseq=True, errors="replace")
        return self._send(Request(f"{self.url}{path}?{query}".removesuffix("?")))

    def _send(self, request: Request) -> bytes:
        for name, value in self.headers.items():
            # A redirect must not carry the token to another host.
            request.add_unredirected_header(name, value)
        if not self.is_local:
            request.add_header("Accept-Encoding", "gzip")
        try:
            try:
                with self._opener.open(request, timeout=self._timeout) as response:
                    return _decoded(response.read(), response.headers["Content-Encoding"])
            except HTTPError as refusal:
                with refusal:
                    body = _decoded(refusal.read(), refusal.headers["Content-Encoding"])
                raise self.error_for(refusal.code, body) from None
        except GputallyError:
            raise
        except (OSError, HTTPException, ValueError) as error:
            raise UnreachableError(f"cannot reach the query service at {self.url}: {_cause(error)}") from None

    def error_for(self, status: int, body: bytes) -> GputallyError:
        """The error that a refusal stands for."""
        try:
            refusal = json.loads(body)
            code, message = refusal["error"], str(refusal["message"])
        except (ValueError, KeyError, TypeError):
            return UnreachableError(f"{self.url} answered HTTP {status}, and not as a gputally query service does")
        if code == "unauthorized":
            fault = "refused the token" if "Authorization" in self.headers else "needs a token"
            return UnreachableError(
                f"the query service at {self.url} {fault}; set GPUTALLY_HTTP_TOKEN to the right one"
            )
        if status == 404:
            return NotFoundError(message)
        if status in (400, 413, 414):
            return InputError(message)
        return UnreachableError(f"the query service at {self.url} cannot answer: {message}")


def path_segment(name: str) -> str:
    """A name as one segment of a path. Dots alone would mean a folder."""
    return quote(name, safe="", errors="replace") if name.strip(".") else "%2E" * len(name)


def _decoded(body: bytes, encoding: str | None) -> bytes:
    if encoding != "gzip":
        return body
    import zlib

    try:
        return zlib.decompress(body, wbits=31)
    except zlib.error as error:
        raise ValueError(f"its answer is damaged ({error})") from None


def _cause(error: Exception) -> str:
    cause = error.reason if isinstance(error, URLError) else error
    if isinstance(cause, HTTPException) and not isinstance(cause, OSError):
        return "it gave no complete HTTP answer"
    return str(getattr(cause, "strerror", None) or cause)
