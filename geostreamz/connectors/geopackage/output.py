"""The options of the output."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote

from pydantic import model_validator

from geostreamz.connectors.base.table_output import TableOutput
from geostreamz.connectors.file.names import check_writable, live_marker, lock_file_of, partial_of
from geostreamz.connectors.geopackage.writer import LayerWriter
from geostreamz.contracts.output import Output, UpstreamInfo, Writer, WriterContext
from geostreamz.events.definition import Definition
from geostreamz.locations import Location
from geostreamz.messages import Error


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
        """What the layer's partial file and its marker are named after."""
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
        return LayerWriter(path, self._own_name, self._layer, key, context, overwrite=self.overwrite)
