"""The parts of ``geostreamz simulate``: its sources, its targets, and what it does to events on the way."""
