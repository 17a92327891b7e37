"""Plots and the report page, from plain arrays."""
