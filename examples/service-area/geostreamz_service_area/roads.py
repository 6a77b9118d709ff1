"""A file of road lines, as a resource."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyogrio
import shapely

import geostreamz as gs
from geostreamz_service_area.network import Floats, Network

_DIRECTIONS = {"yes": 1, "true": 1, "1": 1, "-1": -1, "no": 0, "false": 0, "0": 0, "": 0}


class Roads(gs.steps.Resource):
    """A file of roads, which is read again only once it has changed."""

    def __init__(self, location: Any, speed: str | None, default_speed: float, one_way: str | None) -> None:
        self._location, self._speed, self._default_speed, self._one_way = location, speed, default_speed, one_way
        self._loaded: tuple[tuple[int, int], Network] | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        return (self._location.path,)

    def load(self) -> Network:
        path = self._location.existing_file()
        state = path.stat().st_mtime_ns, path.stat().st_size
        if self._loaded is None or self._loaded[0] != state:
            try:
                self._loaded = state, self._read(path)
            except (gs.Error, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
                raise gs.Error(f"the roads {self._location}: {error}") from None
        return self._loaded[1]

    def _read(self, path: Path) -> Network:
        source = _pinned(path)
        if len(layers := pyogrio.list_layers(source)) > 1:
            raise gs.Error(f"it has {len(layers)} layers. Save the roads in a file of their own.")
        about, table = pyogrio.read_arrow(source)
        if about["crs"] is None:
            raise gs.Error("it states no CRS. Save it with one.")
        geometry = about["geometry_name"] or "wkb_geometry"
        lines = shapely.from_wkb(table[geometry].to_numpy())
        if not np.isin(shapely.get_dimensions(lines), (-1, 1)).all() or not (shapely.length(lines) > 0).any():
            raise gs.Error("it should hold lines, and nothing else.")
        columns = table.drop_columns(geometry).to_pandas()
        speeds = _speeds(columns, self._speed, self._default_speed, len(lines))
        directions = _directions(columns, self._one_way) if self._one_way else np.zeros(len(lines))
        return Network(lines, about["crs"], np.where(directions < 0, 0, speeds), np.where(directions > 0, 0, speeds))


def _pinned(path: Path) -> str:
    """Hold GDAL to the suffix's format. It goes by the contents otherwise, and some formats open connections."""
    suffix = path.suffix.lower()
    if suffix in (".geojson", ".json"):
        return f"GeoJSON:{path}"
    with path.open("rb") as file:
        if file.read(4) == {".gpkg": b"SQLi", ".shp": b"\0\0\x27\x0a"}.get(suffix):
            return str(path)
    raise gs.Error("it should be a GeoPackage, a GeoJSON file or a Shapefile.")


def _texts(columns: pd.DataFrame, name: str) -> pd.Series:
    if name not in columns:
        raise gs.Error(f"there is no column {name!r}. Choose from: {', '.join(columns)}.")
    return columns[name].astype("string").fillna("").str.strip()


def _speeds(columns: pd.DataFrame, name: str | None, default: float, count: int) -> Floats:
    if name is None:
        return np.full(count, default)
    texts = _texts(columns, name)
    speeds: Floats = pd.to_numeric(texts.replace("", str(default)), errors="coerce").to_numpy(float, na_value=np.nan)
    if (wrong := ~(np.isfinite(speeds) & (speeds >= 0))).any():
        raise gs.Error(f"{name}: {texts[wrong].iloc[0]!r} is not a speed. Write a number of km/h, or nothing.")
    return speeds


def _directions(columns: pd.DataFrame, name: str) -> Floats:
    texts = _texts(columns, name)
    directions: Floats = texts.str.lower().str.removesuffix(".0").map(_DIRECTIONS).to_numpy(float, na_value=np.nan)
    if (wrong := np.isnan(directions)).any():
        raise gs.Error(f"{name}: {texts[wrong].iloc[0]!r} is not a direction. Write yes, no, -1 or nothing.")
    return directions
