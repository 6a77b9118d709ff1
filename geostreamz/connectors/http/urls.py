"""URLs with ``{field}`` in them. An event can fill in a part of the path or the query, and nothing else."""

import re
from urllib.parse import quote

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import SecretStr
from yarl import URL

from geostreamz.connectors.http.client import web_url
from geostreamz.contracts.secrets import as_written
from geostreamz.contracts.templates import Template, in_url
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.locations import VARIABLE
from geostreamz.messages import Error, about

_PAST_THE_HOST = re.compile(r"[^/?]*//[^/?]*[/?]")


class UrlTemplate:
    """The option ``url`` of an element that makes a request for events."""

    def __init__(self, url: str | SecretStr) -> None:
        with about("url"):
            self._template = Template(as_written(url))
            self.fields = self._template.fields
            if not VARIABLE.search(self._template.texts[0]):
                self._origin()

    def check(self, definition: Definition) -> None:
        """Refuse a field that `definition` lacks."""
        with about("url"):
            self._template.check(definition)

    def open(self) -> URL:
        """Read the variables, and return the scheme, host and port."""
        self._template.read_variables()
        with about("url"):
            origin = self._origin()
        self._template.texts = [quote(text, safe="%/:?&=@[]!$'()*+,;") for text in self._template.texts]
        return origin

    def fill(self, batch: Batch) -> pa.Array:
        """Return each event's URL, escaped, or null where its values can make none."""
        urls = self._template.fill(batch, in_url)
        # No escape keeps a server from reading these as a way up its paths.
        return pc.if_else(pc.match_substring_regex(urls, r"^[^?]*/\.\.?(/|\?|$)"), None, urls)

    def _origin(self) -> URL:
        url = web_url(start := self._template.texts[0])
        if self.fields and not _PAST_THE_HOST.match(start):
            raise Error("a {field} may stand in the path or the query, but an event may not choose the host.")
        return url.origin()
