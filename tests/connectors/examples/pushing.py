import geostreamz as gs

EXAMPLES = [gs.inputs.Push(max_ahead="1h")]
