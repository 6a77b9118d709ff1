"""Rules in which each row of a track depends on the one before, as plain loops that are compiled."""

import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import numpy as np
import pyarrow as pa

from geostreamz.compiled import compiled, with_present_constants
from geostreamz.events.batch import NO_TIME, Floats, Integers
from geostreamz.events.columns import Flags, flags, quoted
from geostreamz.geo.geodesy.ellipsoid import offer_to_loops
from geostreamz.messages import Error, suggest


class _Kind(NamedTuple):
    """A type that a parameter may have."""

    name: str
    takes: Any
    """The dtype of an array, or the types of a single value."""

    def compiled_as(self) -> Any:
        """Return numba's type for it."""
        from numba import from_dtype

        if isinstance(self.takes, tuple):
            return from_dtype(np.dtype(self.takes[0]))
        item = from_dtype(self.takes)
        return item[::1] if self.takes.names else item[:]


_KINDS: dict[Any, _Kind] = {
    Integers: _Kind("Integers", np.dtype(np.int64)),
    Floats: _Kind("Floats", np.dtype(np.float64)),
    Flags: _Kind("Flags", np.dtype(np.bool_)),
    int: _Kind("int", (int, np.integer)),
    float: _Kind("float", (float, int, np.floating, np.integer)),
    bool: _Kind("bool", (bool, np.bool_)),
}


def _kind_of(hint: Any) -> _Kind | None:
    if get_origin(hint) is Annotated and isinstance(kind := get_args(hint)[1], np.dtype):
        return _Kind("records", kind)
    return _KINDS.get(hint)


class Rule:
    """A loop over arrays and numbers, which runs as machine code. See `KeyedOperator.run`.

    Each parameter is annotated as `Integers`, `Floats`, `Flags`, int, float or bool, so that the loop can be compiled
    once, before the first event.
    """

    def __init__(self, loop: Callable[..., Any]) -> None:
        hints = inspect.get_annotations(loop, eval_str=True)
        self._loop, parameters = loop, inspect.signature(loop).parameters
        self._kinds: dict[str, _Kind] = {}
        for name in parameters:
            if (kind := _kind_of(hints.get(name))) is None:
                raise Error(f"{loop.__name__}: annotate {name!r} as Integers, Floats, Flags, int, float or bool.")
            self._kinds[name] = kind
        self._defaults = {name: own.default for name, own in parameters.items() if own.default is not own.empty}
        self._machine_code: Callable[..., Any] | None = None

    def load(self) -> Callable[..., Any]:
        """Return the machine code for the constants as they are now. It is compiled, or read from the cache."""
        offer_to_loops()
        signature = tuple(kind.compiled_as() for kind in self._kinds.values())
        self._machine_code = compiled(with_present_constants(self._loop), signature)
        return self._machine_code

    def __call__(self, offered: Mapping[str, Any], /, **given: Any) -> Any:
        """Run the loop. Each parameter takes the value of its name. It must have one for all that is `given`."""
        for name in given:
            if name in offered:
                raise Error(f"{self._loop.__name__}: {name!r} is filled for you. Give yours another name.")
            if name not in self._kinds:
                raise Error(f"{self._loop.__name__} has no parameter {name!r}. {suggest(name, self._kinds)}")
        values = {**self._defaults, **offered, **given}
        if missing := [name for name in self._kinds if name not in values]:
            raise Error(f"{self._loop.__name__}: {missing[0]!r} is neither in the state nor given.")
        arguments = [self._argument(name, kind, values[name]) for name, kind in self._kinds.items()]
        return (self._machine_code or self.load())(*arguments)

    def _argument(self, name: str, kind: _Kind, value: Any) -> Any:
        if isinstance(kind.takes, tuple):
            if isinstance(value, kind.takes):
                return value
        else:
            value = _as_numbers(value, kind.takes) if isinstance(value, pa.Array) else value
            if isinstance(value, np.ndarray) and value.dtype == kind.takes and value.ndim == 1:
                # To numba, an array that cannot be written, as Arrow's cannot, is of another type.
                return value if value.flags.writeable else value.copy()
        raise Error(f"{self._loop.__name__}: {name!r} is annotated as {kind.name}, but it got {_described(value)}.")


def _as_numbers(column: pa.Array, wanted: np.dtype[Any]) -> Any:
    """Return a field's column as an array of that dtype, or as it is if it does not fit."""
    is_whole = pa.types.is_integer(column.type)
    if wanted == np.float64 and (is_whole or pa.types.is_floating(column.type)):
        return column.to_numpy(zero_copy_only=False).astype(np.float64)
    if wanted == np.int64 and (is_whole or pa.types.is_timestamp(column.type)):
        return column.cast(pa.int64()).fill_null(NO_TIME).to_numpy()
    return flags(column) if wanted == np.bool_ and pa.types.is_boolean(column.type) else column


def _described(value: Any) -> str:
    if isinstance(value, pa.Array):
        return f"a column of {value.type}"
    if isinstance(value, np.ndarray):
        shape = "" if value.ndim == 1 else f" in {value.ndim} dimensions"
        return f"an array of {value.dtype}{shape}. Give a field as batch[name], and begin a state of Floats with 0.0"
    return quoted(value)
