"""Starts, moves, optimisers, and the score that chooses among candidates."""
