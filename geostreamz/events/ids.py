"""The ids of visits, meetings and incidents, as text."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geostreamz.events.batch import Integers
from geostreamz.events.keys import Hashes, mix

_GROUP_BOUNDS = (0, 8, 12, 16, 20, 32)  # among the digits of a UUID


def id_texts(letter: str, ids: Integers) -> pa.Array:
    """Write each id as a letter and 16 hex digits. Without the letter, some would be read as numbers.

    >>> id_texts("v", np.array([255])).to_pylist()
    ['v00000000000000ff']
    """
    letters = np.full((len(ids), 17), ord(letter), np.uint8)
    letters[:, 1:] = np.frombuffer(ids.astype(">i8").tobytes().hex().encode(), np.uint8).reshape(-1, 16)
    return _texts(letters)


def uuid_texts(ids: Hashes) -> pa.Array:
    """Spread each id over a UUID of version 8, the kind whose bits are the maker's own."""
    octets = np.stack([ids, mix(~ids)], axis=1).astype(">u8").view(np.uint8)
    octets[:, 6], octets[:, 8] = octets[:, 6] & 0x0F | 0x80, octets[:, 8] & 0x3F | 0x80
    letters = np.full((len(ids), 36), ord("-"), np.uint8)
    digits = np.frombuffer(octets.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    for dashes, (start, stop) in enumerate(pairwise(_GROUP_BOUNDS)):
        letters[:, start + dashes : stop + dashes] = digits[:, start:stop]
    return _texts(letters)


def _texts(letters: NDArray[np.uint8]) -> pa.Array:
    offsets = np.arange(0, letters.size + 1, letters.shape[1], dtype=np.int32)
    return pa.StringArray.from_buffers(len(letters), pa.py_buffer(offsets), pa.py_buffer(letters.ravel()))
