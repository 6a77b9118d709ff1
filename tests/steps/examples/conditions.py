import geostreamz as gs
from geostreamz.steps.incident.step import Incident
from tests.scenes import FIX, boxes

FENCES = boxes(A=0, B=0.5, C=2)
EXAMPLES = [
    gs.steps.Calculate({"m": "6 // n"}),
    gs.steps.Choice({"low": "n < 0", "near": "2 / n > 1"}),
    gs.steps.Filter("6 / n > 1"),
    gs.steps.MapFields({"small": "n * 20000"}, to=FIX.with_fields({"small": "short"})),
    gs.steps.Calculate({"was": "previous(cargo)", "left": "exit('A|B')"}, fences=FENCES, expire_after="6s"),
    gs.steps.Choice({"came": "enter()", "near": "inside() or 2 / previous(n) > 1"}, fences=FENCES),
    gs.steps.Calculate({"mean": "rolling_mean(x, '9s')", "top": "rolling_max(n, 3)", "all": "running_sum(x)"}),
    gs.steps.Filter("previous(x, 2) < rolling_sum(x, '20s')", key="n", expire_after="9s"),
    gs.steps.WithRoles(track_id="n"),
    gs.steps.Filter("outside('C')", fences=FENCES),
    Incident("6 / n > 0", expire_after="6s"),
    Incident("enter()", close="exit()", fences=FENCES, expire_after="6s"),
    Incident("x > previous(x)", key="n", close_hold="4s", expire_after="9s"),
    Incident("n > 0", kind="point_in_time"),
    Incident("n > 0", kind="point_in_time", escalate_after="3s"),
    Incident("x >= previous(x)", escalate_after="2s", expire_after="6s"),
]
