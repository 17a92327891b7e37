"""The one fit function and its callbacks."""
