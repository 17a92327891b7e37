"""The parts of `NonlinearICA`: its settings, its input and its run folder."""
