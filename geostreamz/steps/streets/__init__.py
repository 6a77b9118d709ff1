"""Tracks matched to a street network, and the streets that have been driven."""
