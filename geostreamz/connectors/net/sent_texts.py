"""Options whose text is sent as it is written, such as a login line, and may have a secret among its words."""

import re
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, PlainValidator, SecretStr

from geostreamz.contracts.secrets import SecretAmongWords, Structure, as_written, names_a_secret
from geostreamz.locations import expand_variables
from geostreamz.messages import Error

# A name and the start of its value, as in `pass 123`, `key=123`, `"key": "123"` and `<key>123</key>`.
_NAMED_VALUE = re.compile(
    r"""(?<![\w${/-])([\w-]+)(?:["']?\s*[=:>]\s*|[ \t]+)["']?(?=((?:Bearer )?[^\s"'&,<>=:{\[]{1,200}\{?))"""
)
_VALUE = re.compile(r"""(?:Bearer )?[^\s"'&,<>]*""")
_LATER_VARIABLE = re.compile(r".{0,200}\$\{")


def revealed_text(text: str | SecretStr) -> str:
    """Return a URL or a message with its variables read, also those that stand beside a literal secret."""
    return expand_variables(as_written(text))


def texts_in(value: Any) -> Iterator[str | SecretStr]:
    """Yield the texts of an option, at any depth of its mappings and lists."""
    if isinstance(value, str | SecretStr):
        yield value
    elif isinstance(value, Mapping | list):
        for member in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(member)


def _starts_of_secrets(text: str) -> Iterator[int]:
    for found in _NAMED_VALUE.finditer(text):
        name, value = found.groups()
        # In `AUTH fleet ${PASSWORD}`, the word after the name is not the secret.
        is_named = "${" in value or (name.lower().startswith("auth") and _LATER_VARIABLE.match(text, found.end()))
        if names_a_secret(name) and not is_named:
            yield found.end()


def _guarded(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    others, end = [], 0
    for start in _starts_of_secrets(value):
        if start >= end and (secret := _VALUE.match(value, start)):
            others.append(value[end:start])
            end = secret.end()
    return SecretAmongWords(value, "".join([*others, value[end:]])) if others else value


def _text(value: Any) -> Any:
    if not isinstance(value, str | SecretStr):
        raise Error(f"it should be a text, not a {type(value).__name__}.")
    return _guarded(value)


SentText = Annotated[str | SecretStr, PlainValidator(_text, json_schema_input_type=str)]
"""A text. One with a literal value after a name such as ``token`` is a secret."""
TextOrJson = Annotated[Structure, AfterValidator(_guarded)]
"""A `SentText`, or mappings and lists to send as JSON."""
