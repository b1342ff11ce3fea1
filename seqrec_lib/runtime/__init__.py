"""Devices, files, progress, workers and cache keys. Nothing here knows about recommendation."""
