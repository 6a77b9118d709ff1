import geostreamz as gs

EXAMPLES = [gs.steps.Project(3857, into="web")]
