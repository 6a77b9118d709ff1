"""The options of the output, and how a finite and a live run each treat the layer."""

import os
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from geostreamz.events.batch import Batch
from geostreamz.events.definition import Definition
from geostreamz.events.problems import NO_PROBLEMS, Problems
from geostreamz.graph.links import LinkError
from geostreamz.graph.output import Opening, Output, Supply, Writer
from geostreamz.locations import Location
from geostreamz.messages import Error, describe
from geostreamz.outputs.file_names import check_writable, live_marker, make_way, partial_of
from geostreamz.outputs.geopackage import layers
from geostreamz.outputs.geopackage.database import Database
from geostreamz.outputs.geopackage.features import Features
from geostreamz.outputs.tables import TableOutput

_SECONDS_TO_INSTALL = 30


class GeoPackage(TableOutput):
    """Write a layer of a GeoPackage, and leave its other layers alone.

    A run over finite inputs replaces the layer when they have ended. A live run adds to it.
    """

    positional = "path"

    type: Literal["geopackage"] = "geopackage"
    path: Location
    """The file. It is made if need be."""
    layer: str | None = None
    """The layer. It has the file's name unless set."""
    overwrite: bool = False
    """Let a finite run replace a layer that a live run has written to."""

    if TYPE_CHECKING:  # pydantic would tell type checkers that it takes keywords only

        def __init__(self, path: str | os.PathLike[str], **options: Any) -> None: ...

    @model_validator(mode="after")
    def _layer_is_free(self) -> Self:
        if self.hint.lower().startswith(("gpkg", "rtree_", "sqlite_")) or not self.hint.isprintable() or not self.hint:
            raise Error(f"a layer cannot be named {self.hint!r}. Set layer to another name.")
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
    def _layer(self) -> str:
        return self.layer or Location.of(self.path.path).stem

    @property
    def _own_name(self) -> Path:
        """What the layer's partial file and its marker are named after."""
        path, layer = self.path.path.resolve(), self._layer.lower()
        is_main = layer == Location.of(path).stem.lower()
        return path if is_main else path.with_name(f"{path.name}.{quote(layer, safe='')}")

    def clashes_with(self, other: Output) -> bool:
        return self._own_name == other._own_name if isinstance(other, GeoPackage) else super().clashes_with(other)

    def check(self, definition: Definition | None, supply: Supply) -> None:
        path = self.path.path.resolve()
        check_writable(path)
        if path.exists() and not supply.live and live_marker(self._own_name).exists() and not self.overwrite:
            raise Error(
                f"a live run has written to the layer {self._layer!r} of {path}. "
                "Choose another layer, or set overwrite to replace it."
            )
        if definition:
            self.key_of(definition)
            for name, count in Counter(map(str.lower, definition.fields)).items():
                if count > 1:
                    raise Error(
                        f"two fields are named {name!r} but for letter case, which a layer ignores. Rename one."
                    )

    def open(self, opening: Opening) -> Writer:
        self.check(opening.definition, opening.supply)
        return _LayerWriter(
            self.path.path.resolve(), self._own_name, self._layer, self.key_of(opening.definition), opening
        )


class _LayerWriter(Writer):
    _features: Features

    def __init__(self, path: Path, own_name: Path, layer: str, key: Sequence[str], opening: Opening) -> None:
        self._path, self._own_name, self._layer, self._key, self._opening = path, own_name, layer, key, opening
        self._partial = None if opening.supply.live else partial_of(own_name)
        self._has_begun = False
        self._database: Database | None = None

    def connect(self) -> None:
        self._let_go()
        try:
            self._make_layer()
            self._database = Database(self._partial or self._path)
            self._features = Features(self._database, self._layer, self._key, self._opening)
            if not self._partial:
                live_marker(self._own_name).touch()
        except LinkError:
            raise
        except (Error, OSError) as error:
            raise LinkError(f"layer {self._layer} of {self._path.name}: {describe(error)}", passing=False) from None

    def write(self, batch: Batch) -> Problems:
        return self._features.write(batch) if len(batch) else NO_PROBLEMS

    def close(self, complete: bool) -> None:
        self._let_go()
        if not (complete and self._partial):
            return
        if not self._has_begun:  # the file was locked at the start, and there has been no row since
            self._begin(self._partial)
        deadline = time.monotonic() + _SECONDS_TO_INSTALL
        while True:
            try:
                layers.install(self._partial, self._path, self._layer)
                break
            except LinkError as error:  # each try has waited for the lock
                if not error.passing or time.monotonic() > deadline:
                    raise Error(f"{error} The rows are in {self._partial.name}.") from None
        live_marker(self._own_name).unlink(missing_ok=True)

    def _make_layer(self) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        has_layer = False
        if not layers.is_missing(self._path):
            with closing(Database(self._path)) as database:
                has_layer = layers.has_layer(database, self._layer)
        if self._partial and not self._has_begun:
            self._begin(self._partial)
        elif not self._partial and not has_layer:
            with tempfile.TemporaryDirectory(prefix=".geostreamz-", dir=self._path.parent) as folder:
                layers.create(made := Path(folder, "layer.gpkg"), self._layer, self._opening.definition)
                layers.install(made, self._path, self._layer)

    def _begin(self, partial: Path) -> None:
        make_way(self._own_name, self._opening)
        layers.create(partial, self._layer, self._opening.definition)
        self._has_begun = True

    def _let_go(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
