"""Prices from files or Yahoo, and their returns."""
