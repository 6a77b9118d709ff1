"""Names for values that come in a row with no names: a CSV with no header, or a JSON array."""

import re
from collections.abc import Collection

MOST_COLUMNS = 2000
_NUMBERED = re.compile(r"column_([1-9][0-9]{0,3})")


def numbered_columns(width: int) -> list[str]:
    """Return the names that inference gives."""
    return [f"column_{place}" for place in range(1, width + 1)]


def last_numbered(fields: Collection[str]) -> int:
    """Return the highest column that the fields name by number, or 0 unless they all do."""
    numbers = [_NUMBERED.fullmatch(name) for name in fields]
    return max((int(number[1]) for number in numbers if number), default=0) if all(numbers) else 0


def names_in_order(fields: Collection[str], width: int) -> list[str]:
    """Return the names of a row's values: the fields, unless there are none or they pick columns by number."""
    last = last_numbered(fields)
    return list(fields) if fields and not last else numbered_columns(max(width, last))
