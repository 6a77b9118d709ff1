import geostreamz as gs

EXAMPLES = [
    gs.inputs.Http(port=8080, path="/events", format="csv", token="${TOKEN}", origins="https://maps.example"),
    gs.inputs.Tcp(port="${PORT}", mode="client", host="feed.example", subscribe="LOGIN ${KEY}", stall_after="1min"),
    gs.inputs.Udp(port=5565, host="0.0.0.0", allow_anyone=True),
    gs.inputs.WebSocket("wss://feed.example/v1", subscribe={"APIKey": "${KEY}", "boxes": [[1, 2.5]]}),
    gs.outputs.Tcp(port=5565, format="csv", tls=True, give_up_after="1h"),
    gs.outputs.Udp(port=5565),
    gs.outputs.WebSocket(port=8765, format="geojson", origins="*"),
    gs.outputs.Webhook("https://chat.example/${HOOK}", body={"text": "{id} is here"}, headers={"X-Key": "${KEY}"}),
    gs.outputs.Email(host="mail.example", sender="a@example.org", to="b@example.org", subject="{id}", at_most=5),
    gs.outputs.Notify("${CHAT}", title="{id}", at_most=5),
    gs.outputs.StreamService(port=6180, shape="point"),
]
