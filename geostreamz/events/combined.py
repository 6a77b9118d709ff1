"""The definitions of an input that carries several, as one, so that their rows keep a common order."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geostreamz.events.batch import TIME, Batch, as_microseconds
from geostreamz.events.columns import flags
from geostreamz.events.definition import Definition
from geostreamz.events.names import folded
from geostreamz.messages import Error

NAME = "definition"
"""The column that says which definition a row has."""
_TIME = "time"


def key_of(member: str, field: str) -> str:
    """Return the name of a member's field among those of all."""
    return f"{member}.{field}"


class CombinedDefinition(Definition):
    """A definition whose rows each belong to one of several, and say which. The fields of the others are null."""

    members: tuple[Definition, ...]
    """The definitions, each of which is a port of the input."""

    @classmethod
    def of(cls, members: Sequence[Definition]) -> "CombinedDefinition":
        """Return these definitions as one."""
        if not members or not all(isinstance(member, Definition) and not isinstance(member, cls) for member in members):
            raise Error(f"an input's definition is a gs.Definition or a list of them, not {members!r:.80}.")
        for name, count in Counter(["rejects", *(folded(member.name) for member in members)]).items():
            if count > 1:
                raise Error(f"each definition of an input is a port, and two ports are named {name!r}. Rename one.")
        timed = all(member.time for member in members)
        fields: dict[str, Any] = {NAME: "string", _TIME: "date"} if timed else {NAME: "string"}
        fields |= {
            key_of(member.name, name): field for member in members for name, field in member.as_read.fields.items()
        }
        name = ", ".join(member.name for member in members)
        return cls(name=name, fields=fields, time=_TIME if timed else None, members=tuple(members))

    @cached_property
    def readings(self) -> tuple[Definition, ...]:
        """Each member as it is read: with any spelling that has been settled here."""
        return tuple(
            member.as_read.copy(fields={name: self[key_of(member.name, name)] for name in member.as_read.fields})
            for member in self.members
        )

    def split(self, rows: Batch) -> dict[str, Batch]:
        """Return the rows of each member."""
        ports = {}
        for member in self.members:
            own = np.flatnonzero(flags(pc.equal(rows.data[NAME], member.name)))
            keys = [key_of(member.name, name) for name in member.as_read.fields]
            if self.time:  # a replay that loops has moved this time, and not the member's
                keys[list(member.fields).index(str(member.time))] = self.time
            data = pa.RecordBatch.from_arrays([rows.data[key].take(own) for key in keys], schema=member.arrow_schema)
            stamps = rows.stamps[:, own]
            if member.time:
                stamps[TIME] = as_microseconds(data[member.time])
            ports[member.name] = Batch(member, data, stamps, rows.end)
        return ports

    def to_plain(self) -> dict[str, Any]:
        return {member.name: member.to_plain() for member in self.members}
