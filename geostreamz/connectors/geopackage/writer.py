"""How a finite and a live run each treat the layer."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from geostreamz.connectors.file.names import live_marker, make_way, partial_of
from geostreamz.connectors.file.resuming.sink import shape_of
from geostreamz.connectors.geopackage import layers
from geostreamz.connectors.geopackage.database import Database
from geostreamz.connectors.geopackage.features import Features
from geostreamz.connectors.geopackage.receipts import Receipts
from geostreamz.connectors.geopackage.sqlite_process import RECEIPTS
from geostreamz.contracts.link_errors import LinkError
from geostreamz.contracts.output import Writer, WriterContext
from geostreamz.events.batch import Batch
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.messages import Error, describe
from geostreamz.storage.files import sync

_SECONDS_TO_INSTALL = 30


class LayerWriter(Writer):
    """With a state folder, appended rows are taken back by their receipts. Keyed rows need only be written again."""

    _features: Features

    def __init__(
        self, path: Path, own_name: Path, layer: str, key: Sequence[str], context: WriterContext, *, overwrite: bool
    ) -> None:
        self._path, self._own_name, self._layer, self._key, self._context = path, own_name, layer, key, context
        self._partial = None if context.upstream.live else partial_of(own_name)
        self._has_begun, self._overwrite = False, overwrite
        self._database: Database | None = None
        self._installed = own_name.with_name(f".{own_name.name}.installed")
        needs_receipts = context.durable and bool(self._partial or not key)
        self._receipts = Receipts(context, shape_of(context.definition, list(key))) if needs_receipts else None

    def connect(self) -> None:
        self._let_go()
        try:
            self._make_layer()
            self._database = Database(self._partial or self._path)
            self._add_gained_columns(self._database)
            self._features = Features(self._database, self._layer, self._key, self._context)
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
        self._let_go()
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
            layers.install(partial, self._path, self._layer)
            return
        # The partial file is kept until a checkpoint says that the run has ended.
        with tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=self._path.parent) as folder:
            shutil.copyfile(partial, copy := Path(folder, "layer.gpkg"))
            with closing(Database(copy)) as database:
                database.query(f"DROP TABLE IF EXISTS {RECEIPTS}")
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
        if not (self._receipts and self._can_go_on(partial, self._receipts)):
            make_way(self._own_name, self._context)
            layers.create(partial, self._layer, self._context.definition)
        self._has_begun = True

    def _can_go_on(self, partial: Path, receipts: Receipts) -> bool:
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

    def _let_go(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
