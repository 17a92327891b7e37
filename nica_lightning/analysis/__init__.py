"""Stability and baselines, which refit."""
