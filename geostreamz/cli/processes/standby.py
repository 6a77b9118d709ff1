"""One ``run`` at a time has a state folder, also while its service is stopped or is being restarted."""

import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from geostreamz.cli.running import Signals
from geostreamz.storage.folder import RUN_LOCK, InUseError, lock

_LOOK_SECONDS = 0.2
_log = logging.getLogger(__name__)


def claim(folders: Sequence[Path]) -> ExitStack:
    """Take all the folders or none, until what is returned is closed or the process dies."""
    with ExitStack() as held:
        for folder in sorted(folders):
            held.callback(lock(folder, RUN_LOCK).release)
            lock(folder).release()  # a notebook may have it, or a child whose parent has died
        return held.pop_all()


def stand_by(folders: Sequence[Path], signals: Signals) -> ExitStack | None:
    """Wait until the folders can be claimed. Return None if a signal comes first."""
    waited = False
    while not signals.received:
        try:
            held = claim(folders)
        except InUseError:
            if not waited:
                _log.info("standing by, while another copy has %s.", ", ".join(map(str, folders)))
            waited = True
            time.sleep(_LOOK_SECONDS)
        else:
            if waited:
                _log.warning("the other copy has ended, so this one takes over.")
            return held
    return None
