"""The manual's pages as blocks of code, and a reader who tries them."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

import geostreamz as gs

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *ROOT.glob("docs/**/*.md")]
    if not page.is_relative_to(ROOT / "docs/reference")
)
LOOPBACK = ("127.0.0.1", "localhost", "::1")
AIS = gs.Definition.infer(gs.sample.AIS, track_id="MMSI", time="BaseDateTime", x="LON", y="LAT")
_FIX = {
    "fields": {"id": "string", "vehicle": "string", "VesselName": "string", "x": "double", "y": "double"},
    "track_id": "id",
    "geometry": {"x": "x", "y": "y"},
}
TAKEN_AS_READ = {
    "definitions": {"ais": json.loads(AIS.to_json()), "fix": _FIX, "position": _FIX},
    "geofences": {"harbor": {"path": str(gs.sample.ZONES)}},
    "inputs": {
        "ships": {"type": "push", "definition": "ais"},
        "buses": {"type": "push", "definition": "fix"},
    },
    "steps": {"arrivals": {"type": "geofence", "from": "buses", "fences": "harbor"}},
    "outputs": {},
}
"""What a part of a service file may name without declaring it."""


class Block(NamedTuple):
    language: str
    line: int
    code: str


def blocks_of(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    return [
        Block(found[2].strip(), text.count("\n", 0, found.start()) + 1, textwrap.dedent(found[3]))
        for found in re.finditer(r"^ *(`{3,})(.*)\n([\s\S]*?)^ *\1$", text, re.MULTILINE)
    ]


class Reader:
    """Tries the blocks of one page in the working folder. A page's setting adjusts it first."""

    def __init__(self, page):
        self.page = page
        self.names = {"__name__": "__main__"}
        self.replacements = {}
        """Texts of the page, such as addresses, and what stands for each."""
        self.shell_ending = ""
        self.shell_output = ""
        self.service = None
        """That of the last YAML block."""
        self.on_yaml = self.check_service
        self._exits = contextlib.ExitStack()

    def run(self, block):
        code = block.code
        for text, stand_in in self.replacements.items():
            code = code.replace(text, stand_in)
        if block.language == "python":  # with the page's own line numbers, for a traceback
            exec(compile("\n" * block.line + code, ROOT / self.page, "exec"), self.names)
        elif block.language == "yaml":
            self.on_yaml(code)
        else:
            assert block.language == "sh", f"line {block.line}: nothing runs this block. List it in CANNOT_RUN."
            self._shell(code)

    def check_service(self, code):
        given = YAML(typ="safe").load(code)
        whole = {"name": self.page, **given}
        whole |= {section: usual | given.get(section, {}) for section, usual in TAKEN_AS_READ.items()}
        for name in [*whole["inputs"], *whole["steps"]]:
            whole["outputs"][f"all_of_{name}"] = {"type": "memory", "from": name, "last": 1000}
        YAML(typ="safe").dump(whole, Path("completed.yaml"))
        self.service = gs.Service.load("completed.yaml")
        self._exits.callback(self.service.stop)
        assert self.service.check() == []

    def _shell(self, code):
        assert set(re.findall(r"\w://([^/:\s]+)", code)) <= set(LOOPBACK)
        assert not re.search(r"\b(pip|docker|git|jupyter) ", code), "List this block in CANNOT_RUN."
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with Path("shell.log").open("w+", encoding="utf-8") as log:
            shell = subprocess.Popen(
                ["bash", "-e", "-c", code + self.shell_ending],
                stdout=log,
                stderr=log,
                env=os.environ | {"PATH": path, "no_proxy": "*"},
                start_new_session=True,
            )
            try:
                shell.wait(120)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
                shell.wait()
            log.seek(0)
            self.shell_output = log.read()
        assert shell.returncode == 0, self.shell_output

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._exits:
            for value in self.names.values():
                if isinstance(value, gs.Service):
                    value.stop()
                elif type(value).__module__.startswith("geostreamz_widgets"):
                    value.close()
