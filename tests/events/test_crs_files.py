import json

import pyproj
import pytest

import geostreamz as gs

pytestmark = pytest.mark.filterwarnings("ignore:.*init=.*:FutureWarning")


def spellings(grid):
    text = f"+proj=longlat +ellps=clrk66 +nadgrids={grid}"
    crs = pyproj.CRS(text)
    as_dict = json.dumps({"proj": "longlat", "ellps": "clrk66", "nadgrids": grid})
    escaped = crs.to_json().replace("/", "\\u002f")
    return [text, text.replace("grids=", "grids=@null,"), as_dict, escaped, crs.to_wkt(), crs.to_wkt("WKT1_GDAL")]


@pytest.mark.parametrize(
    "crs",
    [*spellings("../grid.gsb"), *spellings("/grid.gsb"), "+init=./file:1", "init = ./file:1", '{"init": "./file:1"}'],
)
def test_a_crs_cannot_name_a_file_by_its_path(crs):
    with pytest.raises(gs.Error, match="names a file"):
        gs.Field("geometry", crs=crs)


@pytest.mark.parametrize(
    "crs",
    [
        *spellings("us_noaa_conus.tif"),
        "+init=epsg:2263",
        "+proj=utm +zone=31 +ellps=intl +towgs84=-87,-98,-121",
        pyproj.CRS(2263).to_json(),
        pyproj.CRS(3857).to_wkt("WKT1_GDAL"),
    ],
)
def test_a_crs_may_name_the_files_of_proj(crs):
    field = gs.Field("geometry", crs=crs)
    again = gs.Field("geometry", crs=field.crs)  # as when a saved service is read
    assert pyproj.CRS(again.crs).equals(pyproj.CRS(field.crs))
