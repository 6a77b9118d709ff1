"""A value that may be slow to make, for a widget that must not wait for it."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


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
