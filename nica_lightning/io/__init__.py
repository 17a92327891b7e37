"""Files to `Observations` and back, without Lightning."""
