"""Logs of events, their order and their splits."""
