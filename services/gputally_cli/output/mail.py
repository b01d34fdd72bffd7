"""Sends a report through the site's SMTP server."""

import smtplib
import socket
import ssl
from collections.abc import Sequence
from email.errors import MessageError
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, getaddresses, make_msgid

from gputally.errors import InputError, UnreachableError
from gputally.hosts import is_loopback
from gputally_core.wording import printable
from gputally_runtime.settings.history import SmtpSettings

_PORTS = {"none": 25, "starttls": 587, "tls": 465}
_TIMEOUT_SECONDS = 60


class Mailer:
    def __init__(self, settings: SmtpSettings, recipients: Sequence[str]) -> None:
        """Refuses a wrong address or setting now, before the report is made."""
        if not settings.host:
            raise InputError("--email needs an SMTP server: set `history.smtp.host`, or GPUTALLY_HISTORY_SMTP_HOST")
        self._settings, self._host = settings, settings.host
        self._security = settings.security or ("none" if is_loopback(settings.host) else "starttls")
        if settings.user and self._security == "none" and not is_loopback(settings.host):
            raise InputError("a password is never sent without TLS: set `history.smtp.security` to starttls or tls")
        self.recipients = [address for given in recipients for address in _addresses("--email", given)]
        self._sender = _addresses("history.smtp.sender", settings.sender or f"gputally@{socket.gethostname()}")[0]

    def send(self, subject: str, text: str, page: str) -> None:
        message = EmailMessage()
        message["Subject"] = " ".join(printable(subject).split())
        message["From"], message["To"] = self._sender, self.recipients
        message["Date"], message["Message-ID"] = formatdate(localtime=True), make_msgid(domain=self._sender.domain)
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(text, cte="quoted-printable")
        message.add_alternative(page, subtype="html", cte="quoted-printable")
        port = self._settings.port or _PORTS[self._security]
        try:
            refused = self._deliver(message, port)
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients
        except (OSError, UnicodeError) as error:
            said = getattr(error, "smtp_error", None)
            cause = said.decode(errors="replace") if isinstance(said, bytes) else getattr(error, "strerror", None)
            raise UnreachableError(
                f"cannot send through {self._host}:{port}: {printable(cause or str(error))}"
            ) from None
        if refused:
            others = "; it was sent to the others" if len(refused) < len(self.recipients) else ""
            raise UnreachableError(f"{self._host}:{port} refused {', '.join(refused)}{others}")

    def _deliver(self, message: EmailMessage, port: int) -> dict[str, tuple[int, bytes]]:
        name, verified = socket.gethostname(), ssl.create_default_context()
        with (
            smtplib.SMTP_SSL(self._host, port, name, timeout=_TIMEOUT_SECONDS, context=verified)
            if self._security == "tls"
            else smtplib.SMTP(self._host, port, name, timeout=_TIMEOUT_SECONDS)
        ) as server:
            if self._security == "starttls":
                server.starttls(context=verified)
            if self._settings.user:
                password = self._settings.password
                server.login(self._settings.user, password.get_secret_value() if password else "")
            return server.send_message(message, self._sender.addr_spec, [to.addr_spec for to in self.recipients])


def _addresses(name: str, given: str) -> list[Address]:
    try:
        found = [Address(display_name=display, addr_spec=spec) for display, spec in getaddresses([given])]
        if found and given.isprintable() and all(address.domain for address in found):
            return found
    except (MessageError, ValueError, IndexError, AttributeError):
        pass
    raise InputError(f"{name}: {given!r} is not an e-mail address")
