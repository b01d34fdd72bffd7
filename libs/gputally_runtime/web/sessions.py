"""The bearer token, and the cookie that a browser gets in exchange for it.

The cookie is an expiry and a random id, signed with the token. So it reveals nothing, every replica accepts it, and a
new token ends every session. The replica that sees a sign-out refuses that cookie from then on.
"""

import hmac
import secrets
import time

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field
from starlette.requests import HTTPConnection

from gputally_runtime.settings.http import HttpSettings
from gputally_runtime.web.refusals import Refusal

_COOKIE = "gputally_session"
CHALLENGE = {"WWW-Authenticate": 'Bearer realm="gputally"'}

router = APIRouter(tags=["Sign-in"])


class SignIn(BaseModel):
    token: str = Field(description="The setting `http.token`")


class Session(BaseModel):
    required: bool = Field(description="Whether the service requires a token")
    signed_in: bool = Field(description="Whether this caller is let in")


def is_let_in(connection: HTTPConnection, http: HttpSettings) -> bool:
    if http.token is None:
        return True
    token = http.token.get_secret_value()
    scheme, _, given = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _same(given.strip(), token):
        return True
    return _open_session(connection, token) is not None


def _open_session(connection: HTTPConnection, token: str) -> str | None:
    session, _, signature = connection.cookies.get(_COOKIE, "").partition(".")
    is_open = _same(signature, _sign(token, session)) and not _has_expired(session)
    return session if is_open and session not in connection.app.state.signed_out else None


def _has_expired(session: str) -> bool:
    return int(session.partition("-")[0]) <= time.time()


@router.get("/session", summary="Whether a token is needed, and has been given")
async def session(request: Request) -> Session:
    http: HttpSettings = request.app.state.settings.http
    return Session(required=http.token is not None, signed_in=is_let_in(request, http))


@router.post("/session", summary="Exchange the token for a cookie")
async def sign_in(body: SignIn, request: Request, response: Response) -> Session:
    http: HttpSettings = request.app.state.settings.http
    if http.token is not None:
        token = http.token.get_secret_value()
        if not _same(body.token.strip(), token):
            raise Refusal(401, "that is not the token", CHALLENGE)
        seconds = int(http.session_hours * 3600)
        session = f"{int(time.time()) + seconds}-{secrets.token_hex(8)}"
        _set_cookie(request, response, f"{session}.{_sign(token, session)}", seconds)
    return Session(required=http.token is not None, signed_in=True)


@router.delete("/session", summary="Sign out")
async def sign_out(request: Request, response: Response) -> Session:
    http: HttpSettings = request.app.state.settings.http
    if http.token and (session := _open_session(request, http.token.get_secret_value())):
        state = request.app.state
        state.signed_out = {session, *(each for each in state.signed_out if not _has_expired(each))}
    _set_cookie(request, response, "", 0)
    return Session(required=http.token is not None, signed_in=http.token is None)


def _set_cookie(request: Request, response: Response, value: str, seconds: int) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # Without a path the browser uses the folder of /session, which is right under any prefix.
    response.set_cookie(_COOKIE, value, seconds, path=None, secure=secure, httponly=True, samesite="strict")


def _sign(token: str, session: str) -> str:
    return hmac.new(token.encode(), f"session until {session}".encode(errors="replace"), "sha256").hexdigest()


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogatepass"), wanted.encode())
