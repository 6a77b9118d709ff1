"""Fills a layer's empty spatial index at one go, which costs a fraction of adding its features one by one.

It writes the three tables in which SQLite keeps an R*Tree (sqlite.org/rtree.html, "Shadow Tables").
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.sqlite_process import quoted

_CELL = np.dtype([("id", ">i8"), ("box", ">f4", 4)])  # west, east, south, north
FEATURES_AT_ONCE = 50_000
_ROOT = 1


def fill(database: Database, index: str, layer: str, geometry: str) -> None:
    """Index the features of a layer, all of whose geometries have envelopes."""
    tree = _Tree(database, index)
    cells = np.concatenate([np.empty(0, _CELL), *(tree.packed(some, 0) for some in _boxes(database, layer, geometry))])
    depth = 1
    while len(cells) > tree.capacity:
        cells, depth = tree.packed(cells, depth), depth + 1
    if len(cells):
        tree.write([cells], [_ROOT], depth)


def _boxes(database: Database, layer: str, geometry: str) -> Iterator[Any]:
    features = f"SELECT _rowid_, substr({quoted(geometry)}, 9, 32) FROM {quoted(layer)}"
    some = f"{features} WHERE _rowid_ > ? AND {quoted(geometry)} NOTNULL ORDER BY _rowid_ LIMIT {FEATURES_AT_ONCE}"
    last = 0
    while rows := database.query(some, last):
        exact = np.frombuffer(b"".join([row[1] for row in rows]), "<f8").reshape(-1, 4)
        cells, last = np.empty(len(rows), _CELL), rows[-1][0]
        outwards = np.array([-np.inf, np.inf] * 2, np.float32)
        with np.errstate(over="ignore"):
            boxes = exact.astype(np.float32)
        is_inside = np.where(outwards < 0, boxes > exact, boxes < exact)
        cells["id"], cells["box"] = [row[0] for row in rows], np.where(is_inside, np.nextafter(boxes, outwards), boxes)
        yield cells


class _Tree:
    """The nodes of an index, written from the leaves up."""

    def __init__(self, database: Database, index: str) -> None:
        self._database, self._index, self._last = database, index, _ROOT
        ((self._size,),) = database.query(f"SELECT length(data) FROM {quoted(index + '_node')}")
        self.capacity = (self._size - 4) // _CELL.itemsize

    def packed(self, cells: Any, depth: int) -> Any:
        """Write cells as nodes of neighbours, by strips from west to east. Return a cell for each node."""
        strip = self.capacity * math.ceil(math.sqrt(len(cells) / self.capacity))
        cells = cells[np.argsort(cells["box"][:, 0].astype(np.float32))]
        cells = cells[np.lexsort([cells["box"][:, 2].astype(np.float32), np.arange(len(cells)) // strip])]
        starts = np.arange(0, len(cells), self.capacity)
        above = np.empty(len(starts), _CELL)
        above["id"], self._last = self._last + 1 + np.arange(len(starts)), self._last + len(starts)
        above["box"][:, ::2] = np.minimum.reduceat(cells["box"][:, ::2], starts)
        above["box"][:, 1::2] = np.maximum.reduceat(cells["box"][:, 1::2], starts)
        self.write(np.split(cells, starts[1:]), above["id"].tolist(), depth)
        return above

    def write(self, nodes: list[Any], numbers: list[int], depth: int) -> None:
        """Store nodes at this height above the leaves, and which of them holds each cell. Only the root states it."""
        stated = (depth if numbers == [_ROOT] else 0).to_bytes(2)
        blobs = [
            (stated + len(node).to_bytes(2) + node.astype(_CELL).tobytes()).ljust(self._size, b"\0") for node in nodes
        ]
        held, holders = np.concatenate([node["id"] for node in nodes]), np.repeat(numbers, list(map(len, nodes)))
        order = np.argsort(held)
        self._database.insert(
            {
                f"{self._index}_node": [numbers, blobs],
                f"{self._index}_{'parent' if depth else 'rowid'}": [held[order].tolist(), holders[order].tolist()],
            }
        )
