"""Jacobian contrasts and reconstruction losses."""
