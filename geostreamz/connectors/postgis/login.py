"""Logs in to PostgreSQL, and tells a failure that may pass from one that will not."""

import os
import re
import ssl
from typing import Any

from pydantic import SecretStr

from geostreamz.connectors.net.listeners import is_loopback
from geostreamz.connectors.net.sent_texts import revealed_text
from geostreamz.connectors.net.tls import Tls
from geostreamz.contracts.link_errors import PASSING_LOOKUP, LinkError
from geostreamz.contracts.secrets import revealed
from geostreamz.extras import needed
from geostreamz.messages import Error

NOT_A_URL = "it should be a URL such as postgresql://user@host:5432/name, with any @ or / in a password %-escaped."
_DEFAULTS = {
    "application_name": "geostreamz",
    "connect_timeout": 10,
    # Without these, a server that vanishes is waited for until the system gives up, hours later.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
}
_CONFINED_SETTINGS = {"host", "port", "user", "password", "dbname", "sslmode", *_DEFAULTS}
# libpq gives no SQLSTATE for a failure to connect.
_PASSING = re.compile(
    "Is the server running|timeout expired|closed the connection|reset by peer|the database system is"
    "|too many c|connection slots|terminating connection"
)
PASSING_STATES = ("08", "40", "53", "55P03", "57")
"""The SQLSTATEs, or their classes, of a statement that may succeed when it is tried again."""
_UNVERIFIED = re.compile("certificate verify failed|does not support SSL|root certificate file")
_TLS_ADVICE = "If it has a private CA, set tls: {ca: FILE}. To do without TLS, put sslmode=disable in the URL."


class DatabaseLogin:
    """The settings with which to connect to PostgreSQL."""

    def __init__(
        self, url: str | SecretStr, password: SecretStr | None, tls: Tls | None, *, confined: bool = False
    ) -> None:
        """If `confined`, it uses nothing of this machine's: no variable, password file, ticket or certificate."""
        self.psycopg = needed("psycopg", "postgis")
        try:
            given = self.psycopg.conninfo.conninfo_to_dict(revealed_text(url))
        except self.psycopg.Error:
            raise Error(f"url: {NOT_A_URL}") from None  # libpq's message would quote the password
        if "@" in given.get("host", "") + given.get("dbname", "") or re.search(r"[^\d,]", given.get("port", "")):
            raise Error(f"url: {NOT_A_URL}")
        self._settings = settings = _DEFAULTS | given | {"client_encoding": "utf8"}
        if password:
            settings["password"] = revealed(password)
        if confined:
            _check_stands_alone(given, bool(settings.get("password")))
            settings |= {"gssencmode": "disable", "require_auth": "!gss,!sspi"}
            settings["sslcertmode"] = "allow" if tls and tls.cert else "disable"
        mode = given.get("sslmode") or os.environ.get("PGSSLMODE")
        if tls or mode in ("require", "verify-ca", "verify-full") or not (mode or _is_this_machine(given)):
            settings["sslmode"] = "verify-full"
            settings.setdefault("sslrootcert", ssl.get_default_verify_paths().cafile or "system")
        files = {"sslrootcert": tls.ca, "sslcert": tls.cert, "sslkey": tls.key or tls.cert} if tls else {}
        settings |= {name: str(file.existing_file()) for name, file in files.items() if file}

    def connect(self, *, autocommit: bool = True) -> Any:
        """Return a new connection."""
        try:
            return self.psycopg.connect(autocommit=autocommit, prepare_threshold=None, **self._settings)
        except self.psycopg.Error as error:
            first = str(error).partition("\n")[0].removeprefix("connection failed: ")
            reason = f"{' '.join(first.split()).rstrip('.')}."
            passing = bool(_PASSING.search(str(error)) or PASSING_LOOKUP.search(str(error)))
            advice = f" {_TLS_ADVICE}" if _UNVERIFIED.search(first) else ""
            raise LinkError(reason + advice, passing=passing) from None


def _check_stands_alone(given: dict[str, str], has_password: bool) -> None:
    for name in given.keys() - _CONFINED_SETTINGS:
        raise Error(f"url: {name!r} cannot be set through the API.")
    by_network = all(re.match(r"[\w:]", host) for host in given.get("host", "").split(","))
    if not (by_network and given.get("user") and has_password):
        raise Error("through the API, a database needs a network host, a user and a password.")
    for name in (name for name in os.environ if re.fullmatch("PG[A-Z]+", name) and name != "PGDATA"):
        raise Error(f"the server has the variable {name}, which libpq would read. Start the server without it.")


def _is_this_machine(given: dict[str, str]) -> bool:
    """Tell whether every server that libpq may try is here. What the URL leaves out comes from the environment."""
    if given.get("service") or os.environ.get("PGSERVICE"):  # a file that may name any host
        return False
    lists = (given.get(name) or os.environ.get(f"PG{name.upper()}", "") for name in ("host", "hostaddr"))
    return all(not host or host[0] in "/@" or is_loopback(host) for host in ",".join(lists).split(","))


def reason_of(error: Any) -> str:
    """Return what the database said, as one sentence."""
    text: str = error.diag.message_primary or str(error).partition("\n")[0]
    return f"{text.rstrip('.')}."
