import geostreamz as gs

_MQTT = {"host": "localhost", "username": "fleet", "password": "${MQTT_PASSWORD}", "tls": True}
_KAFKA = {"brokers": ["localhost:9092"], "settings": {"ssl.key.password": "${KEY_PASSWORD}", "client.rack": "a"}}
EXAMPLES = [
    gs.inputs.Mqtt(topics=["fleet/+/fix"], client_id="depot", session_expiry="1h", version="3.1.1", **_MQTT),
    gs.outputs.Mqtt(topic="fleet/{id}", retain=True, qos=0, **_MQTT),
    gs.inputs.Kafka(topics="fixes", group="depot", start="latest", **_KAFKA),
    gs.outputs.Kafka(topic="fixes", key="id", username="fleet", password="${KAFKA_PASSWORD}", **_KAFKA),
    gs.outputs.PostGIS(url="postgresql://fleet@localhost/gis", password="${PASSWORD}", table="now", mode="latest"),
    gs.outputs.GeoPackage("fleet.gpkg", layer="now", mode="latest", key="id"),
    gs.inputs.History("fleet.history", start="2024-01-01T00:00Z", end="2024-02-01"),
    gs.outputs.History("fleet.history", keep_for="90d"),
    gs.outputs.File("log.csv", roll_every="1h", roll_size="100MB", keep=24, keep_for="7d"),
]
