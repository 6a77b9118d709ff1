"""Made-up drives on a network whose edges run from junction to junction, and how far a match is from the truth."""

import random
from collections import Counter
from itertools import pairwise

import networkx as nx
import numpy as np
import pandas as pd
import shapely

import geostreamz as gs
from tests.scenes import FIX, START
from tests.steps.tracks.voyages import GEOD

_SPEEDS = {"service": 4, "living_street": 4, "residential": 8}


class Town:
    """The turns of a network, for a driver who takes the quickest way and dislikes turning."""

    def __init__(self, network):
        graph = network.graph()
        shapes, self.ids = shapely.from_wkb(graph.shapes.to_numpy(zero_copy_only=False)), graph.ids.to_pylist()
        self.lengths = dict(zip(self.ids, map(GEOD.geometry_length, shapes), strict=True))
        kinds = graph.attributes["highway"].to_pylist() if "highway" in graph.attributes else [None] * len(shapes)
        directions = dict(zip(graph.links["edge"].tolist(), graph.links["direction"].tolist(), strict=True))
        self.places, self.seconds, leaving = {}, {}, {}
        for edge, shape in enumerate(shapes):
            for way in (way for way in (1, -1) if directions[edge] != -way):
                self.places[edge, way] = places = shapely.get_coordinates(shape)[::way]
                self.seconds[edge, way] = self.lengths[self.ids[edge]] / _SPEEDS.get(kinds[edge], 12)
                leaving.setdefault(tuple(places[0]), []).append((edge, way))
        self.turns = nx.DiGraph()
        for arc, places in self.places.items():
            for onward in leaving.get(tuple(places[-1]), ()):
                turn = (
                    GEOD.inv(*self.places[onward][0], *self.places[onward][1])[0]
                    - GEOD.inv(*places[-2], *places[-1])[0]
                )
                delay = 60 if onward[0] == arc[0] else 8 * (abs((turn + 180) % 360 - 180) > 40)
                self.turns.add_edge(arc, onward, weight=self.seconds[onward] + delay)
        self.arcs = sorted(max(nx.strongly_connected_components(self.turns), key=len))

    def route(self, *through):
        """Return the arcs of the quickest way through some arcs."""
        return [
            through[0],
            *(arc for pair in pairwise(through) for arc in nx.bidirectional_dijkstra(self.turns, *pair)[1][1:]),
        ]

    def drive(self, route, rng, slower=1.0):
        """Return a position for each second of a drive that waits at some junctions."""
        now, times, places = 0.0, [], []
        for arc in route:
            metres = np.cumsum([0, *GEOD.line_lengths(*self.places[arc].T)])
            times += list(now + metres / metres[-1] * self.seconds[arc] * slower)
            places += list(self.places[arc])
            now = times[-1] + (rng.random() < 0.05) * rng.uniform(5, 45)
        seconds = np.arange(int(now) + 2)
        x, y = (np.interp(seconds, times, axis) for axis in np.transpose(places))
        return pd.DataFrame({"t": START + pd.to_timedelta(seconds, "s"), "x": x, "y": y, "n": seconds})

    def fleet(self, count, seed, legs=3):
        """Return the drives of some vehicles, and the ids of the edges that each drives."""
        rng = random.Random(seed)
        routes = {f"v{number}": self.route(*rng.sample(self.arcs, legs + 1)) for number in range(count)}
        fixes = pd.concat([self.drive(route, rng).assign(id=name) for name, route in routes.items()])
        truth = {name: [self.ids[edge] for edge, _ in route] for name, route in routes.items()}
        return fixes.sort_values("t", kind="stable", ignore_index=True), truth


def noisy(fixes, metres, seed=0):
    """Return fixes with errors of this standard deviation to the east and to the north."""
    east, north = np.random.default_rng(seed).normal(0, metres / 111_200, (2, len(fixes)))
    return fixes.assign(x=fixes["x"] + east / np.cos(np.radians(fixes["y"])), y=fixes["y"] + north)


def snapped(network, fixes, **options):
    """Return a harness that has matched all the fixes."""
    run = gs.testing.Harness(gs.testing.source(FIX).snap(network, **options))
    run.feed(fixes)
    run.finish()
    return run


def route_error(truth, edges, lengths):
    """Return the length that is added and the length that is missed, as a share of the true routes'."""
    true = Counter((name, edge) for name, route in truth.items() for edge in route)
    found = Counter(zip(edges["id"], edges["edge_id"], strict=True))
    wrong, whole = (
        sum(lengths[edge] * count for (_, edge), count in own.items())
        for own in ((true - found) + (found - true), true)
    )
    return wrong / whole


def seattle(real_data):
    """Return the network, the fixes, the true route and the edges' lengths of Newson and Krumm's drive."""
    folder = real_data / "roads"
    network = gs.Network.read(folder / "seattle_network.zip", id="Edge ID")
    drive = pd.read_csv(folder / "seattle_fixes.txt", sep="\t")
    times = pd.to_datetime(drive["Date (UTC)"] + " " + drive["Time (UTC)"], format="%d-%b-%Y %H:%M:%S", utc=True)
    fixes = pd.DataFrame({"id": "car", "t": times, "x": drive["Longitude"], "y": drive["Latitude"], "n": drive.index})
    route = pd.read_csv(folder / "seattle_true_route.txt", sep="\t", dtype=str)["Edge ID"].tolist()
    shapes = shapely.from_wkb(network.graph().shapes.to_numpy(zero_copy_only=False))
    lengths = dict(zip(network.graph().ids.to_pylist(), map(GEOD.geometry_length, shapes), strict=True))
    return network, fixes, {"car": route}, lengths
