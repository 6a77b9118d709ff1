"""Tracks on their way: along a route, by a timetable, or to a fence."""
