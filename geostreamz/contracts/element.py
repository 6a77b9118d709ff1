"""What inputs, steps and outputs have in common."""

from collections.abc import Collection, Mapping
from typing import Any

from pydantic import SecretStr

from geostreamz.contracts.python_objects import FrameOption, FunctionName
from geostreamz.contracts.secrets import without_secret
from geostreamz.geo.fences.geofences import Geofences
from geostreamz.options import Options, chosen

IN = "in"
OUT = "out"
LATE = "late"
REJECTS = "rejects"


class Element(Options):
    """The one declaration of an input, a step or an output."""

    type: str
    """Its name in a service file."""

    @property
    def hint(self) -> str:
        """A word or two that say what this one is about, for its generated name."""
        return ""

    @property
    def claims(self) -> frozenset[str]:
        """What only one element can have at a time, such as ``tcp 5565``. One that is replaced lets go first."""
        return frozenset()

    def fingerprint(self, but: Collection[str] = ()) -> str:
        """Return the options as text that stays the same when a cell is run again.

        Objects stand as their names: the contents of fences and tables may change under a running
        step, and so may the body of a function.
        """
        return repr([option for option in _by_name(self) if option[0] not in but])

    def __repr_args__(self) -> Any:
        return [(name, value) for name, value in self if name in self.model_fields_set - {"type"}]


def _by_name(value: Any) -> Any:
    match value:
        case Options():
            return _by_name(chosen(value))
        case Mapping():
            return [(name, _by_name(item)) for name, item in value.items()]
        case tuple() | list():
            return [_by_name(item) for item in value]
        case Geofences():
            return value.label
        case SecretStr():
            return without_secret(value)
        case FrameOption():
            return "DataFrame"
        case FunctionName():
            return value.name
    return getattr(value, "__qualname__", type(value).__name__) if callable(value) else value
