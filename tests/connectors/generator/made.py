import geostreamz as gs
from tests.scenes import result


def rows(events=1000, *, batch_rows=50_000, **options):
    """Return the events of a generator, as they leave a service."""
    service = gs.Service("generated", batch_rows=batch_rows)
    return result(service.input(gs.inputs.Generator(**{"events": events, "seed": 1, **options})))


def column(expression, events=1000, **options):
    return rows(events, fields={"it": expression}, **options)["it"]


def records(chunks):
    """Return (position, row or raw record) for each record, in order."""
    found = []
    for chunk in chunks:
        found += zip(chunk.positions.tolist(), chunk.data.to_pylist(), strict=True)
        found += [(reject.position, reject.record) for reject in chunk.refused]
    return sorted(found, key=lambda entry: entry[0])
