"""The optimisers that work on all rows at once, and their schedules."""
