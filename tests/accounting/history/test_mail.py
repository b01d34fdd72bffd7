import ssl

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from gputally.errors import InputError, UnreachableError
from gputally_cli.output.mail import Mailer
from gputally_runtime.settings.history import SmtpSettings
from tests.accounting.pipeline.test_bus import certificate
from tests.harness import free_port


@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_mail_signs_in_over_starttls_and_only_to_a_server_that_it_trusts(tmp_path, monkeypatch):
    class Inbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append(envelope)
            return "250 OK"

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"right", handled=False)

    def send(password):
        settings = SmtpSettings(host="127.0.0.1", port=port, security="starttls", user="me", password=password)
        Mailer(settings, ["a@example.org"]).send("Usage", "text", "<p>page</p>")

    (cert, key), inbox, port = certificate(tmp_path, "mail"), Inbox(), free_port()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    secured = {"tls_context": context, "require_starttls": True, "auth_required": True, "authenticator": check}
    server = Controller(inbox, hostname="127.0.0.1", port=port, server_hostname="lab", ready_timeout=60, **secured)
    server.start()
    try:
        with pytest.raises(UnreachableError, match="certificate verify failed"):
            send("right")
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        with pytest.raises(UnreachableError, match="credentials invalid"):
            send("wrong")
        send("right")
    finally:
        server.stop()
    assert [envelope.rcpt_tos for envelope in inbox] == [["a@example.org"]]


def test_a_password_is_not_sent_in_the_clear():
    with pytest.raises(InputError, match="never sent without TLS"):
        Mailer(SmtpSettings(host="mail.example.org", security="none", user="me"), ["a@example.org"])
