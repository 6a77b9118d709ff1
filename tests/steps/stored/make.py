"""Writes the snapshots that this version's steps give, for later ones to restore.

python -m tests.steps.stored.make ARCHIVE

Never write an archive again that was released.
"""

import io
import sys
import zipfile

import pyarrow.feather

import geostreamz as gs
from tests.scenes import FIX, boxes, fix
from tests.steps.live_clock import as_batch, heard

FENCES = boxes(A=0)
STEPS = {
    "geofence": gs.steps.Geofence(FENCES, dwell="90s", exit_margin="25m"),
    "incident": gs.steps.Incident("x < 1 and previous(n) < n", close_hold="5s"),
    "idle": gs.steps.Idle(after="10s"),
    "proximity": gs.steps.Proximity("1km"),
    "motion": gs.steps.Motion(),
    "clean_tracks": gs.steps.CleanTracks(),
    "throttle": gs.steps.Throttle("1min"),
    "deduplicate": gs.steps.Deduplicate("id", within="1min"),
    "reorder": gs.steps.Reorder("15s"),
    "track_gap": gs.steps.TrackGap("30s"),
}
BEFORE = [heard(t, fix(t, id=track, n=t)) for t in range(0, 50, 10) for track in "ab"]


def bound(step):
    inputs = {"in": FIX}
    return step.bind(inputs, {name: resource.load() for name, resource in step.resources(inputs).items()})


def main(path):
    with zipfile.ZipFile(path, "x", zipfile.ZIP_DEFLATED) as archive:
        for name, step in STEPS.items():
            operator = bound(step)
            operator.process("in", as_batch(BEFORE), gs.steps.Emitter())
            for part, table in operator.snapshot().items():
                pyarrow.feather.write_feather(table, file := io.BytesIO(), compression="uncompressed")
                archive.writestr(f"{name}/{part}", file.getvalue())


if __name__ == "__main__":
    main(sys.argv[1])
