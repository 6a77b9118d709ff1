"""The option ``tls`` of a connector. The other side's certificate and name are always verified."""

import ssl
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from geostreamz.locations import Location
from geostreamz.messages import Error
from geostreamz.options import Options


class Tls(Options):
    """The PEM files for TLS. ``tls: true`` is enough for a server with a public certificate."""

    ca: Location | None = None
    """The CA to trust, in place of the system's. A listener then demands a client certificate."""
    cert: Location | None = None
    """Our own certificate. A listener needs one."""
    key: Location | None = None
    """Its private key, unless that is in the same file."""

    def for_client(self) -> ssl.SSLContext:
        """Return a context for connecting."""
        return self._context(ssl.Purpose.SERVER_AUTH)

    def for_listener(self) -> ssl.SSLContext:
        """Return a context for accepting connections."""
        if self.cert is None:
            raise Error("tls: a listener needs a certificate. Give tls: {cert: FILE, key: FILE}.")
        context = self._context(ssl.Purpose.CLIENT_AUTH)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca else ssl.CERT_NONE
        return context

    def _context(self, purpose: ssl.Purpose) -> ssl.SSLContext:
        try:
            context = ssl.create_default_context(purpose, cafile=self.ca and self.ca.existing_file())
            if self.cert:
                # With no password given, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(self.cert.existing_file(), self.key and self.key.existing_file(), password="")
        except OSError as error:
            raise Error(f"tls: the files should be PEM, with a key that fits and has no password ({error}).") from None
        return context


def _from_switch(value: Any) -> Any:
    return (Tls() if value else None) if isinstance(value, bool) else value


TlsOption = Annotated[Tls | None, BeforeValidator(_from_switch, json_schema_input_type=Tls | bool | None)]


BrokerTls = Annotated[
    Tls | Literal[False] | None,
    BeforeValidator(lambda value: Tls() if value is True else value, json_schema_input_type=Tls | bool | None),
]
"""For a protocol whose address does not say. It tells false, which is a choice, from unset."""


def client_context(tls: Tls | None) -> ssl.SSLContext:
    """Return the context for a URL that may be https or wss."""
    return (tls or Tls()).for_client()
