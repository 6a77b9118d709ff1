"""The memory that all the listeners of a process have between them, for large messages that are on their way in."""

import threading
from collections import deque
from concurrent.futures import Future

LONGEST_MESSAGE = 16 << 20
SMALL_MESSAGE = 256 << 10
"""So much of a message is read without a reservation. The limit on connections bounds the sum of those."""


class Budget:
    """A number of bytes, which are granted in the order in which they are asked for. Any thread may use it."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._waiting: deque[Reservation] = deque()
        self._lock = threading.RLock()

    @property
    def is_wanted(self) -> bool:
        """Whether a reservation waits."""
        return bool(self._waiting)

    def reserve(self, size: int) -> "Reservation":
        """Ask for all that one message can need, so that those who hold some never wait for more."""
        with self._lock:
            self._waiting.append(reservation := Reservation(size))
            self._grant()
        return reservation

    def release(self, reservation: "Reservation") -> None:
        """Give the bytes back, or stop waiting for them."""
        with self._lock:
            if reservation.granted.done():
                self._free += reservation.size
            else:
                self._waiting.remove(reservation)
            self._grant()

    def _grant(self) -> None:
        while self._waiting and self._waiting[0].size <= self._free:
            self._free -= self._waiting[0].size
            self._waiting.popleft().granted.set_result(None)


class Reservation:
    """A claim on a `Budget`."""

    def __init__(self, size: int) -> None:
        self.size, self.granted = size, Future[None]()
        self.granted.set_running_or_notify_cancel()  # only `Budget.release` may end the wait


BUDGET = Budget(4 * LONGEST_MESSAGE)
