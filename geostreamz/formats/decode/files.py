"""Files as streams of bytes, through gzip where the name says so, and text files in whole lines."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, BinaryIO

from geostreamz.formats.decode.encodings import FOUND, SAMPLE_BYTES, encoding_of, is_wide, tell_encoding
from geostreamz.messages import Error

BLOCK_SIZE = 2 * 2**20
LONGEST_RECORD = 16 * 2**20
TOO_LONG = f"the record is longer than {LONGEST_RECORD // 2**20} MB. Only its start is kept here."
NOT_TEXT = (
    "the bytes are not text in this encoding. Set the format's 'encoding', such as 'cp1251', 'cp850' or 'mac-roman'."
)
KEPT_OF_LONG_RECORD = 1000
_UNPACKED_FREELY = 64 * 2**20
_MOST_GROWTH = 500
longest_feature = ContextVar("longest_feature", default=LONGEST_RECORD)
"""The limit of a record of JSON or KML. It is raised for fences, which are all held in memory anyway."""


@dataclass(frozen=True)
class Payload:
    """A message in memory, which a format reads as it would a file."""

    data: bytes
    name: str = "the message"

    def open(self, mode: str = "rb") -> BinaryIO:
        """Return the bytes as a file."""
        return io.BytesIO(self.data)

    def stat(self) -> Any:
        """Return the size, as ``st_size``."""
        return SimpleNamespace(st_size=len(self.data))


Readable = Path | Payload


def suffixes_of(path: Readable) -> tuple[str, bool]:
    """Return the suffix that tells a file's format, in lower case, and whether the file is gzipped."""
    name = path.name.lower().removesuffix(".partial")
    return Path(name.removesuffix(".gz")).suffix, name.endswith(".gz")


class _BoundedGzip(gzip.GzipFile):
    """A gzipped file that is refused once it has grown far more than real data does."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        super().__init__(fileobj=file)
        self._packed, self._called, self._unpacked = file, name, 0
        # Unpacking is much quicker than reading records, so a look at the start refuses a bomb at once.
        start = gzip.GzipFile(fileobj=io.BytesIO(file.read(_UNPACKED_FREELY // _MOST_GROWTH)))
        with suppress(gzip.BadGzipFile, zlib.error, EOFError):
            while self._counted(start.read(BLOCK_SIZE)):
                pass
        self._unpacked = file.seek(0)

    def read(self, size: int | None = -1) -> bytes:
        return self._counted(super().read(size))

    def read1(self, size: int = -1) -> bytes:
        return self._counted(super().read1(size))

    def _counted(self, block: bytes) -> bytes:
        self._unpacked += len(block)
        if self._unpacked > max(_UNPACKED_FREELY, _MOST_GROWTH * self._packed.tell()):
            raise Error(
                f"{self._called} unpacks to more than {_MOST_GROWTH} times its size, as a compression bomb does. "
                "If it is sound, unpack it first."
            )
        return block


class ByteSource:
    """An open file."""

    def __init__(self, file: IO[bytes], path: Readable, encoding: str) -> None:
        self._file, self._size = file, path.stat().st_size
        self.stream: Any = _BoundedGzip(file, path.name) if suffixes_of(path)[1] else file
        self._name, self._started, self._decoder = path.name, False, _decoder_for(encoding)
        self.encoding = encoding
        """The text's encoding. In a file, the first block that is not ASCII may show it to be another."""
        self._may_differ = encoding in FOUND and not isinstance(path, Payload)

    @property
    def progress(self) -> float:
        """The share of the file that has been read."""
        return min(self._file.tell() / self._size, 1.0) if self._size else 1.0

    def read(self) -> bytes:
        """Return the next block as UTF-8, with no byte-order mark. At the end it is empty."""
        block: bytes = self.stream.read(BLOCK_SIZE)
        if self._may_differ:
            if block.isascii() and (self._started or not is_wide(block)):
                self._started = True
                return block
            block += self.stream.read(SAMPLE_BYTES)  # or the sample might end within a character
            self._settle(encoding_of(block) or self.encoding)
        if self._decoder:
            text = self._decoder.decode(block, not block)
            block = text.encode(errors="surrogatepass") or (block and self.read())
        if not self._started:
            self._started = True
            if is_wide(block):  # which would pass for UTF-8
                raise UnicodeError
            return block.removeprefix(codecs.BOM_UTF8)
        return block

    def _settle(self, found: str) -> None:
        if found not in (self.encoding, "utf-8"):
            tell_encoding(self._name, found)
        self.encoding, self._decoder, self._may_differ = found, _decoder_for(found), False

    def lines(self) -> Iterator[bytes]:
        """Yield blocks of whole lines. A line past the limit is cut just after it, and comes alone."""
        rest, skipping = b"", False
        while block := self.read():
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r") + 1
            if not end:
                rest = rest if skipping else rest + block
                skipping = len(rest) > LONGEST_RECORD
                continue
            first = min(at for at in (block.find(b"\n"), block.find(b"\r"), end) if at >= 0)
            if len(rest) + first > LONGEST_RECORD:
                yield (rest + block[:first])[: LONGEST_RECORD + 1] + b"\n"
                yield block[first:end]
            else:
                yield rest + memoryview(block)[:end]
            rest, skipping = block[end:], False
        if rest:
            yield rest + b"\n"


def _decoder_for(encoding: str) -> codecs.IncrementalDecoder | None:
    # Bytes that do not decode stay undecodable, so that their record alone is refused.
    return None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)("surrogateescape")


@contextmanager
def opened(path: Readable, encoding: str = "utf-8") -> Iterator[ByteSource]:
    """Open a file for reading. Whatever goes wrong with its bytes is an error that names it."""
    try:
        with path.open("rb") as file:
            yield ByteSource(file, path, encoding)
    except UnicodeError:
        raise Error(f"{path.name}: {NOT_TEXT}") from None
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise Error(f"{path.name} is damaged or cut short, or is not gzipped: {error}.") from None
    except OSError as error:
        raise Error(f"{path} cannot be read: {error.strerror or error}.") from None


def shown(record: bytes) -> str:
    """Return a raw record as text, with escapes for bytes that are not UTF-8."""
    kept = record[:KEPT_OF_LONG_RECORD] if len(record) > LONGEST_RECORD else record.rstrip(b"\r\n")
    return kept.decode(errors="backslashreplace")
