"""The option `expire_after`, which is a duration, or None for never."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator

from geostreamz.contracts.durations import Duration, microseconds

NEVER = "never"
"""How a form, in which a blank is the default, writes None. A service file may too."""


def _none_for_never(value: Any) -> Any:
    return None if isinstance(value, str) and value.strip() == NEVER else value


Expiry = Annotated[Duration | None, BeforeValidator(_none_for_never)]


def lifetime(expire_after: timedelta | None) -> int:
    """Return the microseconds of silence after which a key is forgotten. Never is 18,000 years."""
    return 2**59 if expire_after is None else microseconds(expire_after)
