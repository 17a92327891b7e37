"""Rigs on which a few quantities were set independently, and many sensors were read."""

from functools import partial

import numpy as np
from accuracy import scores
from cost import timed
from generated_rigs import arm, beacons, dipole, rig
from methods import compare, flow
from part import SHARED, Part, Task
from sklearn.preprocessing import scale

from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc

FOLDER = SHARED / "rigs"
REAL = [
    *("probe_7hole", "probe_5hole", "probe_5hole_mach"),
    *("hrtf_003", "hrtf_008", "hrtf_009", "hrtf_021"),
    *("magnet_array", "printer_matte", "skin_strain_grid", "skin_eit_rect"),
]
PEERS = ("FastICA", "Gaussianise + FastICA")


def real(name, seed):
    saved = np.load(FOLDER / name / "data.npz")
    return saved["x"].astype(float), saved["truth"]


def recovery(read, seed):
    """Spearman's MCC on all rows. The linear methods get standardised columns, which suits them."""
    x, s = read(seed)

    def score(rows, learn):
        return mcc(learn(rows, s.shape[1]).transform(rows), s, "spearman")

    ours = compare(partial(score, x), seed, ["Default"])
    rows = ours + compare(partial(score, scale(x)), seed, PEERS)
    return [row | {"sources": s.shape[1]} for row in rows]


def count(name, seed):
    seconds, ica = timed(flow, real(name, seed)[0], "auto", seed)
    return [{"chosen": ica.n_components_, "seconds": seconds}]


def table(results):
    table, own = scores(results.dropna(subset="method"), digits=3)
    table.insert(0, "Sources", own["sources"].max().astype(int))
    table["Surface"] = own["surface"].agg(lambda kinds: ", ".join(sorted(set(kinds))))
    table["CPU seconds, at most"] = own["seconds"].max().map("{:.0f}".format)
    counts = results.dropna(subset="chosen")
    chosen = (
        counts["chosen"].map("{:.0f}".format).set_axis(counts["task"].str.removeprefix("auto: "))
    )
    table["`auto` takes"] = chosen.reindex(table.index, fill_value="")
    return markdown(table.reset_index(names="Rig"))


RIGS = Part(
    {f"`{name}`": Task(partial(recovery, partial(real, name)), 3, FOLDER) for name in REAL}
    | {
        f"{sensors.__name__.title()}, {'on a grid' if on_grid else 'at random'}, k = {k}": Task(
            partial(recovery, partial(rig, sensors, k, on_grid)), sets=2
        )
        for sensors in (arm, beacons, dipole)
        for k, on_grid in ((2, True), (3, False))
    }
    | {f"auto: `{name}`": Task(partial(count, name), 1, FOLDER) for name in REAL},
    table,
)
