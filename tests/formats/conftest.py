from types import SimpleNamespace

import pytest

from geostreamz.formats.records import to_records
from geostreamz.formats.registry import format_for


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
        refused = [each for part in parts for each in part.refused]
        everything = sorted(positions + [each.position for each in refused])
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
    monkeypatch.setattr("geostreamz.formats.files.BLOCK_SIZE", request.param)
