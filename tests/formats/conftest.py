from itertools import pairwise
from random import Random
from types import SimpleNamespace

import pytest

from geostreamz.formats.decode.records import to_records, type_rows
from geostreamz.formats.registry import as_format, format_for


@pytest.fixture
def saved(tmp_path):
    """Write text or bytes to a file with this name."""

    def save(content, name="events.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.fixture
def read():
    """Check and read a whole file, and hold that every record is accounted for."""

    def read(path, definition, format=None, **options):
        format = format_for(path, format)
        format.check(path, definition)
        parts = list(format.read(path, definition, **options))
        kept = definition.keeping([options["only"]]) if "only" in options else definition
        positions = [int(position) for part in parts for position in part.positions]
        refused = [reject for part in parts for reject in part.refused]
        everything = sorted(positions + [reject.position for reject in refused])
        assert everything == list(range(1, len(everything) + 1))
        assert parts[-1].progress == 1
        return SimpleNamespace(
            rows=[row for part in parts for row in to_records(part.data, kept)],
            positions=positions,
            refused=refused,
            notices={notice for part in parts for notice in part.notices},
        )

    return read


@pytest.fixture(params=[2**20, 300], ids=["one block", "many blocks"])
def any_blocks(request, monkeypatch):
    """Run a test with the file in one block, and again with its records cut across many."""
    monkeypatch.setattr("geostreamz.formats.decode.files.BLOCK_SIZE", request.param)


def typed(chunks, definition):
    parsed = [type_rows(chunk.raw(definition), definition.as_read).under(definition.fields) for chunk in chunks]
    return SimpleNamespace(
        rows=[row for part in parsed for row in to_records(part.data, definition)],
        refused=[reject.record for part in parsed for reject in part.refused],
        reasons=[reject.reason for part in parsed for reject in part.refused],
        chunks=chunks,
    )


@pytest.fixture
def sent():
    """Decode the messages of one connection."""

    def sent(format, messages, definition):
        decoder = as_format(format).decoder()
        messages = [message if isinstance(message, bytes) else message.encode() for message in messages]
        return typed([*decoder.messages(messages, definition), *decoder.end(definition)], definition)

    return sent


@pytest.fixture
def streamed():
    """Decode a stream whole, and hold that it gives the same in random chunks."""

    def streamed(format, data, definition, *, cut=False):
        data = data if isinstance(data, bytes) else data.encode()

        def decoded(ends):
            decoder = as_format(format).decoder()
            chunks = [
                chunk for start, end in pairwise([0, *ends]) for chunk in decoder.stream(data[start:end], definition)
            ]
            return typed([*chunks, *decoder.end(definition, cut=cut)], definition)

        whole, random = decoded([len(data)]), Random(len(data))
        for cuts in (2, 5, 20, min(len(data), 600)):
            chunked = decoded([*sorted(random.sample(range(len(data)), min(cuts, len(data)))), len(data)])
            assert (chunked.rows, chunked.refused) == (whole.rows, whole.refused)
        return whole

    return streamed
