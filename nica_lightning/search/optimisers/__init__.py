"""The loss of a candidate, and the methods that minimise it."""
