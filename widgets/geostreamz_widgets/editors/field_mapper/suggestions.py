"""Which source field a target field probably wants, by name and type."""

import difflib
import re

import geostreamz as gs

_ALIKE = (
    ("x", "lon", "lng", "long", "longitude"),
    ("y", "lat", "latitude"),
    ("z", "alt", "altitude", "elevation", "height"),
    ("speed", "sog", "velocity"),
    ("course", "cog", "bearing"),
    ("time", "timestamp", "datetime"),
)
_MEANING = {word: words[0] for words in _ALIKE for word in words}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_LEAST_LIKENESS = 0.75
_MOST_TRIED = 5


def likely_sources(source: gs.Definition, target: gs.Definition) -> dict[str, str]:
    """Return, by target field, the source field of the likest name that converts to it.

    >>> likely_sources(gs.Definition(fields={"VesselName": "string"}), gs.Definition(fields={"name": "string"}))
    {'name': 'VesselName'}
    """
    words = {name: _words(name) for name in source.fields}
    found = {}
    for name in [name for name in target.fields if name not in source]:
        wanted, ranked = _words(name), []
        likeness = {candidate: _likeness(wanted, words[candidate]) for candidate in source.fields}
        for candidate in sorted(likeness, key=likeness.__getitem__, reverse=True)[:_MOST_TRIED]:
            if likeness[candidate] >= _LEAST_LIKENESS:
                origin = gs.steps.MapFields(fields={name: candidate}, to=target.keeping([name])).origins(source)[name]
                if not origin.problem:
                    fit = 0.1 * (source[candidate].label == target[name].label) - 0.05 * bool(origin.loss)
                    ranked.append((likeness[candidate] + fit, candidate))
        if ranked:
            found[name] = max(ranked, key=lambda pair: pair[0])[1]
    return found


def _words(name: str) -> list[str]:
    return [_MEANING.get(word.casefold(), word.casefold()) for word in _WORD.findall(name)] or [name]


def _likeness(ours: list[str], theirs: list[str]) -> float:
    matcher = difflib.SequenceMatcher(None, "".join(ours), "".join(theirs))
    spelling = matcher.ratio() if matcher.quick_ratio() >= _LEAST_LIKENESS else 0.0
    return max(spelling, 0.8 * (set(ours) <= set(theirs) or set(theirs) <= set(ours)))
