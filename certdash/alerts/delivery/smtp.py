"""The mail server that CERTDASH_EMAIL_URL names, and one conversation with it."""

import re
import smtplib
import socket
import ssl
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qsl, unquote, urlsplit

from django.conf import settings

from certdash.errors import CertdashError
from certdash.text import storable

Security = Literal["none", "STARTTLS", "TLS"]
SCHEMES: dict[str, tuple[Security, int]] = {
    "smtp": ("none", 25),
    "smtp+tls": ("STARTTLS", 587),
    "smtp+ssl": ("TLS", 465),
    "smtps": ("TLS", 465),
}
LOOPBACK = ("localhost", "127.0.0.1", "::1")
FULL_NAME = re.compile(r"(?!localhost\.)((?!-)[a-z0-9-]{1,63}(?<!-)\.)+[a-z][a-z0-9-]{0,62}(?<!-)")
TIMEOUT_SECONDS = 20
TOO_LARGE = 552  # the reply to a sender who announces the size


class ServerUnavailable(CertdashError):
    """No mail can go out at present, whoever it is for."""


class MessageRejected(CertdashError):
    """The mail server works, but rejects this message or its recipient."""


class ContentRejected(MessageRejected):
    """What the message says, or its size, may be the cause."""

    def __init__(self, message: str, *, is_permanent: bool = True) -> None:
        super().__init__(message)
        self.is_permanent = is_permanent


class ConnectionLost(CertdashError):
    """The connection broke during the send, so the message may have been accepted."""


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    security: Security
    username: str = ""
    password: str = field(default="", repr=False)
    ca_file: str | None = None
    timeout: int = TIMEOUT_SECONDS

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def parse_mail_url(url: str) -> MailServer:
    """Errors never quote the URL, which may hold a password."""
    try:
        parts = urlsplit(url)
        port = parts.port
        host = (parts.hostname or "").encode("idna").decode()
    except ValueError:
        raise bad_url("has a bad host or port (percent-encode / ? # [ ] in a password)") from None
    if parts.scheme not in SCHEMES or not host:
        raise bad_url("must start with smtp://, smtp+tls:// or smtp+ssl:// and name a host")
    options = dict(parse_qsl(parts.query, keep_blank_values=True))
    ca_file, timeout = options.pop("ca", None), options.pop("timeout", str(TIMEOUT_SECONDS))
    if options or parts.path.strip("/") or parts.fragment:
        raise bad_url("may have only ca= and timeout= after its port")
    if not (timeout.isdecimal() and 1 <= int(timeout) <= 120):
        raise bad_url("needs a timeout= from 1 to 120 seconds")
    if ca_file is not None and not Path(ca_file).is_file():
        raise bad_url(f"names the CA file {ca_file!r}, which does not exist")
    username, password = unquote(parts.username or ""), unquote(parts.password or "")
    if not (username + password).isascii():
        raise bad_url("has a login that is not ASCII, which certdash cannot send")
    security, usual_port = SCHEMES[parts.scheme]
    if parts.scheme == "smtps" and port not in (None, usual_port):
        security = "STARTTLS"  # as django-environ reads it
    return MailServer(host, port or usual_port, security, username, password, ca_file, int(timeout))


def bad_url(fault: str) -> CertdashError:
    return CertdashError(f"CERTDASH_EMAIL_URL {fault}.")


@contextmanager
def transmitted(server: MailServer, mail: EmailMessage, sender: str, to: str) -> Iterator[None]:
    """The block runs as soon as the server has accepted the mail, before QUIT can fail."""
    with closing(open_connection(server)) as connection:
        transmit(connection, server, mail, sender, to)
        yield
        with suppress(OSError):
            connection.quit()


def open_connection(server: MailServer) -> smtplib.SMTP:
    connection: smtplib.SMTP | None = None
    # By default smtplib looks this machine's name up in DNS, which can take a minute.
    endpoint = (server.host, server.port, "localhost")
    try:
        if server.security == "TLS":
            connection = smtplib.SMTP_SSL(
                *endpoint, timeout=server.timeout, context=tls_context(server)
            )
        else:
            connection = smtplib.SMTP(*endpoint, timeout=server.timeout)
        assert connection.sock
        connection.local_hostname = greeting_name(connection.sock.getsockname()[0])
        secure_and_log_in(connection, server)
    except OSError as error:
        if connection:
            connection.close()
        raise ServerUnavailable(f"The mail server {server} {explain(error, server)}.") from None
    return connection


def greeting_name(own_address: str) -> str:
    """EHLO takes a full domain name, which a container does not have, or an address in brackets."""
    for name in (socket.gethostname(), urlsplit(settings.CERTDASH_URL).hostname or ""):
        if FULL_NAME.fullmatch(name := name.lower().rstrip(".")):
            return name
    return f"[IPv6:{own_address.partition('%')[0]}]" if ":" in own_address else f"[{own_address}]"


def tls_context(server: MailServer) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=server.ca_file)
    # Python 3.13 would refuse a private CA that lacks key identifiers.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def secure_and_log_in(connection: smtplib.SMTP, server: MailServer) -> None:
    connection.ehlo_or_helo_if_needed()
    # A password never crosses a network in the clear.
    guards_password = server.username and (
        server.host not in LOOPBACK or connection.has_extn("starttls")
    )
    if server.security == "STARTTLS" or (server.security == "none" and guards_password):
        connection.starttls(context=tls_context(server))
    if server.username:
        connection.login(server.username, server.password)


def transmit(
    connection: smtplib.SMTP, server: MailServer, mail: EmailMessage, sender: str, to: str
) -> None:
    try:
        connection.send_message(mail, sender, [to])
    except smtplib.SMTPRecipientsRefused as error:
        answer = reply(*error.recipients[to])
        raise MessageRejected(f"The mail server refused {to} ({answer}).") from None
    except smtplib.SMTPSenderRefused as error:
        answer = reply(error.smtp_code, error.smtp_error)
        if error.smtp_code == TOO_LARGE:
            raise ContentRejected(f"The mail server refused the message ({answer}).") from None
        raise ServerUnavailable(f"The mail server refused mail from {sender} ({answer}).") from None
    except smtplib.SMTPResponseException as error:
        answer = reply(error.smtp_code, error.smtp_error)
        message = f"The mail server refused the message ({answer})."
        raise ContentRejected(message, is_permanent=error.smtp_code >= 500) from None
    except OSError:
        raise ConnectionLost(
            f"The mail server {server} stopped answering while the mail was being sent."
        ) from None


def explain(error: OSError, server: MailServer) -> str:
    match error:
        case smtplib.SMTPAuthenticationError():
            return f"refused the login ({error.smtp_code}); check the user name and password"
        case smtplib.SMTPResponseException():
            return f"refused the connection ({reply(error.smtp_code, error.smtp_error)})"
        case ssl.SSLCertVerificationError():
            cause = error.verify_message.rstrip(".")
            return f"is not trusted ({cause}); name its CA with ?ca= in CERTDASH_EMAIL_URL"
        case ssl.SSLError():
            return f"failed the TLS handshake ({error.reason}); for STARTTLS use smtp+tls://"
        case smtplib.SMTPServerDisconnected() if server.security != "TLS":
            return "closed the connection or did not answer; if it expects TLS from the start, use smtp+ssl://"
        case smtplib.SMTPException():
            return f"cannot be used ({str(error).rstrip('.')})"
    return f"cannot be reached ({error.strerror or 'timed out'})"


def reply(code: int, text: bytes | str) -> str:
    words = text.decode(errors="replace") if isinstance(text, bytes) else text
    return f"{code} {' '.join(storable(words).split())[:200]}"
