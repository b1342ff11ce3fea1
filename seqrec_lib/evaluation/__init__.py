"""Evaluating, caching and tuning models."""
