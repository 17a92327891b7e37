"""A flow's density: networks, source models and surfaces, and their theory."""
