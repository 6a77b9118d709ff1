"""Names for things that would otherwise have the same one."""

from collections.abc import Iterator
from itertools import count


def numbered(name: str) -> Iterator[str]:
    """Yield ``name``, ``name_2``, ``name_3`` and so on."""
    return (name if number == 1 else f"{name}_{number}" for number in count(1))
