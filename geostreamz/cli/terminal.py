"""What the command line prints. Users' text is never read as markup or as terminal codes."""

import io
import sys

import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from geostreamz.messages import printable
from geostreamz.service.inspect.reports import COUNTS

errors = Console(stderr=True, highlight=False)

_LONGEST_MESSAGE = 2_000
_WIDEST_TABLE = 400


def plain(text: object, style: str = "") -> Text:
    """Return text that shows as it is."""
    return Text("\n".join(map(printable, str(text)[:_LONGEST_MESSAGE].split("\n"))), style)


def say(text: str, style: str = "") -> None:
    """Print a line on standard error."""
    errors.print(plain(text, style), soft_wrap=True)


def show_any_text() -> None:
    """Have characters that standard output cannot encode written as escapes."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def print_counts(title: str, stats: pd.DataFrame) -> None:
    """Print a table of each element's counts."""
    table = Table("element", "type", title=plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for column in (*COUNTS, "seconds"):
        table.add_column(column, justify="right")
    for name, row in stats.iterrows():
        counts = [f"{row[column]:,}" for column in COUNTS]
        table.add_row(plain(name), plain(row["type"]), *counts, f"{row['seconds']:.2f}")
    # Wider than any terminal, so that no figure is ever cut short.
    Console(highlight=False, width=_WIDEST_TABLE).print(table)
