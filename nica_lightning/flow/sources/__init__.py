"""Source models: the density of each row's sources, given its past and its label."""
