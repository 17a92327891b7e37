"""`nica reproduce`."""

import inspect
from importlib import import_module
from pathlib import Path

from nica_lightning._support.errors import require

# name: (`module.function` in `experiments`, what it is)
EXPERIMENTS = {
    "table1": ("mixtures.table1", "five activations (Manring and Huang, Table 1 and Figure 1)"),
    "table2": ("mixtures.table2", "six source distributions (their Table 2 and Figure 2)"),
    "table3": ("stocks.run", "five priors on stock returns (their Table 3); takes --data"),
    "celeba": ("celeba.run", "the Laplace VAE on faces (their section 5.3); takes --data"),
    "drift": ("drift.run", "tracking a drifting mixing (Buchholz et al., Appendix H)"),
    "moebius": ("moebius.run", "OCT and conformal flows on Möbius and polar mixings"),
}


def run(name: str | None, quick: bool, data: str | None, output: str | None) -> None:
    if name is None:
        for listed, (_, purpose) in EXPERIMENTS.items():
            print(f"{listed:10}{purpose}")
        return
    require(
        name in EXPERIMENTS, f"Unknown experiment '{name}'. Choose from: {', '.join(EXPERIMENTS)}."
    )
    module, _, function = EXPERIMENTS[name][0].partition(".")
    experiment = getattr(import_module(f"nica_lightning.experiments.{module}"), function)
    require(
        data is None or "data" in inspect.signature(experiment).parameters,
        f"{name} generates its own data. Leave out --data.",
    )
    folder = Path(output or f"results/{name}{'-quick' * quick}").expanduser()
    experiment(folder, quick, **({} if data is None else {"data": data}))
    print((folder / "table.md").read_text(encoding="utf-8"))
    print(f"Results: {folder}")
