import geostreamz as gs

EXAMPLES = [
    gs.inputs.Push(max_ahead="1h", record="taped", journal_limit="50MB"),
    gs.inputs.Archive("years", pattern="*.csv"),
    gs.inputs.Recording("taped", speed=2),
]
