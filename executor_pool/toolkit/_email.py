"""E-mail over SMTP."""

import re
import smtplib
import ssl
from collections.abc import Iterable
from contextlib import closing, suppress
from email import policy
from email.header import Header
from email.message import EmailMessage
from email.utils import formataddr, formatdate, parseaddr
from pathlib import Path
from typing import Annotated, Any, Unpack
from urllib.parse import unquote, urlsplit

from pydantic import Field

from planner_client.core import codec
from planner_client.core.content import is_text, is_utf8
from planner_client.core.errors import ConfigError
from planner_client.core.files import UNTYPED, File

from ..tools.context import Context
from ..tools.options import ToolOptions
from ..tools.registry import Registry
from ..tools.signals import OutcomeUnknown, RetryLater, ToolError
from ._common import check_positive, listed, register
from ._root import Folders, Root
from ._secrets import GivenSecrets

# Narrower than the RFC: with quotes, % or !, an address at an allowed domain can route to another.
_ADDRESS = re.compile(r"[\w+'=-]{1,64}(\.[\w+'=-]{1,64}){0,8}@[a-z0-9-]{1,63}(\.[a-z0-9-]{1,63}){0,8}", re.A | re.I)
_ENCODED_WORD = re.compile(r"=\?[^?]*\?[bq]\?", re.IGNORECASE)
_PORTS = {"smtp": 587, "smtps": 465, "smtp+plain": 25}
_SOCKET_SECONDS = 60
_POLICY = policy.SMTP.clone(cte_type="7bit", max_line_length=78, refold_source="none")


def send_email(
    registry: Registry,
    server: str,
    *,
    sender: str,
    recipients: str | Iterable[str],
    root: str | Path | None = None,
    max_attached_bytes: int = 10_000_000,
    **options: Unpack[ToolOptions],
) -> None:
    """Adds a `write` tool that sends mail to `recipients`, with files attached, also from `root`."""
    check_positive(max_attached_bytes=max_attached_bytes)
    relay, allowed = _Relay(server), _Recipients(recipients)
    folders = Folders(root, options) if root is not None else None
    name, address = parseaddr(sender)
    if not _ADDRESS.fullmatch(address):
        raise ConfigError(f"sender must be like 'bot@example.com' or 'Support <bot@example.com>', not {sender!r}.")

    attachment = str | File if folders else File

    def send(
        ctx: Context,
        to: Annotated[list[str], Field(min_length=1, max_length=50)],
        subject: Annotated[str, Field(max_length=500)],
        body: str,
        cc: Annotated[list[str], Field(max_length=50)] = [],  # noqa: B006
        attachments: Annotated[list[attachment], Field(max_length=20)] = [],  # type: ignore[valid-type]  # noqa: B006
    ) -> dict[str, Any]:
        """
        Args:
            to: Bare addresses, without names.
            body: Plain text.
            attachments: Files from earlier results, or paths where the type allows text.
        """
        to, cc = allowed.admit(to), allowed.admit(cc)
        message = EmailMessage(_POLICY)
        message.set_raw("From", f"{_encoded(name)} <{address}>" if not name.isascii() else formataddr((name, address)))
        message["To"] = ", ".join(to)
        if cc:
            message["Cc"] = ", ".join(cc)
        message.set_raw("Subject", _encoded(_one_line("The subject", subject)))
        message["Date"] = formatdate(usegmt=True)
        message["Message-ID"] = message_id = f"<{codec.digest(ctx.idempotency_key)}@{address.partition('@')[2]}>"
        message["Auto-Submitted"] = "auto-generated"
        message.set_content(body)
        _attach(message, folders.of(ctx) if folders else None, attachments, max_attached_bytes)
        everyone = list(dict.fromkeys((*to, *cc)))
        relay.deliver(ctx, address, everyone, message.as_bytes())
        return {"message_id": message_id, "recipients": everyone}

    about = f"Send an e-mail. It may go only to {allowed.shown}."
    register(
        registry, send, options, {"name": "send_email", "description": about, "effect": "write", "untrusted": False}
    )


class _Recipients:
    def __init__(self, entries: str | Iterable[str]) -> None:
        given = listed("recipients", entries, "*@example.com")
        self._entries = {entry.lower() for entry in given}
        self.shown = "valid addresses" if "*" in given else codec.clean(", ".join(given), 500)
        for entry in given:
            if entry != "*" and not _ADDRESS.fullmatch(re.sub(r"^\*@", "any@", entry)):
                raise ConfigError(f"The recipient {entry!r} must be an address, '*@example.com', or '*' for anyone.")

    def admit(self, addresses: list[str]) -> list[str]:
        addresses = [address.strip() for address in addresses]
        for address in addresses:
            if not _ADDRESS.fullmatch(address):
                said = f"{codec.clean(address, 100)!r} is not one bare address, like name@example.com."
                raise ToolError(said, code="invalid_arguments")
            if not self._entries & {"*", address.lower(), f"*@{address.lower().partition('@')[2]}"}:
                said = f"Nothing was sent: {address} is not allowed. Mail may go only to {self.shown}."
                raise ToolError(said, code="recipient_not_allowed")
        return addresses


def _one_line(what: str, text: str) -> str:
    """Refuses a text that could add a header. The email package decodes an encoded word, with any line breaks in it."""
    if text.splitlines() not in ([], [text]) or "\0" in text or _ENCODED_WORD.search(text):
        raise ToolError(f"{what} must be one line of plain text.", code="invalid_arguments")
    return text


def _encoded(text: str) -> str:
    """A header's value. The email package's newer folding adds and drops spaces between encoded words."""
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and "=?" not in text
    return text if is_plain else Header(text, "utf-8", header_name="Subject").encode(maxlinelen=76)


def _attach(message: EmailMessage, root: Root | None, attachments: list[str | File], most: int) -> None:
    room = most
    for file in attachments:
        if isinstance(file, str):
            assert root
            with root.open(file) as opened:
                file = File(opened, _one_line("An attachment's name", file))
        if (room := room - file.size) < 0:
            raise ToolError(f"The attachments may take at most {most:,} bytes in all.", code="too_large")
        is_composite = file.media_type.startswith(("message/", "multipart/"))  # these two may not be base64
        maintype, _, subtype = (UNTYPED if is_composite else file.media_type).partition("/")
        name = _one_line("An attachment's name", file.name)
        data = file.data
        params = {"charset": "utf-8"} if is_text(file.media_type, data) and is_utf8(data) else {}
        message.add_attachment(data, maintype=maintype, subtype=subtype, filename=name, params=params)


class _Relay:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(str(url).strip())
            self._port = parts.port or _PORTS[parts.scheme]
            if (
                parts.scheme not in _PORTS
                or not parts.hostname
                or parts.path.strip("/")
                or parts.query
                or parts.fragment
            ):
                raise ValueError
        except (ValueError, KeyError):
            raise ConfigError(
                "server must be smtp://user:password@host:587 (STARTTLS), smtps://... (TLS) or "
                "smtp+plain://host:25 (no encryption). Percent-encode the password."
            ) from None
        self._scheme, self._host = parts.scheme, parts.hostname
        self._login = (unquote(parts.username), unquote(parts.password or "")) if parts.username else None
        if not "".join(self._login or ()).isascii():  # smtplib would fail on each call, and quote a part of it
            raise ConfigError("The mail server's user name and password must be ASCII.")
        self._secrets = GivenSecrets(self._login[1:] if self._login else ())

    def deliver(self, ctx: Context, sender: str, recipients: list[str], message: bytes) -> None:
        """To all recipients or to none. Only the loss of the server's last word leaves doubt."""
        handed_over = False
        try:
            with closing(self._connect()) as smtp:
                self._greet(smtp)
                self._expect("the sender", *smtp.mail(sender))
                for recipient in recipients:
                    self._expect(recipient, *smtp.rcpt(recipient), alone=True)
                if ctx.should_stop:
                    raise RetryLater("The call was stopped before the mail was sent.", alone=True)
                handed_over = True
                code, words = smtp.data(message)
                if code // 100 not in (2, 4, 5):
                    raise OutcomeUnknown("The mail server's answer to the message is neither a yes nor a no.")
                self._expect("the message", code, words, alone=True)
                with suppress(OSError):
                    smtp.quit()
        except smtplib.SMTPResponseException as error:
            if handed_over and not isinstance(error, smtplib.SMTPDataError):
                raise OutcomeUnknown("The mail server's answer to the message cannot be read.") from error
            what = "the login" if isinstance(error, smtplib.SMTPAuthenticationError) else "the request"
            raise self._refusal(what, error.smtp_code, error.smtp_error) from None
        except (smtplib.SMTPNotSupportedError, ssl.SSLCertVerificationError) as error:
            raise ToolError(f"Nothing was sent, as the mail server is not set up as expected: {error}") from None
        except OSError as error:
            if handed_over:
                raise OutcomeUnknown("The mail was handed over, but the server did not say if it took it.") from error
            raise RetryLater(f"Could not reach the mail server: {error}") from None

    def _connect(self) -> smtplib.SMTP:
        if self._scheme == "smtps":
            context = ssl.create_default_context()
            return smtplib.SMTP_SSL(self._host, self._port, timeout=_SOCKET_SECONDS, context=context)
        return smtplib.SMTP(self._host, self._port, timeout=_SOCKET_SECONDS)

    def _greet(self, smtp: smtplib.SMTP) -> None:
        if self._scheme == "smtp":
            smtp.starttls(context=ssl.create_default_context())
        smtp.ehlo_or_helo_if_needed()
        if self._login:
            smtp.login(*self._login)

    def _expect(self, what: str, code: int, words: bytes, *, alone: bool = False) -> None:
        if code < 200:
            raise smtplib.SMTPServerDisconnected("Its answer cannot be read.")
        if code >= 300:
            raise self._refusal(what, code, words, alone=alone)

    def _refusal(self, what: str, code: int, words: bytes | str, *, alone: bool = False) -> RetryLater | ToolError:
        """With `alone` it concerns this mail only, such as a full mailbox, unless the server is closing (421)."""
        text = self._secrets.mask(words if isinstance(words, str) else words.decode(errors="replace"))
        said = f"Nothing was sent: the mail server refused {what} ({code} {codec.clean(text, 500)})."
        return RetryLater(said, alone=alone and code != 421) if code < 500 else ToolError(said, code="mail_refused")
