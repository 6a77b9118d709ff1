"""How far a journal has got in the partitions of Kafka topics. The group's own offsets lag behind it."""

from collections.abc import Sequence
from typing import Any

_NOWHERE = (0, -1)

Partition = tuple[str, int]
Cursor = tuple[int, int | None]
"""The next offset, and the leader's epoch before it."""


class Offsets:
    """The next offset of each partition, and the newest timestamp before it."""

    def __init__(self, position: Sequence[Sequence[Any]] | None) -> None:
        self._places = {(topic, partition): (offset, time) for topic, partition, offset, time in position or ()}

    def position(self) -> list[list[Any]]:
        """Return it as JSON values."""
        return [[*partition, *place] for partition, place in self._places.items()]

    def adopt(self, position: Sequence[Sequence[Any]]) -> None:
        """Go on from where another has got in some of the partitions."""
        self._places |= Offsets(position)._places

    def next_of(self, partition: Any) -> int:
        """Return the first offset of a ``TopicPartition`` that the journal lacks, or 0."""
        return int(self._places.get((partition.topic, partition.partition), _NOWHERE)[0])

    def forget(self, partition: Any) -> None:
        """Count every message of a ``TopicPartition`` as new."""
        del self._places[partition.topic, partition.partition]

    def pass_over(self, messages: Sequence[Any]) -> list[Any]:
        """Go on past these messages, and return those that are new."""
        new = []
        for message in messages:
            partition, offset, time = (message.topic(), message.partition()), message.offset(), message.timestamp()[1]
            following, newest = self._places.get(partition, _NOWHERE)
            # A later message at an offset that was passed is in a topic that has been made anew, or cut back.
            if offset >= following or time > newest:
                self._places[partition] = offset + 1, max(time, newest)
                new.append(message)
        return new
