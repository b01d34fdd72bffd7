"""The bearer token, and the cookie that a browser gets in exchange for it.

The cookie is an expiry signed with the token. So it reveals nothing, every replica accepts it, and a new token ends
every session.
"""

import hmac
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
    required: bool = Field(description="Whether the service demands a token")
    signed_in: bool = Field(description="Whether this caller is let in")


def is_let_in(connection: HTTPConnection, http: HttpSettings) -> bool:
    if http.token is None:
        return True
    token = http.token.get_secret_value()
    scheme, _, given = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and _same(given.strip(), token):
        return True
    expiry, _, signature = connection.cookies.get(_COOKIE, "").partition(".")
    return _same(signature, _sign(token, expiry)) and int(expiry) > time.time()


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
        expiry = str(int(time.time()) + seconds)
        _set_cookie(request, response, f"{expiry}.{_sign(token, expiry)}", seconds)
    return Session(required=http.token is not None, signed_in=True)


@router.delete("/session", summary="Sign out")
async def sign_out(request: Request, response: Response) -> Session:
    http: HttpSettings = request.app.state.settings.http
    _set_cookie(request, response, "", 0)
    return Session(required=http.token is not None, signed_in=http.token is None)


def _set_cookie(request: Request, response: Response, value: str, seconds: int) -> None:
    secure = "https" in (request.url.scheme, request.headers.get("x-forwarded-proto"))
    # Without a path the browser uses the folder of /session, which is right under any prefix.
    response.set_cookie(_COOKIE, value, seconds, path=None, secure=secure, httponly=True, samesite="strict")


def _sign(token: str, expiry: str) -> str:
    return hmac.new(token.encode(), f"session until {expiry}".encode(errors="replace"), "sha256").hexdigest()


def _same(given: str, wanted: str) -> bool:
    return hmac.compare_digest(given.encode(errors="surrogatepass"), wanted.encode())
