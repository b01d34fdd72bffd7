"""Hosts and URLs: which are this machine's own, and how to show one safely."""

import re
from functools import lru_cache
from ipaddress import ip_address

_CREDENTIALS = re.compile(r"(?<=://)[^/\s,]*@")


@lru_cache(maxsize=256)
def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def without_credentials(text: str) -> str:
    """The text, with the user and password taken out of every URL in it."""
    return _CREDENTIALS.sub("", text)


def shown_url(url: str) -> str:
    """One URL as somebody typed it, without its user and password, even if it has no scheme or is malformed."""
    return re.sub(r"^(\s*[\w+.-]+://)?.*@", r"\1", url, flags=re.DOTALL)
