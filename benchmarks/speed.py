"""CPU time of the default flow and of replicas, as ratios to the paper's recipe in the same run."""

import time
from functools import partial

import numpy as np
import pandas as pd
import paper_loop
from accuracy import recovery
from cost import timed
from lightning.pytorch.callbacks import LambdaCallback
from matplotlib.figure import Figure
from methods import PEERS
from mixtures import layers
from part import Part, Task

from nica_lightning.experiments.recipes import Recipe
from nica_lightning.experiments.runner import markdown
from nica_lightning.metrics.mcc import mcc
from nica_lightning.training.fit import fit
from nica_lightning.training.replicas import fit_replicas

TIMED = {f"{m}, k = {k}": partial(layers, m, k) for m, k in (("A", 10), ("A", 25), ("AA", 10))}
PRIORS = {"laplace": "Ours, given the Laplace prior", "auto": "Ours, choosing the prior"}
LOOP, OURS = "The paper's loop", "nica-lightning"
REPLICAS, REPLICA_EPOCHS = 20, 20


def default_seconds(make, seeds, prior):
    """The mean time of a whole fit: reading the data, the search, and ordering the sources."""
    model = Recipe("table.yaml").model
    return np.mean([timed(fit, model(prior=prior), make(seed=s), seed=s)[0] for s in seeds])


def default_curve(data):
    """(seconds, MCC) of the leading model after each of the solver's rounds."""
    points, clock = [], {"seconds": 0.0, "since": time.process_time()}

    def record(trainer, model):
        clock["seconds"] += time.process_time() - clock["since"]
        found = model.in_chunks(model.encode, data.observations.values)
        points.append((clock["seconds"], mcc(found, data.observations.sources)))
        clock["since"] = time.process_time()

    callback = LambdaCallback(on_train_epoch_end=record)
    fit(Recipe("table.yaml").model(), data, seed=0, callbacks=[callback])
    return points


def race(make, seed, sets=5, share=1):
    """Our times on so many `sets`, and each method's course on the first.

    With a `share` the loop runs that part of its epochs, and its time is scaled up.
    """
    data = make(seed=seed)
    data.setup()
    x, true = data.observations.values, data.observations.sources
    epochs = round(share * paper_loop.ROWS_SEEN / len(x))
    rows = [
        {"method": LOOP, "seconds": seconds / share, "score": mcc(s, true) if share == 1 else None}
        for seconds, s in paper_loop.train(x, epochs)
    ]
    rows += [
        {"method": name, "seconds": default_seconds(make, range(seed, seed + sets), prior)}
        for prior, name in PRIORS.items()
    ]
    if share == 1:
        rows += [{"method": OURS, "seconds": t, "score": r} for t, r in default_curve(data)]
        rows += recovery(make, seed, PEERS)
    return rows


def replicas(seed):
    """The time of 20 replicas over that of 20 plain loops, at k = 10."""
    recipe, seeds = Recipe("paper/table1.yaml"), range(seed, seed + REPLICAS)
    data = [recipe.data(seed=seed) for seed in seeds]
    together, _ = timed(fit_replicas, recipe.model(), data, seeds, max_epochs=REPLICA_EPOCHS)
    loops = [paper_loop.train(d.observations.values, REPLICA_EPOCHS, d.seed) for d in data]
    return [{"ratio": together / sum(max(seconds for seconds, _ in loop) for loop in loops)}]


def table(results):
    lines = []
    for task in TIMED:
        last = results[results["task"] == task].groupby("method").last()
        loop, reached = last.seconds[LOOP], last.score[LOOP]
        ours = {name: last.seconds[name] for name in PRIORS.values()}
        lines.append(
            {"Task": task, LOOP: f"{loop:.0f} s" + f", MCC {reached:.3f}" * pd.notna(reached)}
            | {name: f"{t:.1f} s, {loop / t:.0f} times as fast" for name, t in ours.items()}
        )
    return (
        f"{markdown(pd.DataFrame(lines))}\n{REPLICAS} replicas of the recipe at k = 10 take "
        f"{results['ratio'].max():.2f} of the time of as many loops, over {REPLICA_EPOCHS} epochs."
    )


def picture(results):
    figure = Figure(figsize=(10, 3.5), layout="constrained")
    panels = figure.subplots(1, len(TIMED), sharey=True)
    styles = {OURS: "-", LOOP: "-"} | dict(zip(PEERS, "os^x", strict=True))
    for axes, task in zip(panels, TIMED, strict=True):
        for name, style in styles.items():
            points = results[(results["task"] == task) & (results["method"] == name)]
            axes.plot(points["seconds"], points["score"], style, label=name, lw=2)
        axes.set(title=task, xscale="log", xlabel="CPU seconds", ylim=(0.3, 1.02))
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("MCC")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=6)
    return figure


def tasks(**options):
    races = {name: Task(partial(race, make, **options), sets=1) for name, make in TIMED.items()}
    return races | {"Replicas": Task(replicas, sets=1)}


SPEED = Part(tasks(), table, short=tasks(sets=1, share=1 / 50), figure=picture)
