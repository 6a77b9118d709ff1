"""The compiled loops that find the cell of each event, and the cells of each window."""

import numpy as np

from geostreamz.events.batch import AFTER_ALL, Integers
from geostreamz.steps.base.rules import Rule


@Rule
def find_cells(
    keys: Integers,
    starts: Integers,
    found: Integers,
    table: Integers,
    weight: int,
    relink: bool,
    key: Integers,
    start: Integers,
    next_cell: Integers,
) -> int:
    """Write the cell of each key's slot and pane's start, making those that are new. Return how many had room.

    `table` is a hash table of chains of cells, of a power of two places, and one more for the chain of free cells.
    With `relink`, the chains are made first. The last three arrays are by cell.
    """

    def chain_of(slot: int, pane: int) -> int:
        return ((pane * weight >> 32) + slot) & (len(table) - 2)

    if relink:
        table[:] = -1
        for cell in range(len(start) - 1, -1, -1):
            chain = -1 if start[cell] == AFTER_ALL else chain_of(key[cell], start[cell])
            next_cell[cell], table[chain] = table[chain], cell
    for row in range(len(keys)):
        chain = chain_of(keys[row], starts[row])
        cell = table[chain]
        while cell >= 0 and (key[cell] != keys[row] or start[cell] != starts[row]):
            cell = next_cell[cell]
        if cell < 0:
            cell = table[-1]
            if cell < 0:
                return row
            table[-1], next_cell[cell], table[chain] = next_cell[cell], table[chain], cell
            key[cell], start[cell] = keys[row], starts[row]
        found[row] = cell
    return len(keys)


@Rule
def group_cells(
    cells: Integers, ranks: Integers, order: Integers, firsts: Integers, stops: Integers, count: Integers
) -> tuple[Integers, Integers, Integers, Integers, Integers]:
    """Return the cells of some windows, by window, by key and then by pane.

    Also return, for each run of one window and one key, where it begins, its window, its count and its key's rank.
    `cells` stand by pane, and a window has those from its place in `firsts` to that in `stops`. `order` sorts them by
    the `ranks` of their keys.
    """
    spans, ends = np.zeros((len(cells) + 1, 2), np.int64), np.zeros(len(firsts) + 1, np.int64)
    for window in range(len(firsts)):
        spans[stops[window], 0] += 1
        spans[firsts[window], 1] += 1
        ends[window + 1] = ends[window] + stops[window] - firsts[window]
    for place in range(1, len(cells)):  # each cell's first window, and the one after its last
        spans[place, 0] += spans[place - 1, 0]
        spans[place, 1] += spans[place - 1, 1]
    dealt = np.empty(ends[-1], np.int64)
    for place in order:
        for window in range(spans[place, 0], spans[place, 1]):
            dealt[ends[window]] = place
            ends[window] += 1
    runs, run, at = np.empty((4, len(dealt)), np.int64), -1, 0
    for window in range(len(firsts)):
        rank = -1
        while at < ends[window]:
            if ranks[dealt[at]] != rank:
                run, rank = run + 1, ranks[dealt[at]]
                runs[0, run], runs[1, run], runs[2, run], runs[3, run] = at, window, 0, rank
            dealt[at] = cells[dealt[at]]
            runs[2, run] += count[dealt[at]]
            at += 1
    return dealt, runs[0, : run + 1], runs[1, : run + 1], runs[2, : run + 1], runs[3, : run + 1]
