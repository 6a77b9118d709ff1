"""What the outputs that write to people have in common: a ceiling on sends, and the text of an event."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from datetime import timedelta

from geostreamz.contracts.durations import write_duration
from geostreamz.contracts.templates import Template
from geostreamz.events.batch import Batch
from geostreamz.events.convert.texts import as_text
from geostreamz.events.definition import Definition
from geostreamz.messages import Error, about


class SendCeiling:
    """A limit on the messages in any stretch of time."""

    def __init__(self, at_most: int, per: timedelta, noun: str, notify: Callable[[str], None]) -> None:
        self._at_most, self._seconds, self._notify = at_most, per.total_seconds(), notify
        self._sent: deque[float] = deque()
        self.reached = f"the ceiling of {at_most} {noun} in {write_duration(per)} is reached"

    def admit(self) -> bool:
        """Refuse a message that would pass it, and tell whether this one is the last that fits."""
        while self._sent and time.monotonic() - self._sent[0] > self._seconds:
            self._sent.popleft()
        if len(self._sent) >= self._at_most:
            self._notify(f"{self.reached}, so events are rejected. Set 'at_most', or put a throttle step before it.")
            raise Error(f"not sent: {self.reached}.")
        return len(self._sent) + 1 == self._at_most

    def count(self) -> None:
        """Count a message that was sent."""
        self._sent.append(time.monotonic())


def field_lines(batch: Batch) -> list[str]:
    """Return a text for each event, with a line for each field."""
    fields = batch.definition.fields
    columns = [as_text(batch[name], field).fill_null("").to_pylist() for name, field in fields.items()]
    return ["\n".join(map("{}: {}".format, fields, row)) for row in zip(*columns, strict=True)]


def check_templates(texts: Iterable[tuple[str, str]], definition: Definition | None) -> None:
    """Refuse the text of any of these options if it is no template, or names a field that the events lack."""
    for option, text in texts:
        with about(option):
            template = Template(text)
            if definition:
                template.check(definition)
