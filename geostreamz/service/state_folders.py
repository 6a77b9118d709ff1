"""The state folder that a service has when it is given none."""

import re
from pathlib import Path

from geostreamz.contracts.description import Description, upstream_of
from geostreamz.contracts.input import LiveInput
from geostreamz.outputs import Memory, Streamz
from geostreamz.runtime.identity import digest

_LONGEST_NAME = 60


def default_folder(service: str) -> Path:
    """Return ``NAME.state`` in the working folder. A name that a file cannot have is made one, and kept apart."""
    name = re.sub(r"[^\w -]", "_", service)[:_LONGEST_NAME]
    return Path(f"{name}.state" if name == service else f"{name}-{digest(service)[:8]}.state").resolve()


def needs_a_folder(description: Description) -> bool:
    """Tell whether the events of a live input reach an output that outlasts the process."""
    outputs = (each for each in description.values() if each.kind == "output")
    lasting = [each.name for each in outputs if not isinstance(each.element, Memory | Streamz)]
    return any(isinstance(description[name].element, LiveInput) for name in upstream_of(description, lasting))
