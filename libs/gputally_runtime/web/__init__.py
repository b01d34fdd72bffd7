"""What both HTTP services share: guards, one error body, health, metrics and the server."""

from gputally_runtime.web.app import create_app, json_response
from gputally_runtime.web.refusals import Refusal
from gputally_runtime.web.server import serve_http

__all__ = ["Refusal", "create_app", "json_response", "serve_http"]
