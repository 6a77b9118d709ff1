"""Names for those who are connected to a listener."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, count


class ClientNames:
    """A sender is named by its address, without the port, so that it keeps its name when it connects again."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __len__(self) -> int:
        return len(self._taken)

    @contextmanager
    def named(self, address: str | None) -> Iterator[str]:
        """Hold a name for one connection. Those that share an address at one time are numbered."""
        names = chain([address or "unknown"], (f"{address or 'unknown'} #{number}" for number in count(2)))
        self._taken.add(name := next(each for each in names if each not in self._taken))
        try:
            yield name
        finally:
            self._taken.remove(name)
