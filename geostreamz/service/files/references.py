"""How a service file or a script refers to what it does not hold: a function, a place or a secret."""

import sys
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from geostreamz.contracts.secrets import holds_a_secret
from geostreamz.locations import VARIABLE, Location
from geostreamz.messages import Error


def importable_name(function: Any) -> str | None:
    """Return ``module:name`` for a function or a class that another process can import."""
    module, name = getattr(function, "__module__", None), getattr(function, "__qualname__", "")
    found: Any = sys.modules.get(module or "") if module != "__main__" else None
    for part in name.split("."):
        found = getattr(found, part, None)
    return f"{module}:{name}" if found == function else None


def written_location(location: Location, folder: Path) -> str:
    """Return how a file in `folder` spells a location."""
    if holds_a_secret(location.text):
        raise Error("its URL holds a secret. Put that in an environment variable, and give ${NAME} in its place.")
    return location.written_from(folder)


def secret_name(value: Any) -> str | None:
    """Return the ``${NAME}`` that a secret stands for, or None for what is no secret."""
    if not isinstance(value, SecretStr):
        return None
    if not VARIABLE.fullmatch(value.get_secret_value()):
        raise Error("it is a secret. Put it in an environment variable, and give ${NAME} in its place.")
    return value.get_secret_value()
