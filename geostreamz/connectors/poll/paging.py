"""How a poll gets from one page to the next."""

import hashlib
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator
from yarl import URL

from geostreamz.connectors.base.changes import value_at
from geostreamz.connectors.http.client import HttpResponse, is_same_origin, json_of, linked_url
from geostreamz.messages import Error
from geostreamz.options import Options


class Paging(Options):
    """The way to the next page. Where `by` alone will do, its text can stand for this."""

    positional = "by"

    by: Literal["link", "token", "offset", "page"]
    """A link or a token that each page gives, a count of the records so far, or a page number."""
    next_at: str | None = None
    """Where a page holds the link or the token, as keys joined by dots. A link is in the Link header unless set."""
    parameter: str | None = None
    """The query parameter for the token, offset or number. Unless set it is `by`, or ``{page}`` marks the place."""
    first: NonNegativeInt | None = None
    """The first offset or number: 0 and 1 unless set."""
    size: PositiveInt | None = None
    """A page with fewer records than this is the last. Unless set, an empty one is."""
    most_pages: PositiveInt = 1_000
    """A poll with more pages than this is an error."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"by": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.by == "token" and not self.next_at:
            raise Error("say where a page holds the next token, with 'next_at'.")
        return self


class Paginator:
    """The page that one poll has reached, and the way to the next."""

    def __init__(self, paging: Paging) -> None:
        self._paging = paging
        self._met: set[object] = set()
        self.read = 0
        self.link: URL | None = None
        """The next page's URL."""
        self.value: Any = {"offset": 0, "page": 1}.get(paging.by) if paging.first is None else paging.first
        """The next page's token, offset or number."""

    def advance(self, url: URL, answer: HttpResponse, records: int) -> bool:
        """Move on from a page, and tell whether there is another."""
        paging, self.read = self._paging, self.read + 1
        mark: object
        if paging.by in ("offset", "page"):
            if records < (paging.size or 1):
                return False
            self.value += records if paging.by == "offset" else 1
            mark = hashlib.sha256(answer.raw).digest()
        else:
            if paging.next_at:
                following = value_at(json_of(answer, url), paging.next_at) if answer.body.strip() else None
            else:
                following = answer.links.get("next", {}).get("url")
            if not following:
                return False
            mark = str(following)
            if paging.by == "link":
                self.link = _on_same_server(url, str(following))
            else:
                self.value = following
        if mark in self._met:
            raise Error(f"paging: page {self.read} repeats an earlier one, so the pages go round. Check its options.")
        if self.read >= paging.most_pages:
            raise Error(
                f"paging: there are more than {paging.most_pages:,} pages. Ask for less, or raise 'most_pages'."
            )
        self._met.add(mark)
        return True


def _on_same_server(url: URL, link: str) -> URL:
    try:
        if is_same_origin(url, target := linked_url(url, link)):
            return target
    except ValueError:
        pass
    raise Error(f"paging: the next link leads away from {url.origin()}, so it is not followed.")
