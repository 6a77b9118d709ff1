import geostreamz as gs


def doubled(record):
    return None if record["n"] is None else record["n"] * 2


STATS = {"mean": "mean(x / 3)", "spread": "std(x)", "tracks": "distinct(id)", "last": "max(t)"}
EXAMPLES = [
    gs.steps.Call(function=doubled, key="n", adds={"twice": "long"}, cache_age="5s"),
    gs.steps.Join(prefix="other_", max_age="9s", expire_after="7s"),
    gs.steps.TrackGap("3s", expire_after="8s"),
    gs.steps.TrackGap("4s", mode="continuous", every="1s", expire_after="8s"),
    gs.steps.Window("6s", every="4s", key="n", stats=STATS, lateness="1s"),
]
