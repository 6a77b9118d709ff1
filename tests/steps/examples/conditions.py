import geostreamz as gs
from tests.scenes import FIX

EXAMPLES = [
    gs.steps.Calculate({"m": "6 // n"}),
    gs.steps.Choice({"low": "n < 0", "near": "2 / n > 1"}),
    gs.steps.Filter("6 / n > 1"),
    gs.steps.MapFields({"small": "n * 20000"}, to=FIX.with_fields({"small": "short"})),
]
