import geostreamz as gs


def doubled(record):
    return None if record["n"] is None else record["n"] * 2


STATS = {"mean": "mean(x / 3)", "spread": "std(x)", "tracks": "distinct(id)", "last": "max(t)"}
EVERY_VALUE = {"mid": "median(x)", "rise": "last(x) - first(x)", "load": "last(cargo)", "path": "line()"}
EXAMPLES = [
    gs.steps.Call(function=doubled, key="n", adds={"twice": "long"}, cache_age="5s"),
    gs.steps.Join(prefix="other_", max_age="9s", expire_after="7s"),
    gs.steps.TrackGap("3s", expire_after="8s"),
    gs.steps.TrackGap("4s", mode="continuous", every="1s", expire_after="8s"),
    gs.steps.Window("6s", every="4s", key="n", stats=STATS, lateness="1s"),
    gs.steps.Window("6s", every="3s", key="id", stats=EVERY_VALUE),
    gs.steps.Window(gap="3s", stats=STATS | EVERY_VALUE),
    gs.steps.Window("5s", key="n", present=True, expire_after="6s", stats=STATS | EVERY_VALUE),
    gs.steps.Join(key=["id", "n"], prefix="other_"),
]
