"""Functions of doubles that numpy lacks."""

import numpy as np

from geostreamz.events.batch import Floats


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
