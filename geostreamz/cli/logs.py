"""The log of ``run`` and ``serve``: one line for each record, on standard error."""

import logging
import traceback
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import typer

from geostreamz.cli import terminal


class LogLevel(StrEnum):
    """The amount that is logged."""

    debug = "debug"
    info = "info"
    warning = "warning"
    error = "error"


LevelOption = Annotated[LogLevel, typer.Option("--log-level", case_sensitive=False, help="The least that is logged.")]
_STYLES = {logging.DEBUG: "dim", logging.WARNING: "yellow", logging.ERROR: "red", logging.CRITICAL: "red"}


class _LineHandler(logging.Handler):
    """A log handler that writes one line for each record."""

    def __init__(self, *, stamped: bool, service: str | None) -> None:
        super().__init__()
        self._stamped, self._service = stamped, service

    def emit(self, record: logging.LogRecord) -> None:
        try:
            fault = "".join(traceback.format_exception(*record.exc_info)) if record.exc_info else ""
            lines = [record.getMessage(), *(f"| {line}" for line in fault.splitlines())]
            head, style = self._head(record), _STYLES.get(record.levelno, "")
            for line in lines:
                # Only a person reads a terminal, where an indent tells a message's own lines from the next message.
                text = head + line
                terminal.say(text.replace("\n", "\\n" if self._stamped else "\n    "), style)
        except Exception:  # noqa: BLE001 - as every handler does
            self.handleError(record)

    def _head(self, record: logging.LogRecord) -> str:
        service = getattr(record, "service", None) or self._service
        if not self._stamped:
            lead = "error: " if record.levelno >= logging.ERROR else ""
            return lead + (f"[{service}] " if service and self._service != "" else "")
        moment = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return f"{moment} {record.levelname} [{service or 'geostreamz'}] "


def show_notices() -> None:
    """Print warnings and errors as they are, which is all that a short command needs."""
    _install(_LineHandler(stamped=False, service=""), LogLevel.warning)


def keep_log(level: LogLevel, service: str | None = None) -> None:
    """Log from `level` up, with other libraries' warnings. `service` is the one that the process is for."""
    _install(_LineHandler(stamped=not terminal.errors.is_terminal, service=service), level)
    logging.captureWarnings(True)


def _install(handler: _LineHandler, level: LogLevel) -> None:
    root, least = logging.getLogger(), logging.getLevelNamesMapping()[level.upper()]
    root.handlers = [*(known for known in root.handlers if not isinstance(known, _LineHandler)), handler]
    root.setLevel(max(least, logging.WARNING))
    # Dask sets its own level, and warns of what is routine, such as a shuffle.
    handler.addFilter(lambda record: record.levelno >= logging.ERROR or not record.name.startswith("distributed"))
    logging.getLogger("geostreamz").setLevel(least)
