"""Charts: coordinates in a box for rows that lie near a folded surface."""
