"""Run a service in this process: progress, signals, the closing counts and the exit code."""

import json
import logging
import os
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FrameType
from typing import Any

import pandas as pd
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

import geostreamz as gs
from geostreamz.cli import terminal
from geostreamz.service.inspect.reports import COUNTS

_REDRAW_SECONDS = 0.1
_REJECTS_SHOWN = 3
_log = logging.getLogger(__name__)


class Signals:
    """The first signal asks for a drain. A second gives it up."""

    def __init__(self) -> None:
        self.received: int | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)

    def exit_code(self, *, failed: bool) -> int:
        """Return the code with which to exit."""
        return 1 if failed else 128 + signal.SIGINT if self.received == signal.SIGINT else 0

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self.received:
            raise KeyboardInterrupt
        self.received = number


def run_here(
    service: gs.Service,
    stats: Path | None,
    starting: Mapping[str, Any],
    signals: Signals,
    open_api: Callable[[], None] | None = None,
) -> int:
    """Run a service to its end, and return the exit code. One that the API has stopped has not ended."""
    try:
        service.start(**starting)
        if open_api:
            open_api()
        _follow(service, signals)
        while open_api and not signals.received and service.status not in ("finished", "failed"):
            time.sleep(_REDRAW_SECONDS)
    finally:
        service.stop()
    report(service)
    if stats:
        write_stats(counts_of(service), stats)
    return signals.exit_code(failed=service.status == "failed")


def report(service: gs.Service) -> None:
    """Print the closing counts, and log the first rejects of each element."""
    stats = service.stats()
    terminal.print_counts(f"{service.name}: {service.status}", stats)
    for name, row in stats[stats["rejected"] > 0].iterrows():
        if row["kind"] == "input" and row["rejected"] == row["in"]:
            _log.error("input %s rejected every record.", name)
        else:
            _log.warning("%s rejected %s.", name, f"{row['rejected']:,}")
        for reject in service.rejects(name).head(_REJECTS_SHOWN).itertuples():
            _log.warning("  %s%s", "" if pd.isna(reject.position) else f"record {reject.position}: ", reject.reason)


def counts_of(service: gs.Service) -> dict[str, dict[str, int]]:
    """Return each element's counts."""
    stats = service.stats()[list(COUNTS)].reindex(list(service.description), fill_value=0)
    return {name: {count: int(row[count]) for count in COUNTS} for name, row in stats.iterrows()}


def write_stats(counts: Mapping[str, Mapping[str, int]], path: Path) -> None:
    """Write the file of ``--stats``."""
    path.write_text(json.dumps(counts, indent=2) + "\n", encoding="utf-8")


def _follow(service: gs.Service, signals: Signals) -> None:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[records]:,} records"),
        TimeElapsedColumn(),
    )
    # A kernel sets FORCE_COLOR, by which rich takes any file for a terminal.
    shown = terminal.errors.is_terminal and (terminal.errors.file.isatty() or "FORCE_COLOR" not in os.environ)
    bars: dict[str, TaskID] = {}
    with Progress(*columns, console=terminal.errors, disable=not shown) as progress:
        ended = False
        while not (ended or signals.received):
            ended = service.wait(_REDRAW_SECONDS)
            for name, row in service.stats().query("kind == 'input'").iterrows() if shown else ():
                if name not in bars:
                    bars[name] = progress.add_task(name, total=None, records=0)
                share = {} if pd.isna(row["progress"]) else {"total": 1.0, "completed": row["progress"]}
                progress.update(bars[name], records=row["in"], **share)
