"""LightningModules, which join networks, priors, objectives and solvers."""
