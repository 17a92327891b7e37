"""Choosing and fitting a surface, for fewer sources than channels."""
