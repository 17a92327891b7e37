"""The README's picture: a mother's and a foetus's heartbeat, unmixed with default settings.

python examples/foetal_heartbeat.py foetal_ecg.dat docs/img/ecg.png

docs/your-data.md says where the recording comes from.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from nica_lightning import NonlinearICA

# Chosen by eye in the run's report, by how fast they beat. The foetus's are s3 and s6.
MATERNAL = ["s1", "s2", "s5", "s7", "s8"]
SHOWN = 1000


def main(recording, picture):
    x = np.loadtxt(recording)[:, 1:]  # The first column is time.
    ica = NonlinearICA(random_state=0).fit(x)
    sources, cleaned = ica.transform(x), ica.clean(x, drop=MATERNAL)
    leads = ["lead 1", "lead 2", "lead 3"]
    panels = {
        "Recorded: three of eight leads": (x, leads, ["0.3"] * 3),
        "Unmixed: three of eight sources": (
            sources,
            ["s1: mother", "s2: mother", "s3: foetus"],
            ["C0", "C0", "C3"],
        ),
        "Cleaned: without the mother's sources": (cleaned, leads, ["C3"] * 3),
    }
    figure = Figure(figsize=(11, 3), layout="constrained")
    for column, (title, panel) in zip(figure.subplots(3, 3).T, panels.items(), strict=True):
        values, names, colours = panel
        column[0].set_title(title)
        for j, axes in enumerate(column):
            axes.plot(values[:SHOWN, j], color=colours[j], linewidth=0.8)
            axes.set(xticks=[], yticks=[], ylabel=names[j], frame_on=False)
    figure.supxlabel(f"The first {SHOWN:,} rows. Each trace has its own scale.", fontsize="small")
    figure.savefig(picture, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
