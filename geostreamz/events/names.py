"""Finding a definition's fields among the names that a source uses."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any


def can_name_a_field(name: str) -> bool:
    """Tell whether a name is text that Arrow can hold. JSON can spell half of a character, as in ``\\ud800``."""
    return bool(name) and name.encode(errors="replace").decode() == name


def folded(name: Any) -> str:
    """Return a name without its letter case, surrounding spaces, or the ``# `` of a commented header."""
    return str(name).strip().removeprefix("# ").strip().casefold()


def splits(path: str) -> Iterator[tuple[str, str]]:
    """Yield what stands before and after each dot of a name, the last dot first.

    >>> list(splits("a.b.c"))
    [('a.b', 'c'), ('a', 'b.c')]
    """
    at = len(path)
    while (at := path.rfind(".", 0, at)) > 0:
        yield path[:at], path[at + 1 :]


def spellings(wanted: Collection[str], found: Iterable[Any]) -> dict[str, list[Any]]:
    """Return, for each wanted name, the found names that may stand for it. An exact match comes first."""
    counts = Counter(map(folded, wanted))
    by_folded = {folded(name): name for name in wanted if counts[folded(name)] == 1}
    matches: dict[str, list[Any]] = {name: [] for name in wanted}
    for name in found:
        if name in matches:
            matches[name].insert(0, name)
        elif folded(name) in by_folded:
            matches[by_folded[folded(name)]].append(name)
    return matches


def match_names(wanted: Collection[str], found: Iterable[Any]) -> dict[str, Any]:
    """Return the found name for each wanted one that has an exact match, or just one loose match."""
    return {name: names[0] for name, names in spellings(wanted, found).items() if len(names) == 1 or name in names[:1]}


def values_under(records: Sequence[Mapping[Any, Any]], name: str, keys: Sequence[Any]) -> list[Any]:
    """Return each record's value for the field `name`, which `keys` are the spellings of."""
    if len(keys) < 2:
        key = keys[0] if keys else name
        return [record.get(key) for record in records]

    def value(record: Mapping[Any, Any]) -> Any:
        present = [key for key in keys if key in record]
        return record[present[0]] if len(present) == 1 else record.get(name)

    return [value(record) for record in records]
