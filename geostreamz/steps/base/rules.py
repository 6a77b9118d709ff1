"""Rules in which each row of a track depends on the one before, as plain loops that are compiled."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from geostreamz.compiled import compiled
from geostreamz.events.batch import Floats, Integers
from geostreamz.events.columns import Flags
from geostreamz.geo.geodesy.ellipsoid import offer_to_loops
from geostreamz.messages import Error

_TYPES: dict[Any, str] = {Integers: "i8[:]", Floats: "f8[:]", Flags: "b1[:]", int: "i8", float: "f8", bool: "b1"}


class Rule:
    """A loop over arrays and numbers, which runs as machine code. See `KeyedOperator.run`.

    Each parameter is annotated as `Integers`, `Floats`, `Flags`, int, float or bool, so that the loop can be compiled
    once, before the first event.
    """

    def __init__(self, loop: Callable[..., Any]) -> None:
        hints = inspect.get_annotations(loop, eval_str=True)
        self._loop, self._names = loop, list(inspect.signature(loop).parameters)
        for name in self._names:
            if hints.get(name) not in _TYPES:
                raise Error(f"{loop.__name__}: annotate {name!r} as Integers, Floats, Flags, int, float or bool.")
        self._signature = "(" + "".join(f"{_TYPES[hints[name]]}, " for name in self._names) + ")"

    def load(self) -> Callable[..., Any]:
        """Return the machine code, which is compiled or read from the cache the first time."""
        offer_to_loops()
        return compiled(self._loop, self._signature)

    def __call__(self, values: Mapping[str, Any]) -> Any:
        """Run the loop. Each parameter takes the value of its name."""
        if missing := [name for name in self._names if name not in values]:
            raise Error(f"{self._loop.__name__}: {missing[0]!r} is neither in the state nor given.")
        given = (values[name] for name in self._names)
        # To numba, an array that cannot be written, as Arrow's cannot, is of another type.
        return self.load()(*(v.copy() if isinstance(v, np.ndarray) and not v.flags.writeable else v for v in given))
