"""What a task knows while another system is down."""

import time
from typing import NamedTuple

from geostreamz.contracts.link_errors import LinkError, backoff

PATIENCE_OF_A_FINITE_RUN = 30.0
"""The seconds for which a run with an end waits."""


class Outage(NamedTuple):
    """A series of failed tries to reach another system. Its times are by `time.monotonic`."""

    error: LinkError
    since: float
    failures: int
    next_try: float


def after_failure(outage: Outage | None, error: LinkError) -> Outage:
    """Return an outage with one more failure, or a new one. Each wait is longer than the last."""
    now, failures = time.monotonic(), outage.failures + 1 if outage else 1
    return Outage(error, outage.since if outage else now, failures, now + max(backoff(failures), error.wait or 0))
