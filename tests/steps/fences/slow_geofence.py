"""The geofence step, one row and one fence at a time. Times are seconds."""

from dataclasses import dataclass, field

import shapely

NEVER = float("inf")


@dataclass
class Visit:
    start: float
    cause: str
    dwell_due: float
    entered: bool = False
    left: float | None = None
    dwelt: bool = False


@dataclass
class Track:
    newest: float
    heard: float = 0
    last: dict | None = None
    visits: dict = field(default_factory=dict)


class SlowGeofence:
    """A fence is (shape, active from, active until). `widen` gives a shape with its margin."""

    def __init__(self, fences, *, expire_after, dwell=None, enter_hold=0, exit_hold=0, widen=None, cross_within=None):
        self.fences, self.expire_after, self.dwell, self.widen = dict(fences), expire_after, dwell, widen
        self.enter_hold, self.exit_hold, self.cross_within = enter_hold, exit_hold, cross_within
        self.tracks, self.rows, self.late, self.clock, self.floor = {}, [], 0, None, -NEVER
        self._timers_from = -NEVER

    def take(self, record):
        time = record["t"]
        self.advance(time if self.clock is None else max(self.clock, time))
        track = self.tracks.setdefault(record["id"], Track(time))
        track.heard = self.clock
        self._timers_from = min(self._timers_from, self.clock + min(self.dwell or NEVER, self.expire_after))
        if time < track.newest:
            self.late += 1
            return
        track.newest = time
        if record["x"] is not None:
            before, track.last = track.last, record
            self.move(track, time, "moved" if before else "first_seen", before)

    def advance(self, clock):
        changes = {time for _, *limits in self.fences.values() for time in limits}
        for change in sorted(time for time in changes if self.clock is not None and self.clock < time <= clock):
            self.fire(change - 1e-6)
            self.clock = self.floor = change
            self.look_again(self.fences)
        self.fire(clock)
        self.clock = clock

    def fire(self, clock):
        if clock <= self._timers_from:
            return
        timers = [(track.heard + self.expire_after, key, 1, 0, None) for key, track in self.tracks.items()]
        timers += [
            (visit.dwell_due, key, 0, list(self.fences).index(name), name)
            for key, track in self.tracks.items()
            for name, visit in track.visits.items()
            if not visit.dwelt and visit.dwell_due > -NEVER
        ]
        self._timers_from = min((timer[0] for timer in timers if timer[0] >= clock), default=NEVER)
        for due, key, _, _, name in sorted(timer for timer in timers if timer[0] < clock):
            track = self.tracks.get(key)
            if name is None:
                for fence in self.fences:
                    if fence in track.visits and track.visits[fence].entered:
                        self.give(track, "exit", fence, due, "expired", track.visits[fence])
                del self.tracks[key]
            elif track and (visit := track.visits[name]).entered and visit.left is None:
                visit.dwelt = True
                self.give(track, "dwell", name, due, "moved", visit)
            elif track:
                visit.dwell_due = -NEVER

    def edit(self, fences):
        before, self.fences = self.fences, dict(fences)
        self.floor = max([self.floor, *(t for _, *limits in fences.values() for t in limits if t <= self.clock)])
        self.look_again(before)

    def look_again(self, before):
        self._timers_from = -NEVER
        for _, track in sorted(self.tracks.items()):
            if track.last:
                self.move(track, self.clock, "fence_changed", gone=before)

    def move(self, track, time, cause, previous=None, gone=None):
        is_edit, point = gone is not None, shapely.Point(track.last["x"], track.last["y"])
        judged_at, found = max(track.last["t"], self.floor), []
        for order, name in enumerate({**self.fences, **(gone or {})}):
            shape, since, until = self.fences.get(name, (None, NEVER, NEVER))
            visit, active = track.visits.get(name), since <= judged_at < until
            was_inside = visit is not None and visit.left is None
            inside = active and (self.widen(shape) if was_inside and self.widen else shape).intersects(point)
            if inside:
                visit = track.visits.setdefault(name, Visit(time, cause, self.clock + (self.dwell or NEVER)))
                visit.left = None
                seen_out = not is_edit and time >= visit.start + self.enter_hold
                if not visit.entered and (seen_out or not self.enter_hold):
                    visit.entered = True
                    found.append((2, order, "enter", name, visit.cause, visit))
                long_enough = self.dwell and (time >= visit.start + self.dwell or self.clock > visit.dwell_due)
                if long_enough and visit.entered and not visit.dwelt and not is_edit:
                    visit.dwelt = True
                    found.append((3, order, "dwell", name, "moved", visit))
            elif visit and not visit.entered:
                del track.visits[name]
            elif visit:
                if visit.left is None:
                    visit.left, visit.cause = time, cause
                if is_edit and not active:
                    visit.cause = cause
                if not self.exit_hold or (not active if is_edit else time >= visit.left + self.exit_hold):
                    found.append((0, order, "exit", name, visit.cause, track.visits.pop(name)))
            may_cross = self.cross_within and previous and time - previous["t"] <= self.cross_within
            if may_cross and active and not inside and not was_inside:
                start = shapely.Point(previous["x"], previous["y"])
                if start != point and shape.intersects(shapely.LineString([start, point])):
                    found.append((1, order, "cross", name, "moved", Visit(previous["t"], cause, NEVER)))
        for _, _, transition, name, why, visit in sorted(found, key=lambda change: change[:2]):
            self.give(track, transition, name, time, why, visit)

    def give(self, track, transition, name, time, cause, visit):
        length = max(min(time, NEVER if visit.left is None else visit.left) - visit.start, 0)
        self.rows.append([track.last["id"], track.last["n"], time, transition, name, cause, visit.start, length])

    def inside_now(self):
        tracks = self.tracks.items()
        return {(key, name) for key, track in tracks for name, visit in track.visits.items() if visit.entered}
