"""What goes wrong between a service and another system, and how long to wait before the next try."""

import errno
import os
import random
import re
import socket
import ssl

from geostreamz.messages import Error

PASSING_LOOKUP = re.compile(r"Temporary failure in name resolution|Try again|temporary error during hostname")
"""How glibc and macOS, musl, and Windows word ``EAI_AGAIN``, for libraries that give the words alone."""


class LinkError(Error):
    """The error for another system that cannot be reached, or refuses us. It is no fault of any one event.

    It fails a start unless it is `passing`. Once a service runs, every one is tried again.
    """

    def __init__(self, message: str, *, passing: bool = True, wait: float | None = None) -> None:
        super().__init__(message)
        self.passing = passing
        """Whether it may mend by itself, as a refused connection may and a wrong password will not."""
        self.wait = wait
        """The seconds that the other system asks us to wait."""

    @classmethod
    def of(cls, error: OSError, place: str) -> "LinkError":
        """Explain an error of a socket to `place`, which is a host and a port."""
        match error:
            case socket.gaierror(errno=socket.EAI_AGAIN):
                return cls(f"the host of {place} cannot be looked up for now: no name server answers.")
            case socket.gaierror():
                return cls(f"the host of {place} is not known. Check its spelling.", passing=False)
            case ssl.SSLCertVerificationError():
                advice = "If it has a private CA, set tls: {ca: FILE}."
                return cls(
                    f"the certificate of {place} is not trusted: {error.verify_message}. {advice}", passing=False
                )
            case ssl.SSLError() if not isinstance(error, ssl.SSLEOFError | ssl.SSLZeroReturnError):
                return cls(f"TLS with {place} failed: {error.reason}. Check that it uses TLS.", passing=False)
            case TimeoutError():
                return cls(f"{place} did not answer in time.")
        return cls(f"the connection to {place} failed: {socket_reason(error)}.")


def socket_reason(error: OSError) -> str:
    """Return the system's own words for an error, without the address that asyncio adds."""
    if error.errno in errno.errorcode and not getattr(error, "winerror", None):  # strerror lacks Winsock's codes
        return os.strerror(error.errno or 0)
    return (error.strerror or str(error) or type(error).__name__).rstrip(".")


def backoff(failures: int, *, first: float = 0.25, longest: float = 30.0) -> float:
    """Return the seconds to wait after so many failures in a row. They double, and are spread not to coincide."""
    return min(first * 2.0 ** min(failures - 1, 30), longest) * random.uniform(0.5, 1)
