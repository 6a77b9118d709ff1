import geostreamz as gs

EXAMPLES = [
    gs.inputs.Generator(
        resources={"kinds": ["NO", "1"], "names": {1: "one"}, "odd": {1, 3}, "file": {"path": "a.txt", "kind": "set"}},
        init={"base": "random(0, 9)"},
        fields={"kind": "pick(kinds)", "n": "last(0) + base"},
        movers={"count": 3, "area": [4, 52, 5, 53]},
        faults={"late": 0.1, "late_by": "90s"},
        surges={"factor": 2, "lasts": "1s", "every": "1min"},
        events=100,
        rate=10,
        blocksize=5,
        seed=1,
        start="2020-06-30",
    )
]
