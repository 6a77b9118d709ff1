"""Amounts of disk, as users write them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ByteSize, TypeAdapter, ValidationError

from geostreamz.messages import Error

_SMALLEST = 1_000
_BYTES = TypeAdapter(ByteSize)


def in_bytes(size: Any) -> int:
    """Read a size such as ``100MB``."""
    try:
        return int(_BYTES.validate_python(size))
    except ValidationError:
        raise Error(f"{size!r} is not a size. Write one as 500kB, 100MB or 2GB.") from None


def _checked(value: Any) -> str:
    if in_bytes(value) < _SMALLEST:
        raise Error(f"{value!r} is less than 1kB. Write a size such as 100MB.")
    return str(value)


Size = Annotated[str, BeforeValidator(_checked, json_schema_input_type=str | int)]
