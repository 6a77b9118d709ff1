"""The state folder that a service has when it is given none."""

import re
from pathlib import Path

from geostreamz.contracts.description import Description, upstream_of
from geostreamz.contracts.input import LiveInput
from geostreamz.outputs import Memory, Streamz
from geostreamz.runtime.identity import digest
from geostreamz.runtime.run import Run, StatePlace

_LONGEST_NAME = 60


def default_folder(service: str) -> Path:
    """Return ``NAME.state`` in the working folder. A name that a file cannot have is made one, and kept apart."""
    name = re.sub(r"[^\w -]", "_", service)[:_LONGEST_NAME]
    return Path(f"{name}.state" if name == service else f"{name}-{digest(service)[:8]}.state").resolve()


def default_place(service: str, description: Description, run: Run | None) -> StatePlace:
    """Return the default folder if the events of a live input reach an output that outlasts the process.

    Once a run has the default folder, a service with a live input keeps it, whatever else is removed.
    """
    folder = default_folder(service)
    live = {name for name, logical in description.items() if isinstance(logical.element, LiveInput)}
    if (
        live
        and run
        and run.state.folder
        and not run.state.is_chosen
        and (not run.is_over or run.state.folder == folder)
    ):
        return run.state
    outputs = (logical for logical in description.values() if logical.kind == "output")
    lasting = [output.name for output in outputs if not isinstance(output.element, Memory | Streamz)]
    return StatePlace(folder if live & upstream_of(description, lasting) else None)
