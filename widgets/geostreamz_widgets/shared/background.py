"""A value that may be slow to make, for a widget that must not wait for it."""

import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")
_SHARE_OF_TIME = 0.05


class BackgroundValue(Generic[_Value]):
    """A value that is made in a thread, one at a time. The timer's thread asks for it."""

    def __init__(self, first: _Value, on_ready: Callable[[], None]) -> None:
        self._on_ready = on_ready
        self._is_making = False
        self._made: tuple[object, _Value] = object(), first

    def get(self, wanted: object, make: Callable[[], _Value]) -> tuple[bool, _Value]:
        """Return whether the last value is that `wanted`, and that value. If not, call `make`, which must not raise."""
        made_for, value = self._made
        if not (is_current := made_for == wanted) and not self._is_making:
            self._is_making = True
            threading.Thread(target=self._make, args=[wanted, make], name="geostreamz preview", daemon=True).start()
        return is_current, value

    def _make(self, wanted: object, make: Callable[[], _Value]) -> None:
        try:
            self._made = wanted, make()
        finally:
            self._is_making = False
            self._on_ready()


class RenewedValue(Generic[_Value]):
    """A background value that is made anew every so many seconds, or less often if that takes long."""

    def __init__(self, first: _Value, make: Callable[[], _Value], seconds: float, on_ready: Callable[[], None]) -> None:
        """`make` must not raise."""
        self._value, self._make, self._seconds = BackgroundValue(first, on_ready), make, seconds
        self.turn, self._next_at = 0, 0.0

    def get(self) -> _Value:
        """Return the last value, and begin the next if it is due."""
        if time.monotonic() >= self._next_at:
            self.turn, self._next_at = self.turn + 1, math.inf
        return self._value.get(self.turn, self._timed)[1]

    def renew(self) -> None:
        """Have the next `get` begin another."""
        self.turn += 1

    def _timed(self) -> _Value:
        began = time.monotonic()
        try:
            return self._make()
        finally:
            self._next_at = began + max(self._seconds, (time.monotonic() - began) / _SHARE_OF_TIME)
