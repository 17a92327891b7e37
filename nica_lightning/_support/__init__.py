"""Plumbing: errors, atomic writes, the cache, seeds and packaged files."""
