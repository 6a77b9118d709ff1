"""How geostreamz speaks to its user: errors that stop something, and notices that do not."""

import difflib
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

_log = logging.getLogger("geostreamz")
_MOST_CHOICES_LISTED = 12


class Error(ValueError):
    """A mistake that the user can mend. The message says what is wrong and what to do."""

    def _render_traceback_(self) -> list[str]:
        # IPython shows this in place of a traceback through our own frames.
        return [f"\x1b[31mgeostreamz.Error\x1b[0m: {self}"]


def notify(text: str, service: str | None = None) -> None:
    """Tell the user of something that needs no answer, through the ``geostreamz`` logger."""
    _log.warning("%s", text, extra={"service": service})


def suggest(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the valid name nearest to `name`, or else with the valid names."""
    by_folded = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    if not by_folded:
        return "There are none."
    listed = ", ".join(list(by_folded.values())[:_MOST_CHOICES_LISTED])
    return f"Choose from: {listed}{', ...' if len(by_folded) > _MOST_CHOICES_LISTED else '.'}"


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of any `Error`, or any trouble with a file, in this block."""
    lead = subject and f"{subject}: "
    try:
        yield
    except Error as error:
        raise Error(f"{lead}{error}") from error.__cause__
    except OSError as error:
        raise Error(f"{lead}{describe(error)}") from None


def printable(text: str) -> str:
    """Return a line with each character that a terminal would obey, or hide, as its escape."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def describe(error: BaseException) -> str:
    """Return an exception as one sentence."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}".removesuffix(": ")
