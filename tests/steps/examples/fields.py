import pandas as pd

import geostreamz as gs


def sixth(frame):
    return 6 / frame["n"]


EXAMPLES = [
    gs.steps.Apply(sixth, adds={"m": "double"}),
    gs.steps.Drop("t"),
    gs.steps.Enrich(pd.DataFrame({"id": ["a", "b"], "owner": ["Ada", "Bo"]}), key="id"),
    gs.steps.Explode("cargo", keep_empty=True),
    gs.steps.Merge(),
    gs.steps.Select(["n", "id"]),
]
