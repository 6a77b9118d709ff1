"""What has just passed an element: its newest rows, and how long they took to get there."""

import time
from collections import deque

import numpy as np

from geostreamz.events.batch import AFTER_ALL, RECEIVED, SEQ, Batch, Integers

KEPT_ROWS = 50
_SAMPLES_OF_A_BATCH = 8
_LATENCY_SECONDS = 10
PERCENTILES = (50, 95, 99)


class LatestRows:
    """The newest rows. One thread adds to it, and any may read it."""

    def __init__(self) -> None:
        self._batches: tuple[Batch, ...] = ()

    def add(self, batch: Batch) -> None:
        """Note a batch. This copies nothing."""
        if len(batch) >= KEPT_ROWS or (
            len(batch) and self._batches and self._batches[0].definition is not batch.definition
        ):
            self._batches = (batch,)
        elif len(batch):
            kept = self._batches
            self._batches = (*kept[len(kept) >= KEPT_ROWS :], batch)

    def read(self) -> Batch | None:
        """Return the rows, oldest first, or None if there have been none."""
        tails = [each.slice(max(len(each) - KEPT_ROWS, 0), len(each), each.end) for each in self._batches]
        if not tails:
            return None
        rows = Batch.concat(tails)
        return rows.slice(max(len(rows) - KEPT_ROWS, 0), len(rows), rows.end)


class Latencies:
    """An even sample of the times from an event's receipt to its leaving an element."""

    def __init__(self) -> None:
        self._samples: deque[tuple[int, int, Integers]] = deque(maxlen=256)

    def add(self, batch: Batch) -> None:
        """Note that these rows are leaving now."""
        if len(batch):
            stride = len(batch) // _SAMPLES_OF_A_BATCH + 1
            self._samples.append((time.time_ns() // 1000, stride, batch.stamps[:, ::stride].copy()))

    def percentiles(self) -> dict[str, float | None]:
        """Return milliseconds, over the last ten seconds in which there were rows."""
        samples = list(self._samples.copy())
        samples = [each for each in samples if samples[-1][0] - each[0] <= _LATENCY_SECONDS * 1_000_000]
        names = [f"p{each}_ms" for each in PERCENTILES]
        if not samples:
            return dict.fromkeys(names)
        sizes = [stamps.shape[1] for *_, stamps in samples]
        left, weights = np.repeat([each[:2] for each in samples], sizes, axis=0).T
        stamps = np.concatenate([stamps for *_, stamps in samples], axis=1)
        received = stamps[SEQ] != AFTER_ALL  # a timer's row was never received
        if not received.any():
            return dict.fromkeys(names)
        waits = np.maximum(left - stamps[RECEIVED], 0)[received] / 1000
        found = np.percentile(waits, PERCENTILES, weights=weights[received], method="inverted_cdf")
        return dict(zip(names, found.tolist(), strict=True))
