"""Run services in a terminal: progress, signals, the closing counts and the exit code."""

import gc
import json
import signal
import time
from collections.abc import Callable, Sequence
from itertools import combinations
from pathlib import Path
from types import FrameType
from urllib.parse import quote

import pandas as pd
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeElapsedColumn

import geostreamz as gs
from geostreamz.cli import terminal
from geostreamz.graph.output import Output
from geostreamz.messages import about
from geostreamz.service.advice import unread
from geostreamz.service.reports import COUNTS

_REDRAW_SECONDS = 0.1
_REJECTS_SHOWN = 3


def run_services(
    services: Sequence[gs.Service], stats: Path | None, send: bool, open_api: Callable[[], None] | None = None
) -> int:
    """Run services to their end, and return the exit code. One that the API has stopped has not ended."""
    _check_together(services, stats)
    signals = _Signals()
    try:
        for service in services:
            service.start(send=send)
        if open_api:
            open_api()
        settle_memory()
        _follow(services, signals)
        while open_api and not signals.received and any(each.status not in ("finished", "failed") for each in services):
            time.sleep(_REDRAW_SECONDS)
    finally:
        for service in services:
            service.stop()
    for service in services:
        _report(service)
    if stats:
        _write_stats(services, stats)
    if any(service.status == "failed" for service in services):
        return 1
    return 128 + signal.SIGINT if signals.received == signal.SIGINT else 0


def place_states(services: Sequence[gs.Service], files: Sequence[Path], folder: Path | None, none: bool) -> None:
    """Give each service its state folder: `folder` or one inside it, or else beside its file if an input is live."""
    if folder and none:
        raise gs.Error("give --state or --no-state, not both.")
    for service, file in zip(services, files, strict=True):
        if folder:
            service.state = (folder if len(services) == 1 else folder / quote(service.name, safe=" ")).resolve()
        elif not none and any(isinstance(each.element, gs.inputs.LiveInput) for each in service.description.values()):
            service.state = file.resolve().with_suffix(".state")


def settle_memory() -> None:
    """Keep the garbage collector from walking all that is loaded, which stops a service for 0.1 s or more each time."""
    gc.freeze()


class _Signals:
    """The first signal asks for a drain. A second gives it up."""

    def __init__(self) -> None:
        self.received: int | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._receive)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self.received:
            raise KeyboardInterrupt
        self.received = number


def _check_together(services: Sequence[gs.Service], stats: Path | None) -> None:
    for service in services:
        with about(f"service {service.name}"):
            service.check()
            if not any(placed.kind == "output" for placed in service.description.values()):
                raise gs.Error("it has no outputs, so there is nothing to run.")
        for warning in unread(service.description):
            terminal.say(warning, "yellow")
        if stats and stats.resolve() in _files_used(service):
            raise gs.Error(f"--stats would overwrite {stats}, which the service {service.name} uses.")
    for one, other in combinations(services, 2):
        if one.name == other.name:
            raise gs.Error(f"two services are called {one.name!r}. Give each file a name of its own.")
        for first, second in ((one, other), (other, one)):
            for path in _files_written(first) & _files_used(second):
                raise gs.Error(f"the service {first.name} writes {path}, which {second.name} uses too.")
    if stats and (stats.is_dir() or not stats.absolute().parent.is_dir()):
        raise gs.Error(f"--stats needs a file in a folder that exists, not {stats}.")


def _files_written(service: gs.Service) -> set[Path]:
    elements = (placed.element for placed in service.description.values())
    return {path for element in elements if isinstance(element, Output) for path in element.files}


def _files_used(service: gs.Service) -> set[Path]:
    return _files_written(service) | {path.resolve() for path in service.files_read}


def _follow(services: Sequence[gs.Service], signals: _Signals) -> None:
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TextColumn("{task.fields[records]:,} records"),
        TimeElapsedColumn(),
    )
    shown = terminal.errors.is_terminal
    bars: dict[tuple[str, str], TaskID] = {}
    with Progress(*columns, console=terminal.errors, disable=not shown) as progress:
        running = list(services)
        while running and not signals.received:
            running = [service for service in running if not service.wait(_REDRAW_SECONDS / len(running))]
            for service in services if shown else ():
                for name, row in service.stats().query("kind == 'input'").iterrows():
                    if (service.name, name) not in bars:
                        bars[service.name, name] = progress.add_task(name, total=None, records=0)
                    share = {} if pd.isna(row["progress"]) else {"total": 1.0, "completed": row["progress"]}
                    progress.update(bars[service.name, name], records=row["in"], **share)


def _report(service: gs.Service) -> None:
    stats = service.stats()
    terminal.print_counts(f"{service.name}: {service.status}", stats)
    for name, row in stats[stats["rejected"] > 0].iterrows():
        everything = row["kind"] == "input" and row["rejected"] == row["in"]
        terminal.say(
            f"error: input {name} rejected every record." if everything else f"{name} rejected {row['rejected']:,}.",
            "red" if everything else "yellow",
        )
        for reject in service.rejects(name).head(_REJECTS_SHOWN).itertuples():
            terminal.say(f"  {'' if pd.isna(reject.position) else f'record {reject.position}: '}{reject.reason}")


def _write_stats(services: Sequence[gs.Service], path: Path) -> None:
    figures = {
        (name if len(services) == 1 else f"{service.name}.{name}"): {count: int(row[count]) for count in COUNTS}
        for service in services
        for name, row in service.stats()[list(COUNTS)].reindex(list(service.description), fill_value=0).iterrows()
    }
    path.write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
