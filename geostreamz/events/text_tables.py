"""Rows of text as a table, for a terminal and for a notebook. The first row is the header."""

from collections.abc import Sequence
from html import escape

Rows = Sequence[Sequence[str]]


def as_lines(title: str, rows: Rows) -> str:
    """Return a title, and below it the rows as aligned lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n  ".join([title, *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])


def as_table(title: str, rows: Rows) -> str:
    """Return the rows as an HTML table with a caption."""

    def cell(tag: str, text: str) -> str:
        return f'<{tag} style="text-align:left">{escape(text)}</{tag}>'

    header = "".join(cell("th", text) for text in rows[0])
    body = "".join(f"<tr>{''.join(cell('td', text) for text in row)}</tr>" for row in rows[1:])
    # The classes keep Jupyter from typesetting text between dollar signs.
    return (
        f'<table class="tex2jax_ignore mathjax_ignore">{cell("caption", title)}'
        f"<thead><tr>{header}</tr></thead><tbody>{body}</tbody></table>"
    )
