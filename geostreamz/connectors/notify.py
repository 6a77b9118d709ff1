"""Send a message for each event to Slack, Teams, a phone and the like, through Apprise."""

import re
import zlib
from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from pydantic import PositiveInt, SecretStr

from geostreamz.connectors.base.messaging import SendCeiling, check_templates, field_lines
from geostreamz.connectors.http.client import PASSING_STATUSES
from geostreamz.contracts.durations import Duration
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Sender, UpstreamInfo, Writer, WriterContext
from geostreamz.contracts.templates import Template
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.extras import needed
from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error

_INCIDENT_BODY = "{name}: {trackId}. {description}"
_KINDS = {"Warning": "warning", "Urgent": "failure"}
# Apprise gives a refusal's status only in its log, whose words may hold a secret.
_STATUS = re.compile(r"error=([45]\d\d)\b")


class Notify(Sender):
    """An output that sends a message for each event to Slack, Teams, SMS or another service, up to a ceiling."""

    positional = "url"

    type: Literal["notify"] = "notify"
    url: SecretStr
    """Where to, as Apprise writes it, such as ``slack://...`` or ``twilio://...``. Write it as ``${NAME}``."""
    title: str = ""
    """The title, with ``{field}`` where an event's value goes."""
    body: str | None = None
    """The text. Unless set: an incident's name, track and description, or else a line for each field."""
    at_most: PositiveInt = 60
    """The most messages in any stretch of `per`. Events past that are rejects."""
    per: Duration = timedelta(hours=1)
    """The stretch of time for `at_most`."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, url: str, **options: Any) -> None: ...

    @property
    def destination(self) -> str:
        url = self.url.get_secret_value()
        return (
            f"messages to {url if VARIABLE.fullmatch(url) else f'#{zlib.crc32(url.encode()) % 10_000}'}: {self.title}"
        )

    @property
    def most_rows(self) -> int:
        return 1

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        check_templates([("title", self.title), ("body", self.body or "")], definition)

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        return _NotifyWriter(self, context)

    def show(self, batch: Batch) -> Sequence[str]:
        return [f"{title}\n\n{body}".strip() for title, body in self.messages(batch)]

    def messages(self, batch: Batch) -> list[tuple[str, str]]:
        """Return each event's title and text."""
        is_incident = all(name in batch.definition for name in Template(_INCIDENT_BODY).fields)
        body = self.body or (_INCIDENT_BODY if is_incident else None)
        bodies = Template(body).fill(batch, empty="").to_pylist() if body else field_lines(batch)
        return list(zip(Template(self.title).fill(batch, empty="").to_pylist(), bodies, strict=True))


class _NotifyWriter(Writer):
    """The writer of a notify output."""

    def __init__(self, output: Notify, context: WriterContext) -> None:
        apprise = needed("apprise", "notify")
        self._output, self._ceiling = output, SendCeiling(output.at_most, output.per, "messages", context.notify)
        self._apprise = apprise.Apprise(asset=apprise.AppriseAsset(app_id="geostreamz", async_mode=False))
        with needed("apprise.logger", "notify").quiet_logs():
            if not self._apprise.add(expand_variables(output.url.get_secret_value())) or len(self._apprise) != 1:
                raise Error("url: it should be one URL that Apprise knows, such as slack://TOKEN_A/TOKEN_B/TOKEN_C.")

    def write(self, batch: Batch) -> Problems:
        try:
            for title, body in self._output.messages(batch):
                kind = batch["alertType"][0].as_py() if "alertType" in batch.definition else None
                self._send(title, body, _KINDS.get(str(kind), "info"))
        except LinkError:
            raise
        except Error as error:
            return Problems.every(1, str(error))
        return NO_PROBLEMS

    def _send(self, title: str, body: str, kind: str) -> None:
        if not body.strip():
            raise Error("not sent: its text is empty.")
        if self._ceiling.admit():
            body += f"\n\nWith this message, {self._ceiling.reached}. Further events may not be sent."
        result, name = self._apprise.notify(body, title, kind, body_format="text"), self._apprise[0].service_name
        if not result:
            found = _STATUS.search(" ".join(entry.message for entry in result.logs()))
            if not found or int(found[1]) in PASSING_STATUSES:
                raise LinkError(f"{name} answered {found[1]}." if found else f"{name} could not be reached.")
        self._ceiling.count()  # one that is refused may have reached some of several people
        if not result and found:
            raise Error(f"{name} refused the message with {found[1]}. Check the URL.")
