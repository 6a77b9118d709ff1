"""The journals of a state folder, as a start finds them."""

import shutil
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from geostreamz.events.batch import NO_TIME
from geostreamz.storage.entries import Entry, whole
from geostreamz.storage.files import sync
from geostreamz.storage.log import Log, LogOffset, read_log
from geostreamz.storage.record_table import clocks_of, with_clocks


@dataclass
class Journal:
    """The journal of one live input, as it was found on the disk."""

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
    """From when its service did not run."""
    copied: dict[str, LogOffset] = field(default_factory=dict)
    """How far it holds each journal that it began to absorb."""

    @classmethod
    def new(cls, state: Path, name: str | None = None) -> "Journal":
        """Return one that no checkpoint has been taken of."""
        return cls(state / "journals" / (name or uuid.uuid4().hex), cls.unused())

    @staticmethod
    def unused() -> dict[str, Any]:
        """Return what a source's part of a checkpoint would be before its first record."""
        unset = dict.fromkeys(("position", "down_since", "inferred"))
        return {"place": LogOffset(), "reached": 0, "clock": NO_TIME, "seq": 0, **unset}

    @property
    def name(self) -> str:
        """The name of its folder."""
        return self.folder.name

    def survey(self, saved: Mapping[str, Any] | None) -> None:
        """Read and check all that lies past a checkpoint."""
        self.saved = saved = dict(saved or self.saved)
        self.input, self.source, self.rows = saved.get("name"), saved.get("source"), 0
        self.position, self.inferred = saved["position"], saved["inferred"]
        self.is_down, self.last_stamp = saved["down_since"] is not None, max(saved["reached"], saved["clock"])
        for (metadata, tables, post), _, _ in read_log(self.folder, LogOffset(*saved["place"])):
            self.position = metadata.get("position", self.position)
            self.input, self.source, self.inferred = metadata["input"], metadata["source"], metadata.get("inferred")
            self.is_down = {"down": True, "up": False}.get(metadata["kind"], self.is_down)
            self.last_stamp = max(self.last_stamp, metadata["last"])
            self.copied |= {name: LogOffset(*place) for name, place in metadata.get("copied", {}).items()}
            if tables:
                self.rows += int(np.count_nonzero(clocks_of(whole(tables["records"])) > saved["reached"]))
            elif (post or "remote" in metadata) and metadata["first"] > saved["reached"]:
                self.rows += metadata["rows"]

    def absorb(self, other: "Journal") -> None:
        """Move the records of a journal that no checkpoint knows to the end of this one. A crash repeats none."""
        log, last = Log(self.folder, after=LogOffset(*self.saved["place"])), self.last_stamp
        done = self.copied.get(other.name, LogOffset())
        for (metadata, tables, post), place, following in read_log(other.folder):
            if metadata["kind"] == "records" and place >= done:
                first = last = max(metadata["first"], last + 1)
                if tables:
                    record_table = whole(tables["records"])
                    clocks = clocks_of(record_table) + (first - metadata["first"])
                    tables, last = (
                        {"records": with_clocks(record_table, clocks)},
                        metadata["last"] + first - metadata["first"],
                    )
                own = {"first": first, "last": last, "copied": {other.name: following}}
                log.append([Entry(metadata | own, tables, post)], durably=True)
        other.remove()
        sync(other.folder.parent)
        self.survey(self.saved)

    def remove(self) -> None:
        """Remove it from the disk."""
        shutil.rmtree(self.folder, ignore_errors=True)


def find_journals(state: Path, checkpoint: Mapping[str, Any]) -> list[Journal]:
    """Return every journal that is not retired. One may be newer than the checkpoint."""
    parts = {part["journal"]: part for part in checkpoint.get("elements", ()) if "journal" in part}
    names = {*parts, *(path.name for path in state.glob("journals/*"))}
    journals = [Journal.new(state, name) for name in sorted(names - set(checkpoint.get("retired", ())))]
    for journal in journals:
        journal.survey(parts.get(journal.name))
    for name in checkpoint.get("retired", ()):
        Journal.new(state, Path(name).name).remove()
    return journals


def one_for_each_input(journals: list[Journal]) -> list[Journal]:
    """Join the journals of an input. An edit that failed, or that a crash cut short, may have left it a second."""
    kept: list[Journal] = []
    for journal in sorted(
        journals, key=lambda found: ("journal" not in found.saved, not found.copied, found.last_stamp)
    ):
        first = next((known for known in kept if known.input == journal.input), None)
        if first and journal.input and "journal" not in journal.saved:
            first.absorb(journal)
        else:
            kept.append(journal)
    return kept
