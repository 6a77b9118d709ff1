"""Trips and stops by the manual's rules, one whole track at a time, with lists."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyproj

_TO_CENTRE = pyproj.Transformer.from_crs("EPSG:4979", "EPSG:4978", always_xy=True)


class Fix(NamedTuple):
    n: int
    time: float
    place: np.ndarray


def apart(one, other):
    return float(np.sqrt(((one - other) ** 2).sum()))


def centre(fixes):
    return sum(fix.place for fix in fixes) / len(fixes)


class SlowTrack:
    """`held` has the fixes since the track was last known to be at its stop, and `stays` the same less the strays."""

    def __init__(self, stop_after, tolerance, gap, min_distance):
        self.stop_after, self.tolerance, self.gap, self.min_distance = stop_after, tolerance, gap, min_distance
        self.trips, self.stops = [], []
        self.stop, self.held, self.stays, self.is_driving, self.last = None, [], [], False, None

    def take(self, fix):
        was_silent = self.last is None or fix.time - self.last.time > self.gap
        if was_silent:
            self.settle()
        self.last = fix
        if self.stop and not self.is_driving:
            away = apart(fix.place, centre(self.stop["fixes"]))
            if away <= self.tolerance:
                lingers = away <= self.stop["away"] and fix.time - self.stop["end"] >= 60
                if was_silent or self.stays or away <= self.tolerance / 4 or lingers:
                    self.stop["fixes"].append(fix)
                    self.stop["end"], self.held = fix.time, []
                self.stop["away"], self.stays = away, []
                self.held.append(fix)
                return
            if was_silent:
                self.end_stop()
        self.held.append(fix)
        stays = self.stays
        if len(stays) > 1 and len(stays[-1]) == 1 and apart(fix.place, centre(stays[-2])) <= self.tolerance:
            stays.pop()
        if not self.is_driving and stays:
            places, absence = len(stays) - (not self.stop), fix.time - stays[0][0].time
            has_left = absence >= min(60, self.stop_after) if places >= 2 else self.stop and absence >= self.stop_after
            self.is_driving = bool(has_left) and self.reach() >= self.min_distance
        if stays and apart(fix.place, centre(stays[-1])) <= self.tolerance:
            stays[-1].append(fix)
        else:
            stays.append([fix])
        if fix.time - stays[-1][0].time >= self.stop_after and fix.time - self.arrival().time >= self.stop_after:
            self.park(self.arrival(), is_sure=True)
            self.held = [fix]

    def reach(self):
        origin = centre(self.stop["fixes"]) if self.stop else self.stays[0][0].place
        return max(apart(fix.place, origin) for stay in self.stays for fix in stay)

    def arrival(self):
        stay = self.stays[-1]
        for fix, onward in pairwise(stay):
            metres = apart(fix.place, stay[-1].place)
            is_nearer = apart(onward.place, stay[-1].place) < metres
            if metres <= self.tolerance / 4 or not is_nearer or onward.time - fix.time >= self.stop_after:
                return fix
        return stay[-1]

    def park(self, arrived, *, is_sure):
        stays, start = self.stays, self.stop["start"] if self.stop else self.stays[0][0].time
        went = len(stays) - (not self.stop) >= 2 or arrived.time - stays[0][0].time >= min(60, self.stop_after)
        if is_trip := self.is_driving or (went and self.reach() >= self.min_distance):
            self.end_stop()
            sound, start = {fix.n for stay in stays for fix in stay}, arrived.time
            fixes = [fix for fix in self.held if fix.n <= arrived.n]
            self.trips.append([(fix, fix.n in sound or fix.n < stays[0][0].n) for fix in fixes])
        if is_trip or is_sure or not self.stop:
            fixes = [fix for fix in stays[-1] if fix.n >= arrived.n]
            self.stop = {"start": start, "end": fixes[-1].time, "fixes": fixes}
        self.stop["away"], self.stays, self.is_driving = 0, [], False

    def settle(self):
        if self.stays:
            arrived, last = self.arrival(), self.stays[-1][-1]
            self.park(arrived if last.time - arrived.time >= 60 else last, is_sure=False)
        self.held = []

    def end_stop(self):
        if self.stop and self.stop["end"] - self.stop["start"] >= self.stop_after:
            self.stops.append((self.stop["start"], self.stop["end"]))
        self.stop = None


def slow_trips(rows, stop_after=300, tolerance=100, gap=3600, min_distance=200):
    """Return by track the trips, each a list of fixes with whether they are no strays, and the stops."""
    tracks = {}
    for n, name, second, _, x, y in rows:
        track = tracks.setdefault(name, SlowTrack(stop_after, tolerance, gap, min_distance))
        track.take(Fix(n, second, np.array(_TO_CENTRE.transform(x, y, 0))))
    for track in tracks.values():
        track.settle()
        track.end_stop()
    return tracks
