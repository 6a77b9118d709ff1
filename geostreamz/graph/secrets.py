"""Options that may hold a secret. One that names a variable can be saved and shown; a literal one cannot."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import PlainValidator, SecretStr

from geostreamz.locations import VARIABLE, expand_variables
from geostreamz.messages import Error

_SECRET_NAME = re.compile(
    r"(?i)(.*[-_])?(authorization|cookie|token|secret|password|passwd|pwd|(api|app|access)?key|sig)"
)
_PARAMETER = re.compile(r"[?&]([^=&]+)=([^&]*)|://[^/@:]*(:)([^/]*)@")
_NAMES_A_VALUE = re.compile(r".*\$\{\w+\}.*|\{[^{}]+\}|")


def revealed(value: str | SecretStr) -> str:
    """Return an option's text, with ``${NAME}`` read from the environment. A literal secret is left as it is."""
    if isinstance(value, str):
        return expand_variables(value)
    text = value.get_secret_value()
    return expand_variables(text) if VARIABLE.fullmatch(text) else text


def as_written(value: str | SecretStr) -> str:
    """Return an option's text, variables unread. It is not for showing."""
    return value if isinstance(value, str) else value.get_secret_value()


def _guarded(name: str, value: Any) -> str | SecretStr:
    if isinstance(value, SecretStr):
        return value
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return SecretStr(text) if _SECRET_NAME.fullmatch(name) and not _NAMES_A_VALUE.fullmatch(text) else text


def _pairs(value: Any) -> dict[str, str | SecretStr]:
    if not isinstance(value, Mapping):
        raise Error(f"it should be a mapping of names to texts, not a {type(value).__name__}.")
    return {str(name): _guarded(str(name), each) for name, each in value.items()}


def _address(value: Any) -> str | SecretStr:
    if not isinstance(value, str | SecretStr):
        raise Error(f"it should be a URL, not a {type(value).__name__}.")
    text = as_written(value).strip()
    parts = [
        _guarded("password" if colon else name, word or each) for name, each, colon, word in _PARAMETER.findall(text)
    ]
    return SecretStr(text) if any(isinstance(part, SecretStr) for part in parts) else text


Pairs = Annotated[Mapping[str, str | SecretStr], PlainValidator(_pairs, json_schema_input_type=dict[str, str])]
"""Headers or parameters. A literal value under a name such as ``token`` is a secret."""
Address = Annotated[str | SecretStr, PlainValidator(_address, json_schema_input_type=str)]
"""A URL. One that holds a literal password or token is a secret."""
