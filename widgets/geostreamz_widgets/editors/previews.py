"""Rows to try an edit on, got without a word in the notebook."""

import contextlib
import logging
import threading
from collections.abc import Iterator

import pandas as pd

import geostreamz as gs
from geostreamz.extension import AnyFlow

RECORDS = 1_000
_log = logging.getLogger("geostreamz")


def preview(flow: AnyFlow, records: int = RECORDS) -> pd.DataFrame:
    """Return some rows of a flow: from the start of its inputs, else the newest that have passed."""
    with kept_notices():
        rows = flow.preview(records)
    if rows.empty and flow.definition:
        with contextlib.suppress(gs.Error):
            latest = flow.service.latest(flow.name)
            return latest if list(latest.columns) == list(flow.definition.fields) else rows
    return rows


@contextlib.contextmanager
def kept_notices() -> Iterator[list[str]]:
    """Collect this thread's notices, which would otherwise show under whichever cell ran last."""
    notices: list[str] = []
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            notices.append(record.getMessage())
        return record.thread != thread

    _log.addFilter(passes)
    try:
        yield notices
    finally:
        _log.removeFilter(passes)
