"""Send a mail for each event."""

import base64
import contextlib
import html
import re
import smtplib
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate, parseaddr
from itertools import chain
from typing import Annotated, Literal, Self

from pydantic import Field as Bounds
from pydantic import PositiveInt, SecretStr, model_validator

from geostreamz.connectors.base.messaging import SendCeiling, check_templates, field_lines
from geostreamz.connectors.net.listeners import Host, Port, host_name, is_loopback, port_number
from geostreamz.connectors.net.tls import TlsOption, client_context
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.python_objects import Names
from geostreamz.contracts.secrets import revealed
from geostreamz.contracts.templates import Template
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error

_ADDRESS = re.compile(r"(?!.*=\?)[\w.!#$&'*+/=?^`|~-]+@[\w-]+(\.[\w-]+)*", re.ASCII)
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f]+")
_RECIPIENTS = ("to", "cc", "bcc")
_LONGEST_SUBJECT = 250
_LOGGED_IN = 235
_SECONDS_TO_ANSWER = 30
_SECONDS_IDLE = 5  # servers hang up on a quiet connection, which is no outage
_POLICY = SMTP.clone(cte_type="7bit")


class Email(Sender):
    """An output that sends a mail for each event, through an SMTP server, up to a ceiling."""

    type: Literal["email"] = "email"
    host: Host
    """The SMTP server."""
    sender: str
    """The address that the mail is from, as ``alerts@example.org`` or ``Harbor <alerts@example.org>``."""
    to: Annotated[Names, Bounds(min_length=1)]
    """The addresses that it goes to. One may be a ``{field}`` that holds a single address."""
    cc: Names = ()
    """The addresses that get a copy."""
    bcc: Names = ()
    """The addresses that get a copy which the others do not see."""
    subject: str
    """The subject, with ``{field}`` where an event's value goes."""
    body: str | None = None
    """The text, with ``{field}`` in it. Unless set, a line for each field."""
    html: bool = False
    """Whether `body` is HTML. The values of fields are escaped."""
    port: Port = 587
    """The server's port."""
    security: Literal["starttls", "tls", "none"] | None = None
    """Unless set: ``tls`` on port 465, ``none`` to this machine unless `tls` is given, and else ``starttls``."""
    tls: TlsOption = None
    """The files of a private CA and of a client certificate."""
    username: str | None = None
    """Who to log in as."""
    password: SecretStr | None = None
    """The password. Write it as ``${NAME}``."""
    at_most: PositiveInt = 60
    """The most mails in any stretch of `per`. Events past that are rejects."""
    per: Duration = timedelta(hours=1)
    """The stretch of time for `at_most`."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise Error("give both 'username' and 'password', or neither.")
        if not VARIABLE.search(self.sender):
            _check_address("sender", parseaddr(self.sender)[1] or self.sender)
        for option, address in self._addresses:
            if "{" not in address:
                _check_address(option, address)
        return self

    @property
    def _addresses(self) -> list[tuple[str, str]]:
        return [(option, address) for option in _RECIPIENTS for address in getattr(self, option)]

    @property
    def destination(self) -> str:
        return f"mail to {', '.join(self.to)}: {self.subject}"

    @property
    def most_rows(self) -> int:
        return 1

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        check_templates([("subject", self.subject), ("body", self.body or ""), *self._addresses], definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return EmailWriter(self, context)

    def show(self, batch: Batch) -> Sequence[str]:
        mails = zip(self.recipients(batch, self.to), self.subjects(batch), self.bodies(batch), strict=True)
        return [f"To: {', '.join(to)}\nSubject: {subject}\n\n{body}" for to, subject, body in mails]

    def recipients(self, batch: Batch, templates: Sequence[str]) -> list[list[str]]:
        """Return the addresses for each event, unchecked."""
        filled = [Template(template).fill(batch).to_pylist() for template in templates]
        return [[address.strip() for address in row if address] for row in zip(*filled, strict=True)]

    def subjects(self, batch: Batch) -> list[str]:
        """Return each event's subject, as one line of plain text."""
        texts = Template(self.subject).fill(batch, empty="").to_pylist()
        # Python's mail package decodes an encoded word in a header, line breaks and all.
        return [_BREAKS.sub(" ", text).replace("=?", "= ?").strip()[:_LONGEST_SUBJECT] for text in texts]

    def bodies(self, batch: Batch) -> list[str]:
        """Return each event's text."""
        if self.body is not None:
            return list(Template(self.body).fill(batch, html.escape if self.html else None, empty="").to_pylist())
        return field_lines(batch)


def _check_address(option: str, address: str) -> None:
    if not _ADDRESS.fullmatch(address):
        raise Error(f"{option}: {address[:80]!r} is not one mail address.")


class EmailWriter(Writer):
    """The writer of an email output."""

    def __init__(self, output: Email, context: WriterContext) -> None:
        self._output, self._notify, self._ids = output, context.notify, context.ids
        self._host, self._port = host_name(output.host), port_number(output.port)
        self._sender = expand_variables(output.sender)
        self._addresses = {option: list(map(expand_variables, getattr(output, option))) for option in _RECIPIENTS}
        local = is_loopback(self._host)
        plain = "none" if local and not output.tls else "starttls"
        self._security = output.security or ("tls" if self._port == smtplib.SMTP_SSL_PORT else plain)
        if output.password and self._security == "none" and not local:
            raise Error(
                "security: with 'none', the password would cross the network as it is. Use 'starttls' or 'tls'."
            )
        self._server: smtplib.SMTP | None = None
        self._ceiling = SendCeiling(output.at_most, output.per, "mails", context.notify)
        self._used = 0.0

    def connect(self) -> None:
        self.close(False)
        output, context, place = self._output, client_context(self._output.tls), f"{self._host}:{self._port}"
        name = parseaddr(self._sender)[1].partition("@")[2]  # Python's default looks this machine up, which may be slow
        try:
            if self._security == "tls":
                self._server = smtplib.SMTP_SSL(
                    self._host, self._port, name, timeout=_SECONDS_TO_ANSWER, context=context
                )
            else:
                self._server = smtplib.SMTP(self._host, self._port, name, timeout=_SECONDS_TO_ANSWER)
            if self._security == "starttls":
                self._server.starttls(context=context)
            if output.username and output.password:
                _log_in(self._server, expand_variables(output.username), revealed(output.password))
        except smtplib.SMTPNotSupportedError as error:
            raise LinkError(f"{place}: {error} Check 'port' and 'security'.", passing=False) from None
        except smtplib.SMTPResponseException as error:
            what = "the username or the password" if isinstance(error, smtplib.SMTPAuthenticationError) else "us"
            reply = _reply(error.smtp_code, error.smtp_error)
            raise LinkError(f"{place} refused {what}: {reply}", passing=error.smtp_code < 500) from None
        except OSError as error:
            raise LinkError.of(error, place) from None
        self._used = time.monotonic()

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            if time.monotonic() - self._used > _SECONDS_IDLE:
                self.close(True)
            return NO_PROBLEMS
        try:
            self._send(batch)
        except LinkError:
            raise
        except Error as error:
            return Problems.every(1, str(error))
        return NO_PROBLEMS

    def close(self, complete: bool) -> None:
        server, self._server = self._server, None
        if server:
            with contextlib.closing(server), contextlib.suppress(OSError):
                server.quit()

    def _send(self, event: Batch) -> None:
        output, is_last = self._output, self._ceiling.admit()
        recipients = {option: output.recipients(event, given)[0] for option, given in self._addresses.items() if given}
        for option, addresses in recipients.items():
            for address in addresses or [""] * (option == "to"):
                _check_address(option, address)
        last = f"\n\nWith this mail, {self._ceiling.reached}. Further events may not be mailed."
        mail = self._mail(event, recipients, last if is_last else "")
        if self._server is None:
            self.connect()
        self._deliver(mail, list(dict.fromkeys(chain(*recipients.values()))))
        self._used = time.monotonic()
        self._ceiling.count()

    def _mail(self, event: Batch, recipients: Mapping[str, list[str]], postscript: str) -> EmailMessage:
        mail, output = EmailMessage(_POLICY), self._output
        mail["From"], mail["To"], mail["Subject"] = self._sender, ", ".join(recipients["to"]), output.subjects(event)[0]
        if recipients.get("cc"):
            mail["Cc"] = ", ".join(recipients["cc"])
        mail["Date"], mail["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        mail["Message-ID"] = f"<{self._ids(event)[0]}@{parseaddr(self._sender)[1].partition('@')[2]}>"
        kind = "html" if output.html and output.body is not None else "plain"
        mail.set_content(output.bodies(event)[0] + postscript, kind)
        return mail

    def _deliver(self, mail: EmailMessage, recipients: list[str]) -> None:
        assert self._server is not None
        place = f"{self._host}:{self._port}"
        try:
            refused = self._server.send_message(mail, to_addrs=recipients)
        except (smtplib.SMTPRecipientsRefused, smtplib.SMTPDataError) as error:
            if isinstance(error, smtplib.SMTPDataError):
                code, text = error.smtp_code, error.smtp_error
            else:
                code, text = min(error.recipients.values())
            # A code from 400 says to try later, and one from 500 that this mail will never do.
            kind = LinkError if code < 500 else Error
            raise kind(f"{place} refused the mail: {_reply(code, text)}") from None
        except smtplib.SMTPSenderRefused as error:
            raise LinkError(f"{place} refused the sender: {_reply(error.smtp_code, error.smtp_error)}") from None
        except OSError as error:
            raise LinkError.of(error, place) from None
        for address, (code, text) in refused.items():
            self._notify(f"a mail went to its other addresses, but not to {address}: {_reply(code, text)}")


def _log_in(server: smtplib.SMTP, username: str, password: str) -> None:
    if (username + password).isascii():
        server.login(username, password)
        return
    # smtplib sends only ASCII, and the mechanism PLAIN takes UTF-8 (RFC 4616).
    server.ehlo_or_helo_if_needed()
    code, text = server.docmd("AUTH PLAIN", base64.b64encode(f"\0{username}\0{password}".encode()).decode())
    if code != _LOGGED_IN:
        raise smtplib.SMTPAuthenticationError(code, text)


def _reply(code: int, text: bytes | str) -> str:
    return f"{code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
