"""The memory that all the listeners of a process have between them, for messages that are on their way in."""

import threading
from concurrent.futures import Future

LONGEST_MESSAGE = 16 << 20
SMALL_MESSAGE = 16 << 10
"""So much of a message never waits. The limit on connections bounds the sum of those."""


class BudgetClaim:
    """The bytes that one message holds of a `Budget`, whose lock guards it."""

    def __init__(self) -> None:
        self.size = self.wanted = 0
        self.granted: Future[None] | None = None
        """What it waits for, while it does."""


class Budget:
    """A number of bytes, of which each message holds as many as have come. Any thread may use it.

    Once those are gone, every message may be waiting for more. So a few, the furthest on, are read to their ends
    outside the budget.
    """

    def __init__(self, size: int, most_outside: int) -> None:
        self._free, self._most_outside = size, most_outside
        self._claims: dict[BudgetClaim, None] = {}  # the oldest first
        self._waiting: set[BudgetClaim] = set()
        self._outside: set[BudgetClaim] = set()
        self._lock = threading.RLock()

    @property
    def is_wanted(self) -> bool:
        """Whether a claim waits."""
        return bool(self._waiting)

    def grow(self, claim: BudgetClaim, size: int) -> Future[None] | None:
        """Ask to hold so many bytes in all. Return what to wait for before more is read, unless there is no need."""
        if size <= SMALL_MESSAGE:
            return None
        with self._lock:
            claim.wanted = size
            if claim.granted or claim in self._outside:
                return claim.granted
            self._claims[claim] = None
            if self._take(claim):
                return None
            claim.granted = Future()
            claim.granted.set_running_or_notify_cancel()  # only the budget may end the wait
            self._waiting.add(claim)
            if len(self._outside) < self._most_outside:
                self._grant()
            return claim.granted

    def release(self, claim: BudgetClaim) -> None:
        """Give the bytes back, and stop waiting for more. The claim may then be used for another message."""
        if not claim.wanted:
            return
        with self._lock:
            self._free += claim.size
            claim.size, claim.wanted, claim.granted = 0, 0, None
            self._claims.pop(claim, None)
            self._waiting.discard(claim)
            self._outside.discard(claim)
            self._grant()

    def _take(self, claim: BudgetClaim) -> bool:
        """A message leaves as much free as it holds, so that large ones do not shut out smaller."""
        if fits := self._free - (claim.wanted - claim.size) >= claim.wanted:
            self._free, claim.size = self._free - (claim.wanted - claim.size), claim.wanted
        return fits

    def _grant(self) -> None:
        while self._waiting and len(self._outside) < self._most_outside:
            self._outside.add(claim := max(self._waiting, key=lambda waiting: waiting.wanted))
            self._free, claim.size = self._free + claim.size, 0
            self._wake(claim)
        for claim in list(self._claims) if self._waiting else ():
            if self._free <= SMALL_MESSAGE:
                return
            if claim.granted and self._take(claim):
                self._wake(claim)

    def _wake(self, claim: BudgetClaim) -> None:
        granted, claim.granted = claim.granted, None
        self._waiting.remove(claim)
        assert granted is not None
        granted.set_result(None)


BUDGET = Budget(2 * LONGEST_MESSAGE, most_outside=3)
