import geostreamz as gs

_LAYER = "https://example.org/arcgis/rest/services/Buses/FeatureServer/0"

EXAMPLES = [
    gs.inputs.Poll(
        "https://example.org/vehicles",
        every="5s",
        params={"after": "{cursor}", "api_key": "${KEY}"},
        body={"until": "{now:ms}", "kinds": [1, 2]},
        cursor_field="n",
        paging={"by": "token", "next_at": "meta.next"},
        login={"url": "https://example.org/token", "client_id": "me", "client_secret": "${SECRET}"},
        key=["id", "t"],
    ),
    gs.Sql(
        "postgresql://me:${PASSWORD}@example.org/fleet",
        "SELECT * FROM fixes WHERE depot = :depot",
        params={"depot": "north"},
        incremental="id",
    ),
    gs.inputs.Folder("incoming", pattern="*.csv", subfolders=True, move_to="done"),
    gs.inputs.FeatureLayer(_LAYER, where="speed > 0", incremental="id", token="${KEY}"),
    gs.outputs.FeatureLayer(_LAYER, key="id", update_only=True, username="me", password="${PASSWORD}"),
]
