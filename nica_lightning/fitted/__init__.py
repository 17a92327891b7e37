"""Using a fitted model: checkpoints, migrations and the run folder."""
