"""YAML 1.2 in and out, within limits."""

import io
from collections.abc import Iterator
from datetime import date
from itertools import count
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from geostreamz.messages import Error

_MOST_BYTES = 1 << 20
_MOST_VALUES = 100_000
DEEPEST = 40
_LONGEST_LINE = 120


def read_yaml(path: Path) -> Any:
    """Return a file's one document, with every key as text."""
    if path.stat().st_size > _MOST_BYTES:
        raise Error(f"it is larger than {_MOST_BYTES >> 20} MB, which is too large for a service file.")
    return parse_yaml(path.read_bytes())


def parse_yaml(text: bytes) -> Any:
    """Return a text's one document, with every key as text."""
    try:
        document = YAML(typ="safe", pure=True).load(text)
    except MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise Error(f"{line}this is not valid YAML: {error.problem}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        raise Error(f"this is not valid YAML in UTF-8: {' '.join(str(error).split())}") from None
    except RecursionError:
        raise too_deep() from None
    return _plain(document, 0, count())


def to_yaml(document: Any) -> str:
    """Return a document as text, with each short entry on one line."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 4096
    yaml.dump(_styled(document, 0), text)
    return text.getvalue()


def _styled(value: Any, depth: int) -> Any:
    styled: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        styled = CommentedMap((key, _styled(item, depth + 1)) for key, item in value.items())
    elif isinstance(value, list):
        styled = CommentedSeq(_styled(item, depth + 1) for item in value)
    else:
        return value
    if depth >= 2 and len(repr(value)) <= _LONGEST_LINE:
        styled.fa.set_flow_style()
    return styled


def _plain(value: Any, depth: int, seen: Iterator[int]) -> Any:
    # Aliases let a small file stand for a huge or an endless one.
    if depth > DEEPEST:
        raise too_deep()
    if next(seen) > _MOST_VALUES:
        raise Error(f"it holds more than {_MOST_VALUES:,} values.")
    if isinstance(value, dict):
        return {str(key): _plain(item, depth + 1, seen) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, depth + 1, seen) for item in value]
    return value.isoformat() if isinstance(value, date) else value


def too_deep() -> Error:
    """Return the error for a document that is nested past `DEEPEST`."""
    return Error(f"it is nested more than {DEEPEST} deep.")
