"""The run folder: checkpoints, loading and saved results."""
