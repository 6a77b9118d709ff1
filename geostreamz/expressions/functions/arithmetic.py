"""Arithmetic on longs and doubles, in which a row that has no answer is rejected alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.events.batch import Floats
from geostreamz.events.columns import Flags
from geostreamz.expressions.syntax import quote
from geostreamz.expressions.terms import (
    DOUBLE,
    FLOAT,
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
    raw_numbers,
)
from geostreamz.messages import Error

_NUMPY: dict[str, np.ufunc] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": np.power,
}
_ARROW = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


def binary(text: str, sign: str, left: Term, right: Term) -> Term:
    """Return ``left sign right``."""
    if sign == "+" and left.label == right.label == "string":
        return computed(text, STRING, arrow("binary_join_element_wise"), left, right, constant("", STRING, ""))
    for term in (left, right):
        if not term.is_number:
            joins = sign == "+" and "string" in (left.label, right.label)
            remedy = "Use str() to join text, or float() to add numbers." if joins else _remedy(term)
            raise Error(f"in {quote(text)}, {sign} cannot take {left} and {right}. {remedy}")
    # As in Python, 2 ** -1 is 0.5, so a power is a long only when its exponent cannot be negative.
    may_be_fraction = sign == "/" or (sign == "**" and (right.known is None or right.known < 0))
    field = LONG if left.is_whole and right.is_whole and not may_be_fraction else DOUBLE
    kernel = _careful(text, sign)
    if sign in _ARROW:
        kernel = (_quick_longs if field is LONG else _quick_doubles)(_ARROW[sign], kernel)
    return checked(text, field, kernel, cast(left, field), cast(right, field))


def signed(text: str, name: str, term: Term) -> Term:
    """Return the Arrow function ``negate`` or ``abs`` of a number. A float stays a float."""
    require_number(text, term)
    if not term.is_whole:
        return computed(text, FLOAT if term.label == "float" else DOUBLE, arrow(name), term)
    function = arrow(name)

    def kernel(scope: Scope, value: Value) -> Value:
        (numbers,), missing = scope.numbers(value)
        scope.reject((numbers == -(2**63)) & ~missing, _overflow(text))
        return function(value)

    return checked(text, LONG, kernel, cast(term, LONG))


def on_doubles(text: str, function: Callable[..., NDArray[Any]], *terms: Term) -> Term:
    """Return a numpy function of numbers, as a double. A result that is not finite rejects its row."""

    def kernel(scope: Scope, *values: Value) -> Value:
        numbers, missing = scope.numbers(*values)
        with np.errstate(all="ignore"):
            result = function(*numbers)
        return finite(scope, text, result, missing)

    return checked(text, DOUBLE, kernel, *(cast(term, DOUBLE) for term in terms))


def to_long(text: str, rounding: np.ufunc, term: Term) -> Term:
    """Return a number as a long, rounded by a numpy function."""
    if term.is_whole:
        return cast(term, LONG)

    def kernel(scope: Scope, value: Value) -> Value:
        (numbers,), missing = scope.numbers(value)
        with np.errstate(all="ignore"):
            rounded = rounding(numbers)
            fits = (rounded >= -(2.0**63)) & (rounded < 2.0**63)
            return _sound(scope, rounded.astype(np.int64), missing, ~fits, _overflow(text))

    return checked(text, LONG, kernel, cast(term, DOUBLE))


def rounded(text: str, term: Term, digits: int) -> Term:
    """Return a number rounded to `digits` decimal places. Halves go to the even neighbour."""
    if not term.is_whole:
        # Doubles this large have no digit to lose, and scaling them could overflow.
        return on_doubles(text, lambda x: np.where(abs(x) < 2.0**53 / 10.0**digits, x.round(digits), x), term)
    if digits >= 0:
        return cast(term, LONG)
    unit = 10**-digits

    def count_units(scope: Scope, value: Value) -> Value:
        (numbers,), missing = scope.numbers(value)
        units, rest = np.divmod(numbers, unit)
        return pa.array(units + (2 * rest + units % 2 > unit), mask=missing)

    return binary(text, "*", checked(text, LONG, count_units, cast(term, LONG)), constant(text, LONG, unit))


def finite(scope: Scope, text: str, doubles: NDArray[Any], missing: Flags) -> pa.Array:
    """Return doubles as a column, and reject the rows of those that are not finite."""
    return _sound(scope, doubles, missing, ~np.isfinite(doubles), _not_finite(text))


def unwrapped(scope: Scope, text: str, longs: NDArray[Any], doubles: NDArray[Any], missing: Flags) -> pa.Array:
    """Return longs as a column, and reject those that overflowed, given the same results as `doubles`."""
    # A long that wrapped round is 2**64 or more from the truth, which doubles come close to.
    return _sound(scope, longs, missing, abs(doubles - longs) > 2.0**62, _overflow(text))


def require_number(text: str, term: Term) -> None:
    """Raise `Error` unless `term` is a number."""
    if not term.is_number:
        raise Error(f"in {quote(text)}, {term} is not a number. {_remedy(term)}")


def _remedy(term: Term) -> str:
    if term.field.many:
        return "Take an item with `list[0]`, or count them with len()."
    converters = {
        "string": "Convert text with float().",
        "boolean": "Convert a boolean with int().",
        "date": "Move a date with add_time(date, 10, 'minutes'), or measure with time_between(start, end).",
    }
    return converters.get(term.label, "Arithmetic is for numbers.")


def _quick_longs(name: str, careful: Callable[..., Value]) -> Callable[..., Value]:
    function = arrow(f"{name}_checked")

    def kernel(scope: Scope, left: Value, right: Value) -> Value:
        try:
            return function(left, right)
        except pa.ArrowInvalid:
            return careful(scope, left, right)

    return kernel


def _quick_doubles(name: str, careful: Callable[..., Value]) -> Callable[..., Value]:
    function = arrow(name)

    def kernel(scope: Scope, left: Value, right: Value) -> Value:
        try:
            result = scope.array(function(left, right))
        except pa.ArrowInvalid:  # Arrow refuses the whole column for one zero divisor
            return careful(scope, left, right)
        return result if np.isfinite(raw_numbers(result)).all() else careful(scope, left, right)

    return kernel


def _careful(text: str, sign: str) -> Callable[..., Value]:
    """Return a kernel that finds which rows have no answer."""
    function = _NUMPY[sign]
    by_zero, overflow, not_finite = f"division by zero in {quote(text)}.", _overflow(text), _not_finite(text)

    def kernel(scope: Scope, *values: Value) -> Value:
        (left, right), missing = scope.numbers(*values)
        with np.errstate(all="ignore"):
            if sign in ("/", "//", "%", "**"):
                zero = (left == 0) & (right < 0) if sign == "**" else right == 0
                scope.reject(zero & ~missing, by_zero)
                missing |= zero
            # np.power's vector code for doubles differs from Python in the last digit on some processors.
            result = (np.float_power if sign == "**" and left.dtype == np.float64 else function)(left, right)
            if result.dtype == np.float64:
                return _sound(scope, result, missing, ~np.isfinite(result), not_finite)
            if sign not in ("//", "%"):
                return unwrapped(scope, text, result, function(left, right, dtype=np.float64), missing)
        return _sound(scope, result, missing, (left == -(2**63)) & (right == -1) & (sign == "//"), overflow)

    return kernel


def _sound(scope: Scope, result: NDArray[Any], missing: Flags, wrong: Flags, reason: str) -> pa.Array:
    scope.reject(wrong & ~missing, reason)
    null = missing | wrong
    return pa.array(result, mask=null if null.any() else None)


def _overflow(text: str) -> str:
    return f"overflow in {quote(text)}: the result does not fit a long."


def _not_finite(text: str) -> str:
    return f"the result of {quote(text)} is not a finite number."


def remainder(x: Floats, y: Floats) -> Floats:
    """Return what is left of `x` after the nearest multiple of `y`, or of two as near, the even one."""
    size = abs(y)
    rest = np.fmod(abs(x), 2 * size)
    past_half = 2 * rest > size
    rest = np.where(past_half, rest - size, rest)
    rest = np.where(past_half & (2 * rest >= size), rest - size, rest)
    return np.where(np.signbit(x), -rest, rest)


def exponent(x: Floats) -> Floats:
    """Return the power of two in `x`, as IEEE 754 stores it: -1023 for zero."""
    return ((x.view(np.int64) >> 52 & 0x7FF) - 1023).astype(np.float64)


def scaled(x: Floats, powers: Floats) -> Floats:
    """Return `x` times two to a whole power."""
    return np.ldexp(x, powers.clip(-5000, 5000).astype(np.int32))
