"""Searching and replacing in text."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import BOOLEAN, STRING, Mask, Scope, Term, Value, arrow, checked, computed
from geostreamz.messages import Error

MOST_BYTES_ADDED = 10_000
_NO_TEXT = pa.scalar(None, pa.string())


def _search(in_arrow: str, in_numpy: Callable[[Any, Any], Mask]) -> Callable[[str, Term, Term], Term]:
    def by_row(scope: Scope, *values: Value) -> Value:
        # Arrow searches for one part in all rows; numpy can take another part in each.
        whole, part = map(scope.array, values)
        texts = (
            side.fill_null("").to_numpy(zero_copy_only=False).astype(np.dtypes.StringDType()) for side in (whole, part)
        )
        return pa.array(in_numpy(*texts), mask=scope.mask(pc.or_(whole.is_null(), part.is_null())))

    def build(text: str, whole: Term, part: Term) -> Term:
        if part.known is None:
            return checked(text, BOOLEAN, by_row, whole, part)
        return computed(text, BOOLEAN, arrow(in_arrow, pc.MatchSubstringOptions(part.known)), whole)

    return build


contains = _search("match_substring", lambda whole, part: np.strings.find(whole, part) >= 0)
startswith = _search("starts_with", np.strings.startswith)
endswith = _search("ends_with", np.strings.endswith)


def replace(text: str, whole: Term, old: Term, new: Term) -> Term:
    """Return `whole` with each `old` replaced by `new`."""
    if not old.known or new.known is None:
        raise Error(f"in {quote(text)}, the old and new text must be written out, and the old not be empty.")
    substitute = arrow("replace_substring", pc.ReplaceSubstringOptions(old.known, new.known))
    growth = len(new.known.encode()) - len(old.known.encode())
    if growth <= 0:
        return computed(text, STRING, substitute, whole)
    count = arrow("count_substring", pc.MatchSubstringOptions(old.known))
    most = pa.scalar(MOST_BYTES_ADDED // growth, pa.int32())
    reason = f"{quote(text)} would add more than {MOST_BYTES_ADDED:,} bytes"

    def kernel(scope: Scope, values: Value) -> Value:
        # Without a limit, each of several nested calls would multiply the length.
        too_many = pc.greater(count(values), most)
        wrong = scope.mask(too_many)
        scope.reject(wrong, reason)
        return substitute(pc.if_else(too_many, _NO_TEXT, values) if wrong.any() else values)

    return checked(text, STRING, kernel, whole)
