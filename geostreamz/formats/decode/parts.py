"""Records that a format reads one at a time, gathered into parts of bounded size."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from geostreamz.events.batch import Integers
from geostreamz.formats.decode.files import LONGEST_RECORD
from geostreamz.messages import Error

_MOST_RECORDS = 10_000

Record = tuple[Any, str]
"""A decoded value, or the error that refuses it, and its text."""


def in_parts(records: Iterator[Record]) -> Iterator[tuple[list[Any], list[str], Integers]]:
    """Yield values, their texts and their positions, in at least one part. An error follows what was read."""
    values: list[Any] = []
    texts: list[str] = []
    first, size, failure = 1, 0, None
    try:
        for value, text in records:
            if len(values) == _MOST_RECORDS or size > LONGEST_RECORD:
                yield values, texts, np.arange(first, first + len(values))
                first, values, texts, size = first + len(values), [], [], 0
            values.append(value)
            texts.append(text)
            size += len(text)
    except Error as error:
        failure = error
    if values or not failure:
        yield values, texts, np.arange(first, first + len(values))
    if failure:
        raise failure
