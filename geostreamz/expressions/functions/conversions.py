"""`str`, `int`, `float` and `bool`, which read and write values as inputs and outputs do."""

import re

import numpy as np
import pyarrow as pa

from geostreamz.events.convert.texts import as_text
from geostreamz.events.convert.values import convert
from geostreamz.events.field import Field
from geostreamz.expressions.functions import arithmetic
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    BOOLEAN,
    DOUBLE,
    LONG,
    STRING,
    Scope,
    Term,
    Value,
    arrow,
    cast,
    checked,
    computed,
    constant,
)
from geostreamz.messages import Error

_NUMBER_FORMAT = re.compile(r"^((?:[ 0_*.]?[<>^])?[-+ ]?)(\d{0,2}[,_]?(?:\.\d\d?)?)([dfeg%]?)$")


def to_text(text: str, term: Term) -> Term:
    """Return ``str(term)``."""
    return checked(text, STRING, lambda scope, values: as_text(scope.array(values), term.field), term)


def to_long(text: str, term: Term) -> Term:
    """Return ``int(term)``. As in Python, a number loses its fraction, and text must have none."""
    return arithmetic.to_long(text, np.trunc, term) if term.is_number else converted(text, LONG, term)


def to_double(text: str, term: Term) -> Term:
    """Return ``float(term)``."""
    if term.label == "float":  # by way of its digits, so that 0.1 does not become 0.100000001
        term = to_text(text, term)
    return cast(term, DOUBLE) if term.is_number else converted(text, DOUBLE, term)


def to_boolean(text: str, term: Term) -> Term:
    """Return ``bool(term)``. A number is true unless it is zero; text must say which it is."""
    if term.is_number:
        return computed(text, BOOLEAN, arrow("not_equal"), cast(term, DOUBLE), constant(text, DOUBLE, 0.0))
    return converted(text, BOOLEAN, term)


def converted(text: str, field: Field, term: Term) -> Term:
    """Return `term` as an input would read it into `field`."""
    prefix = f"in {quote(text)}, "

    def kernel(scope: Scope, values: Value) -> Value:
        result, problems = convert(scope.array(values), field)
        if problems:
            scope.problems.append(problems.prefixed(prefix))
        return result

    return checked(text, field, kernel, term)


def format_number(text: str, term: Term, format: Term) -> Term:
    """Return a number as text, in one of Python's formats such as ``,.1f``."""
    parts = _NUMBER_FORMAT.fullmatch(spec := format.known)
    if not parts or not spec or ("." in parts[2] and parts[3] == "d"):
        raise Error(f"in {quote(text)}, {spec!r:.40} is not a number format. Write one as .1f, ,.0f, 03d or .0%.")
    if not term.is_whole or parts[3] not in ("d", "") or "." in parts[2]:
        kind = ".0f" if parts[3] == "d" else parts[3] or "f" * ("." in parts[2])
        spec = f"{parts[1]}z{parts[2]}{kind}"  # z leaves the sign off a zero

    def kernel(scope: Scope, values: Value) -> Value:
        encoded = scope.array(values).dictionary_encode()
        texts = [f"{number:{spec}}" for number in encoded.dictionary.to_pylist()]
        return pa.array(texts, pa.string()).take(encoded.indices)

    return checked(text, STRING, kernel, term)
