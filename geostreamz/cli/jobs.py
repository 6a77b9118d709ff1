"""What ``run`` is asked to do with each service file, and the checks that come before any of it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any
from urllib.parse import quote

import geostreamz as gs
from geostreamz.contracts.output import Output
from geostreamz.messages import about, notify
from geostreamz.service.model.advice import unread


@dataclass(frozen=True)
class Job:
    """The arguments with which a process runs one service. A child is given it whole, by pickle."""

    file: Path
    options: Mapping[str, Any]
    """The keywords of `Service.load`."""
    starting: Mapping[str, Any]
    """Those of `Service.start`."""
    state: Path | None = None

    def load(self) -> gs.Service:
        """Read the file as it is now."""
        return gs.Service.load(self.file, state=self.state or False, **self.options)


def is_live(service: gs.Service) -> bool:
    """Tell whether any of its inputs is."""
    return any(isinstance(logical.element, gs.inputs.LiveInput) for logical in service.description.values())


def with_states(jobs: Sequence[Job], services: Sequence[gs.Service], folder: Path | None, none: bool) -> list[Job]:
    """Give each its state folder: `folder` or one inside it, or else beside its file if an input is live."""
    if folder and none:
        raise gs.Error("give --state or --no-state, not both.")
    for job, service in zip(jobs, services, strict=True):
        if folder:
            inner = quote(service.name, safe=" ").replace(".", "%2E" if not service.name.strip(".") else ".")
            service.state = (folder if len(jobs) == 1 else folder / inner).resolve()
        elif not none and is_live(service):
            service.state = job.file.resolve().with_suffix(".state")
    for one, other in combinations(services, 2):
        if one.state and one.state == other.state:
            raise gs.Error(f"{one.name} and {other.name} would share {one.state}. Rename a file, or give --state.")
    return [replace(job, state=service.state) for job, service in zip(jobs, services, strict=True)]


def check_together(services: Sequence[gs.Service], stats: Path | None) -> None:
    """Raise for what would keep any from starting, or have one spoil the files of another."""
    for service in services:
        with about(f"service {service.name}"):
            service.check()
            if not any(logical.kind == "output" for logical in service.description.values()):
                raise gs.Error("it has no outputs, so there is nothing to run.")
        for warning in unread(service.description):
            notify(warning, service.name)
        if stats and stats.resolve() in _files_used(service):
            raise gs.Error(f"--stats would overwrite {stats}, which the service {service.name} uses.")
    if stats and stats.is_file() and stats.stat().st_size and not _holds_counts(stats):
        raise gs.Error(f"--stats would overwrite {stats}, which holds something else. Choose another path.")
    for one, other in combinations(services, 2):
        if one.name == other.name:
            raise gs.Error(f"two services are called {one.name!r}. Give each file a name of its own.")
        for first, second in ((one, other), (other, one)):
            for path in _files_written(first) & _files_used(second):
                raise gs.Error(f"the service {first.name} writes {path}, which {second.name} uses too.")
    if stats and (stats.is_dir() or not stats.absolute().parent.is_dir()):
        raise gs.Error(f"--stats needs a file in a folder that exists, not {stats}.")


def _files_written(service: gs.Service) -> set[Path]:
    elements = (logical.element for logical in service.description.values())
    return {path for element in elements if isinstance(element, Output) for path in element.files}


def _holds_counts(path: Path) -> bool:
    with path.open("rb") as file:
        head = file.read(4_096)
    return head.strip() == b"{}" or (head.startswith(b"{") and b'"accepted":' in head)


def _files_used(service: gs.Service) -> set[Path]:
    return _files_written(service) | {path.resolve() for path in service.files_read}
