"""Fewer sources than channels: accuracy, the choice of their number, and heavy-tailed noise."""

from functools import partial

from accuracy import recovery, scores
from cost import timed
from methods import flow
from mixtures import wide
from part import Part, Task
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc

MAIN = {
    f"{mixing}, {noise:.0%}": partial(wide, mixing, noise)
    for mixing, noise in (("A", 0.3), ("AA", 0.02), ("AA", 0.2), ("AAA", 0.1), ("RRR", 0.02))
}
OTHERS = {
    "BB, 10%": partial(wide, "BB", 0.1),
    "CS, 10%": partial(wide, "CS", 0.1),
    "AA, 10%, heavy-tailed": partial(wide, "AA", 0.1, tails=3),
    "AA, 10%, uniform sources": partial(wide, "AA", 0.1, prior="uniform"),
    "AA, 10%, oscillators": partial(wide, "AA", 0.1, prior="gaussian", dynamics="oscillators"),
    "AA, 10%, 1,000 rows": partial(wide, "AA", 0.1, rows=1000),
    "AA, 10%, 200 channels": partial(wide, "AA", 0.1, channels=200),
    "L, 30%, 400 × 4,096": partial(wide, "L", 0.3, channels=4096, rows=400),
    "L, 30%, 60 × 100,000, k = 3": partial(wide, "L", 0.3, k=3, channels=100_000, rows=60),
}
COUNTED = MAIN | {
    f"{name}, k = {k}": partial(MAIN[name], k=k) for k in (3, 8) for name in ("AA, 20%", "RRR, 2%")
}


def supervised(x, sources, seed):
    """The ceiling: a network that is shown the sources of four rows in five, on the others."""
    if x.shape[1] >= len(x):  # It could only memorise.
        x = PCA(sources.shape[1], random_state=seed).fit_transform(x)
    x, n = scale(x), len(x) * 4 // 5
    network = MLPRegressor(hidden_layer_sizes=(64, 64), activation="tanh", random_state=seed)
    network.set_params(solver="lbfgs", max_iter=300, alpha=1.0).fit(x[:n], sources[:n])
    return mcc(network.predict(x[n:]), sources[n:])


def accuracy(data, seed):
    found = data(seed).read()
    ceiling = supervised(found.values, found.sources, seed)
    return [row | {"ceiling": ceiling} for row in recovery(data, seed)]


def count(data, seed):
    found = data(seed).read()
    seconds, ica = timed(flow, found.values, "auto", seed)
    return [{"true": found.sources.shape[1], "chosen": ica.n_components_, "seconds": seconds}]


def heavy_tails(noise, seed):
    x = wide("L", noise, seed, k=3, channels=10, tails=3).read().values
    return [{"linear_depth": flow(x, 3, seed).summary_["depth"]}]


def table(results):
    fits = results.dropna(subset="method")
    table, own = scores(fits, digits=3)
    by_set = fits.pivot_table("score", ["task", "seed"], "method")
    lead = by_set["Default"] - by_set["Gaussianise + FastICA"]
    table["Supervised"] = own["ceiling"].mean().map("{:.3f}".format)
    table["Least lead"] = lead.groupby("task").min().map("{:+.3f}".format)
    table["Surface"] = own["surface"].agg(lambda kinds: ", ".join(sorted(set(kinds))))
    table["CPU seconds, at most"] = own["seconds"].max().map("{:.0f}".format)
    counts, depths = results.dropna(subset="chosen"), results["linear_depth"].dropna()
    wrong = counts[counts["chosen"] != counts["true"]]
    misses = "".join(
        f" It took {row.chosen:.0f} for {row.true:.0f} on {row.task.removeprefix('auto: ')}."
        for row in wrong.itertuples()
    )
    return (
        f"{markdown(table.reset_index(names='Task'))}\n"
        f"`n_components auto` is right on {len(counts) - len(wrong)} of {len(counts)} sets, "
        f"in {counts['seconds'].max():.0f} CPU seconds at most.{misses}\n"
        f"Of {len(depths)} linear mixtures with heavy-tailed noise, the default calls "
        f"{(depths > 0).sum()} nonlinear."
    )


WIDE = Part(
    {name: Task(partial(accuracy, data)) for name, data in MAIN.items()}
    | {name: Task(partial(accuracy, data), sets=1) for name, data in OTHERS.items()}
    | {f"auto: {name}": Task(partial(count, data), sets=2) for name, data in COUNTED.items()}
    | {f"tails: {n:.0%}": Task(partial(heavy_tails, n), sets=10) for n in (0.05, 0.1, 0.3, 0.6)},
    table,
)
