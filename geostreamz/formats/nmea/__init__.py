"""NMEA 0183: AIS messages and GPS fixes."""
