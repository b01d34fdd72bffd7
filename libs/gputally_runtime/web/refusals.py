"""Turns every refusal into one body: a code, and a sentence for the user."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from gputally.errors import GputallyError, InputError, NotFoundError
from gputally_runtime.validation import plain_words

_LONGEST_MESSAGE = 2000
_CODES = {
    400: "bad_request",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "method_not_allowed",
    408: "request_timeout",
    409: "conflict",
    413: "body_too_large",
    414: "url_too_long",
    429: "too_many_requests",
    500: "internal_error",
    503: "unavailable",
}


class ErrorBody(BaseModel):
    """Why a request was not answered."""

    error: str = Field(description=", ".join(f"`{code}` ({status})" for status, code in _CODES.items()))
    message: str = Field(description="One sentence to show to the user")


class Refusal(GputallyError):
    """A refusal with a status of its own."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def refusal_response(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    # A message may quote the request, and JSON can carry half a surrogate pair, which UTF-8 cannot.
    text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    body = ErrorBody(error=_CODES.get(status, "refused"), message=text)
    retry = {"Retry-After": "2"} if status in (429, 503) else {}
    return Response(body.model_dump_json(), status, {**retry, **(headers or {})}, "application/json")


def handle_refusals(app: FastAPI) -> None:
    for kind in (GputallyError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    match error:
        case Refusal():
            return refusal_response(error.status, str(error), error.headers)
        case NotFoundError():
            return refusal_response(404, str(error))
        case InputError():
            return refusal_response(400, str(error))
        case RequestValidationError():
            return refusal_response(400, _describe(error))
        case HTTPException(status_code=404, detail="Not Found"):
            return refusal_response(404, "there is nothing at this path; /openapi.json lists the routes")
        case HTTPException():
            return refusal_response(error.status_code, str(error.detail), error.headers)
        case _:
            return refusal_response(503, str(error))


def _describe(error: RequestValidationError) -> str:
    fault = error.errors()[0]
    if fault["type"] == "json_invalid":
        return "the body is not valid JSON"
    if isinstance(fault.get("input"), bytes):
        return "send the body as JSON, with `Content-Type: application/json`"
    place, *path = fault["loc"]
    # A name that a model lacks is part of the path, so this also names a mistyped field.
    name = ".".join(str(part) for part in path) or place
    return f"{name}: {plain_words(fault)}"
