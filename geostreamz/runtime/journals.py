"""The journals of a state folder, as a start finds them."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from geostreamz.events.batch import NO_TIME
from geostreamz.runtime.playhead import Playhead
from geostreamz.storage.entries import whole
from geostreamz.storage.ledger import clocks_of
from geostreamz.storage.log import Place, read_log


@dataclass
class Journal:
    """The journal of one live input."""

    folder: Path
    saved: dict[str, Any]
    """Its part of the last checkpoint."""
    input: str | None = None
    source: str | None = None
    """The digest of the options that it was last written under."""
    rows: int = 0
    """The records past the checkpoint."""
    position: Any = None
    """Where the source goes on, in JSON, after the digest of the options for which that holds."""
    inferred: Any = None
    is_down: bool = False
    last_stamp: int = 0
    stopped_at: int = 0
    """From when, and until when, its service did not run."""
    started_at: int = 0

    @classmethod
    def new(cls, state: Path, name: str | None = None) -> "Journal":
        """Return one that no checkpoint has been taken of."""
        saved = {**Playhead.at_start(), "clock": NO_TIME, "seq": 0, "inferred": None}
        return cls(state / "journals" / (name or uuid.uuid4().hex), saved)

    @property
    def name(self) -> str:
        """The name of its folder."""
        return self.folder.name

    def survey(self, saved: Mapping[str, Any] | None) -> None:
        """Read and check all that lies past a checkpoint."""
        self.saved = saved = dict(saved or self.saved)
        self.input, self.source = saved.get("name"), saved.get("source")
        self.position, self.inferred = saved["position"], saved["inferred"]
        self.is_down, self.last_stamp = saved["down_since"] is not None, max(saved["reached"], saved["clock"])
        for (facts, tables), _, _ in read_log(self.folder, Place(*saved["place"])):
            self.position = facts.get("position", self.position)
            self.input, self.source, self.inferred = facts["input"], facts["source"], facts.get("inferred")
            self.is_down = {"down": True, "up": False}.get(facts["kind"], self.is_down)
            self.last_stamp = max(self.last_stamp, facts["last"])
            if tables:
                self.rows += int(np.count_nonzero(clocks_of(whole(tables["records"])) > saved["reached"]))

    def remove(self) -> None:
        """Remove it from the disk."""
        shutil.rmtree(self.folder, ignore_errors=True)


def find_journals(state: Path, checkpoint: Mapping[str, Any]) -> list[Journal]:
    """Return every journal that is not retired. One may be newer than the checkpoint."""
    parts = {each["journal"]: each for each in checkpoint.get("elements", ()) if "journal" in each}
    names = {*parts, *(path.name for path in state.glob("journals/*"))}
    journals = [Journal.new(state, name) for name in sorted(names - set(checkpoint.get("retired", ())))]
    for journal in journals:
        journal.survey(parts.get(journal.name))
    for name in checkpoint.get("retired", ()):
        Journal.new(state, Path(name).name).remove()
    return journals
