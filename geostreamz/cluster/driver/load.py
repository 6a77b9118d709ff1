"""How large a pipeline's ticks should be, going by what its rows have cost."""

# Of each worker's time. Rows that wait at the driver can go to new workers, and those that were sent cannot.
_TICK_SECONDS, _TICK_SECONDS_THAT_WAIT = 1.0, 0.15
_FIRST_ROWS, _FIRST_ROWS_THAT_WAIT = 5_000, 4
_BATCHES = 5  # for each worker. A tick costs the driver a call to each, and one back.
_MEMORY = 0.7


class RowCost:
    """The seconds of a worker's time that a row takes, going by the last few ticks."""

    def __init__(self, batch_rows: int, *, waits: bool) -> None:
        """A pipeline with a step that `waits` begins with few rows, and gives a user's function a batch at most."""
        self._batch_rows, self._waits = batch_rows, waits
        self._seconds = self._shared_seconds = self._rows = 0.0
        self._is_first_tick = True

    def add_work(self, seconds: float, *, is_shared: bool) -> None:
        """Note some work. It `is_shared` if more workers would each have less of it."""
        self._seconds, self._shared_seconds = self._seconds + seconds, self._shared_seconds + seconds * is_shared

    def add_rows(self, rows: int) -> None:
        """Note that a tick has been worked. The first is forgotten, since most of its time is not counted."""
        if rows:
            memory, self._is_first_tick = 0.0 if self._is_first_tick else _MEMORY, False
            self._seconds, self._shared_seconds = self._seconds * memory, self._shared_seconds * memory
            self._rows = (self._rows + rows) * memory

    def seconds_of(self, rows: int) -> float:
        """Return the time that one worker would need for some rows, as far as several could share it."""
        return rows * self._shared_seconds / self._rows if self._rows else 0.0

    def rows_of_a_tick(self, workers: int) -> int:
        """Return how many rows to send at once to so many workers."""
        if self._waits:
            seconds, first, most = _TICK_SECONDS_THAT_WAIT, _FIRST_ROWS_THAT_WAIT, self._batch_rows
        else:
            seconds, first, most = _TICK_SECONDS, _FIRST_ROWS, _BATCHES * self._batch_rows * workers
        rows = seconds * self._rows / self._seconds if self._rows and self._seconds else first
        return min(max(int(rows), 1) * workers, most)
