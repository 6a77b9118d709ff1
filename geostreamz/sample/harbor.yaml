version: 1
name: harbor
definitions:
  ais:
    track_id: MMSI
    time: BaseDateTime
    geometry: {x: LON, y: LAT}
geofences:
  zones: {path: zones.geojson, name: name, category: category}
inputs:
  ships: {type: file, path: ais.csv.gz, definition: ais}
steps:
  typed: {type: enrich, from: ships, table: vessel_types.csv, key: VesselType}
  speeds: {type: calculate, from: typed, fields: {kmh: "SOG * 1.852"}}
  crossings: {type: geofence, from: speeds, fences: zones}
  entries: {type: filter, from: crossings, where: "transition == 'enter'"}
outputs:
  arrivals: {type: memory, from: entries}
