"""Events that both outputs to tables are tested with."""

import random

import shapely

import geostreamz as gs
from tests.scenes import at, fix

ODD_NAME = 'a"; DROP TABLE x; -- %s ?1'
ODD_TEXT = 'it\'s \\N\t"quoted"\r\n\\. é'
EVERYTHING = gs.Definition(
    fields={
        **{name: name for name in ("boolean", "short", "integer", "long", "float", "double", "date")},
        ODD_NAME: "string",
        "fid": {"type": "string", "many": True},
        "group": {"type": "group", "fields": {"a": "string"}},
        "shape": "geometry",
    },
    geometry="shape",
)
FULL = {
    "boolean": True,
    "short": -3,
    "integer": 70_000,
    "long": 2**53 + 1,
    "float": 0.5,
    "double": 0.1,
    "date": at(1.25),
    ODD_NAME: ODD_TEXT,
    "fid": ["x", ODD_TEXT],
    "group": {"a": "b"},
    "shape": shapely.LineString([(0, 0, 5), (1, 2, 6)]),
}
SHAPED = gs.Definition(fields={"id": "string", "shape": "geometry"}, geometry="shape")


def shuffled_fixes():
    """Return fixes out of order and with ties, and the `n` of each track's newest, found the slow way."""
    chance = random.Random(5)
    records = [fix(chance.randrange(8), chance.random(), chance.choice("abcde"), n=n) for n in range(60)]
    newest = {}
    for record in records:
        if record["id"] not in newest or record["t"] >= newest[record["id"]]["t"]:
            newest[record["id"]] = record
    return records, sorted((row["id"], row["n"], row["x"]) for row in newest.values())
