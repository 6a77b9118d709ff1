"""Regular expressions. They run on RE2, which never backtracks."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.columns import flags, null_where
from geostreamz.expressions.functions.strings import MOST_BYTES_ADDED, byte_lengths, too_much_added
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import BOOLEAN, STRING, Scope, Term, Value, arrow, checked, computed
from geostreamz.messages import Error

MOST_BYTES_REPLACED = 10_000
MOST_GROUP = 7
_ESCAPE = re.compile(r"(?s)\\(.)")
_PROBE = pa.array([""])


def matches(text: str, whole: Term, pattern: Term) -> Term:
    """Tell whether the pattern covers all of `whole`."""
    anchored = _checked(text, pattern, r"\A(?:", r")\z")
    return computed(text, BOOLEAN, arrow("match_substring_regex", pc.MatchSubstringOptions(anchored)), whole)


def extract(text: str, whole: Term, pattern: Term, group: Term | None = None) -> Term:
    """Return a group of the first match: the first unless set, or all of the match if there is none."""
    # Arrow's own extraction wants every group named. So replace all of the text by the group.
    covering = _checked(text, pattern, r"\A(?s:.*?)(", r")(?s:.*)")
    number = group.known if group else min(_groups(pattern.known), 1)
    _check_group(text, pattern, number)

    def kernel(scope: Scope, values: Value) -> Value:
        values = scope.array(values)
        found = null_where(values, ~flags(pc.match_substring_regex(values, pattern.known)))
        return pc.replace_substring_regex(found, covering, rf"\{number + 1}")

    return checked(text, STRING, kernel, whole)


def replace_all(text: str, whole: Term, pattern: Term, new: Term) -> Term:
    """Return `whole` with each match replaced."""
    references = _references(text, pattern, new)
    reason = f"{quote(text)} takes text of up to {MOST_BYTES_REPLACED:,} bytes."

    def bounded(scope: Scope, values: Value) -> Value:
        # Each search takes linear time, but there may be one for every character.
        too_long = byte_lengths(values := scope.array(values)) > MOST_BYTES_REPLACED
        scope.reject(too_long, reason)
        return null_where(values, too_long)

    return _replaced(text, checked(text, STRING, bounded, whole), pattern.known, new.known, references)


def replace_first(text: str, whole: Term, pattern: Term, new: Term) -> Term:
    """Return `whole` with its first match replaced."""
    references = _references(text, pattern, new)
    # Arrow's max_replacements matches a second time, out of context, which misleads ^ and \b.
    shifted = _ESCAPE.sub(lambda found: rf"\{int(found[1]) + 2}" if found[1].isdigit() else found[0], new.known)
    return _replaced(text, whole, _checked(text, pattern, r"\A((?s:.*?))(", ")"), r"\1" + shifted, references)


def _replaced(text: str, whole: Term, pattern: str, new: str, references: int) -> Term:
    size, copies = len(new.encode()), max(references - 1, 0)

    def kernel(scope: Scope, values: Value) -> Value:
        lengths = byte_lengths(values := scope.array(values))
        wrong = (lengths + 1) * size > MOST_BYTES_ADDED
        if len(rows := np.flatnonzero(wrong)):
            rest, marked = (
                byte_lengths(pc.replace_substring_regex(values.take(rows), pattern, mark)) for mark in ("", "x")
            )
            wrong[rows] = (marked - rest) * size + copies * (lengths[rows] - rest) > MOST_BYTES_ADDED
            scope.reject(wrong, too_much_added(text))
        return pc.replace_substring_regex(null_where(values, wrong), pattern, new)

    return checked(text, STRING, kernel, whole)


def _checked(text: str, pattern: Term, before: str = "", after: str = "") -> str:
    """Return the pattern between two others, or raise `Error` with what is wrong with it."""
    _require_raw(text, pattern)
    if "C" in _ESCAPE.findall(pattern.known):
        raise Error(rf"in {quote(text)}, \C could cut a character in two. Write a dot.")
    try:
        # Tried bare first: inside our brackets, a stray bracket of its own could pair up.
        for variant in (pattern.known, before + pattern.known + after):
            pc.match_substring_regex(_PROBE, variant)
    except pa.ArrowInvalid as error:
        reason = str(error).removeprefix("Invalid regular expression: ")[:80]
        raise Error(
            f"in {quote(text)}, the pattern is not valid ({reason}). RE2 has no look-around or back-references."
        ) from None
    return f"{before}{pattern.known}{after}"


def _references(text: str, pattern: Term, new: Term) -> int:
    """Check a replacement, and return how many groups it copies."""
    _checked(text, pattern)
    _require_raw(text, new)
    if not re.fullmatch(r"(?:[^\\]|\\[0-9\\])*", new.known):
        raise Error(
            rf"in {quote(text)}, a backslash in the new text goes before a group's number or another backslash."
        )
    numbers = [int(escape) for escape in _ESCAPE.findall(new.known) if escape.isdigit()]
    _check_group(text, pattern, max(numbers, default=0))
    return len(numbers)


def _require_raw(text: str, term: Term) -> None:
    if re.search(r"[\x00-\x08]", term.known):
        raise Error(rf"in {quote(text)}, \b or \1 was read as a control character. Put r before the quote: r'\1'.")


def _check_group(text: str, pattern: Term, number: int) -> None:
    if not 0 <= number <= (groups := _groups(pattern.known)):
        raise Error(f"in {quote(text)}, there is no group {number}. Choose from 0 to {groups}.")


def _groups(pattern: str) -> int:
    """Return how many groups can be referred to. RE2 refuses a replacement that names one too many."""
    for number in range(MOST_GROUP):
        try:
            pc.replace_substring_regex(_PROBE, pattern, rf"\{number + 1}")
        except pa.ArrowInvalid:
            return number
    return MOST_GROUP
