"""Files to `Observations` and back, without torch or Lightning."""
