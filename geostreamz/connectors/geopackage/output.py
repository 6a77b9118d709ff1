"""The GeoPackage output: its options, and how a finite and a live run each treat the layer."""

import os
import secrets
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from geostreamz.connectors.base.table_output import TableOutput
from geostreamz.connectors.file.names import (
    check_writable,
    live_marker,
    lock_file_of,
    partial_of,
    set_earlier_rows_aside,
)
from geostreamz.connectors.file.resuming.sink import layout_digest
from geostreamz.connectors.geopackage import layers
from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.features import FeatureTable
from geostreamz.connectors.geopackage.sqlite_process import RECEIPTS, Receipt
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.locations import Location
from geostreamz.messages import Error, describe
from geostreamz.storage.files import sync

_SECONDS_TO_INSTALL = 30


class GeoPackage(TableOutput):
    """An output that writes a layer of a GeoPackage, and leaves its other layers alone.

    A run over finite inputs replaces the layer when they have ended. A live run adds to it.
    """

    positional = "path"

    type: Literal["geopackage"] = "geopackage"
    path: Location
    """The file. It is made if need be."""
    layer: str | None = None
    """The layer. It has the file's name unless set."""
    overwrite: bool = False
    """Let a finite run replace a layer that geostreamz did not make, or that a live run has written to."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | os.PathLike[str], **options: Any) -> None: ...

    @model_validator(mode="after")
    def _layer_is_free(self) -> Self:
        if self.hint.lower().startswith(("gpkg", "rtree_", "sqlite_")) or not self.hint.isprintable() or not self.hint:
            raise Error(f"a layer cannot be named {self.hint!r}. Set 'layer' to another name.")
        return self

    @property
    def reaches_out(self) -> bool:
        return False

    @property
    def hint(self) -> str:
        return self.layer or self.path.stem

    @property
    def destination(self) -> str:
        return f"{self.path.identity} {self.hint.lower()}"

    @property
    def claims(self) -> frozenset[str]:
        return frozenset([f"geopackage {self.destination}"])

    @property
    def files(self) -> tuple[Path, ...]:
        return self.path.path.resolve(), partial_of(self._own_name)

    @property
    def lock_file(self) -> Path:
        return lock_file_of(self._own_name)

    @property
    def _layer(self) -> str:
        return self.layer or Location.of(self.path.path).stem

    @property
    def _own_name(self) -> Path:
        """What the layer's partial file and its live marker are named after."""
        path, layer = self.path.path.resolve(), self._layer.lower()
        is_main = layer == Location.of(path).stem.lower()
        return path if is_main else path.with_name(f"{path.name}.{quote(layer, safe='')}")

    def clashes_with(self, other: Output) -> bool:
        return self._own_name == other._own_name if isinstance(other, GeoPackage) else super().clashes_with(other)

    def check(self, definition: Definition | None, upstream: UpstreamInfo) -> None:
        path = self.path.path.resolve()
        check_writable(path)
        if path.exists() and not upstream.live and live_marker(self._own_name).exists() and not self.overwrite:
            raise Error(
                f"a live run has written to the layer {self._layer!r} of {path}. "
                "Choose another layer, or set 'overwrite' to replace it."
            )
        if definition:
            self.key_of(definition)
            for name, count in Counter(map(str.lower, definition.fields)).items():
                if count > 1:
                    raise Error(
                        f"two fields are named {name!r} but for letter case, which a layer ignores. Rename one."
                    )

    def open(self, context: WriterContext) -> Writer:
        self.check(context.definition, context.upstream)
        path, key = self.path.path.resolve(), self.key_of(context.definition)
        return GeoPackageWriter(path, self._own_name, self._layer, key, context, overwrite=self.overwrite)


class ReceiptLog:
    """The rows that each write has added, as recorded in its transaction, in a table that readers do not list.

    Writes are numbered from 1. The receipt 0 has no rows, and marks the file as ours.
    """

    def __init__(self, context: WriterContext, shape: str) -> None:
        position = context.resume if isinstance(context.resume, dict) and "writes" in context.resume else None
        self._notify, self._shape = context.notify, shape
        self.token: str = position["token"] if position else secrets.token_hex(8)
        self.writes: int = position["writes"] if position else 0
        self.resumes = position is not None
        self.fits = position is not None and position["shape"] == shape
        """Whether the rows that were written have the fields and the key of those to come."""
        self.settled = 0

    def position(self) -> Any:
        """Do as `Writer.position`."""
        return {"token": self.token, "writes": self.writes, "shape": self._shape}

    def next(self) -> Receipt:
        """Return the receipt of the next write."""
        return self.token, self.writes + 1, self.settled

    def are_in(self, database: Database) -> bool:
        """Tell whether this is the file that was written to."""
        return bool(
            database.query("SELECT 1 FROM sqlite_master WHERE name = ?", RECEIPTS)
            and database.query(f"SELECT 1 FROM {RECEIPTS} WHERE token = ?", self.token)
        )

    def take_back(self, database: Database, layer: str) -> None:
        """Remove the rows that were added after the position."""
        was_moved = self.writes > 0 and not self.are_in(database)
        if not database.take_back(layer, self.token, self.writes) or was_moved:
            self._notify(
                f"the layer {layer!r} has been moved, replaced or edited since it was written, so it is left alone. "
                "Any rows that it got after the last checkpoint are written again."
            )


class GeoPackageWriter(Writer):
    """The writer of a GeoPackage output.

    With a state folder, appended rows are taken back by their receipts. Keyed rows need only be written again.
    """

    _features: FeatureTable

    def __init__(
        self, path: Path, own_name: Path, layer: str, key: Sequence[str], context: WriterContext, *, overwrite: bool
    ) -> None:
        self._path, self._own_name, self._layer, self._key, self._context = path, own_name, layer, key, context
        self._partial = None if context.upstream.live else partial_of(own_name)
        self._has_begun, self._overwrite = False, overwrite
        self._database: Database | None = None
        self._installed = own_name.with_name(f".{own_name.name}.installed")
        needs_receipts = context.durable and bool(self._partial or not key)
        self._receipts = ReceiptLog(context, layout_digest(context.definition, list(key))) if needs_receipts else None

    def connect(self) -> None:
        self._disconnect()
        try:
            self._make_layer()
            self._database = Database(self._partial or self._path)
            self._add_gained_columns(self._database)
            self._features = FeatureTable(self._database, self._layer, self._key, self._context)
            if self._receipts:
                self._receipts.take_back(self._database, self._layer)
                sync(self._path.parent)
            if not self._partial:
                live_marker(self._own_name).touch()
        except LinkError:
            raise
        except (Error, OSError) as error:
            raise LinkError(f"layer {self._layer} of {self._path.name}: {describe(error)}", passing=False) from None

    def write(self, batch: Batch) -> Problems:
        if not len(batch):
            return NO_PROBLEMS
        receipts = None if self._key else self._receipts
        problems = self._features.write(batch, receipts.next() if receipts else None)
        if receipts:
            receipts.writes += 1
        return problems

    def position(self) -> Any:
        return self._receipts and self._receipts.position()

    def settle(self, position: Any) -> None:
        if position is None:
            self._installed.unlink(missing_ok=True)
        elif self._receipts and position["token"] == self._receipts.token:
            self._receipts.settled = position["writes"]

    def close(self, complete: bool) -> None:
        self._disconnect()
        if not (complete and self._partial):
            return
        if not self._has_begun:  # the file was locked at the start, and there has been no row since
            self._begin(self._partial)
        deadline = time.monotonic() + _SECONDS_TO_INSTALL
        while True:
            try:
                self._install(self._partial)
                break
            except LinkError as error:  # each try has waited for the lock
                if not error.passing or time.monotonic() > deadline:
                    raise Error(f"{error} The rows are in {self._partial.name}.") from None
        live_marker(self._own_name).unlink(missing_ok=True)

    def _install(self, partial: Path) -> None:
        self._check_layer()
        if not self._receipts:
            layers.add_index(partial, self._layer, self._context.definition)
            layers.install(partial, self._path, self._layer)
            return
        # The partial file is kept until a checkpoint says that the run has ended.
        with tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=self._path.parent) as folder:
            shutil.copyfile(partial, copy := Path(folder, "layer.gpkg"))
            with closing(Database(copy)) as database:
                database.query(f"DROP TABLE IF EXISTS {RECEIPTS}")
            layers.add_index(copy, self._layer, self._context.definition)
            sync(copy)
            layers.install(copy, self._path, self._layer)
        partial.replace(self._installed)
        sync(self._path.parent)

    def _add_gained_columns(self, database: Database) -> None:
        if not self._partial and (statements := layers.gained_columns(database, self._layer, self._context.definition)):
            if self._receipts:  # they know their rows by all their columns
                self._receipts.take_back(database, self._layer)
            database.script(statements)
            self._context.notify(f"the layer {self._layer!r} has been given the new columns.")

    def _check_layer(self) -> bool:
        """Tell whether the layer is there. Raise if a finite run may not replace it."""
        if layers.is_missing(self._path):
            return False
        with closing(Database(self._path)) as database:
            if not layers.has_layer(database, self._layer):
                return False
            if self._partial and not (
                self._overwrite or layers.is_ours(database, self._layer, self._context.definition)
            ):
                reason = (
                    f"the layer {self._layer!r} of {self._path.name} is not one that geostreamz is known to have made."
                )
                raise LinkError(f"{reason} Choose another layer, or set 'overwrite' to replace it.", passing=False)
        return True

    def _make_layer(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        has_layer = self._check_layer()
        if self._partial and not self._has_begun:
            self._begin(self._partial)
        elif not self._partial and not has_layer:
            with tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=self._path.parent) as folder:
                layers.create(made := Path(folder, "layer.gpkg"), self._layer, self._context.definition)
                layers.install(made, self._path, self._layer)

    def _begin(self, partial: Path) -> None:
        if not (self._receipts and self._can_resume(partial, self._receipts)):
            set_earlier_rows_aside(self._own_name, self._context)
            layers.create(partial, self._layer, self._context.definition, indexed=False)
        self._has_begun = True

    def _can_resume(self, partial: Path, receipts: ReceiptLog) -> bool:
        if receipts.resumes and self._installed.exists() and not partial.exists():
            self._installed.rename(partial)
        if not receipts.resumes or layers.is_missing(partial):
            return False
        with closing(Database(partial)) as database:
            try:
                is_ours = receipts.are_in(database)
            except LinkError as error:
                if error.passing:
                    raise
                return False  # it is no database
            if is_ours:
                receipts.take_back(database, self._layer)
        if is_ours and not receipts.fits:
            receipts.writes = 0
        return is_ours and receipts.fits

    def _disconnect(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
