"""The cache's folder."""

from nica_lightning.cache import cache_dir as cache_dir
