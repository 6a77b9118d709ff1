"""`geostreamz` commands as real processes, with their logs."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import uuid
from pathlib import Path

from tests.scenes import until
from tests.server.client import TOKEN, Client


class Command:
    def __init__(self, *arguments):
        self._log = Path(f"{uuid.uuid4().hex}.log").absolute()
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "geostreamz", *map(str, arguments)],
                stdout=subprocess.DEVNULL,
                stderr=log,
                env=os.environ | {"GEOSTREAMZ_API_TOKEN": TOKEN},
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text(encoding="utf-8")

    def says(self, pattern, times=1):
        """Wait until the log has a pattern so many times, and return that match."""

        def found():
            ended, matches = self.process.poll() is not None, re.findall(pattern, self.log)
            assert len(matches) >= times or not ended, self.log
            return matches[times - 1 : times]

        return until(found, 90)[0]

    def api(self):
        return Client(self.says(r"The API is at (\S+)\n"))

    def child(self, name, times=1):
        """Wait until a service has started so many times, and return its process id."""
        self.says(rf"\[{name}\] started", times)
        return int(re.findall(rf"\[{name}\] its process is (\d+)", self.log)[-1])

    def end(self, number=signal.SIGTERM):
        """Signal the whole group, as systemd and a terminal do."""
        os.killpg(self.process.pid, number)
        return self.process.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
