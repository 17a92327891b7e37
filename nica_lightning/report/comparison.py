"""Runs side by side: the settings in which they differ, and their figures."""

import base64
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from matplotlib import rc_context
from matplotlib.figure import Figure

from nica_lightning._support.errors import NicaError, require, warn
from nica_lightning.fitted import folder
from nica_lightning.report.page import template

HEADLINES = {
    "mcc": "MCC",
    "mcc_fastica": "FastICA's MCC",
    "dci": "DCI",
    "attribute_auc": "Mean AUC",
    "mse": "MSE",
    "test_log_likelihood": "Test log-likelihood",
    "fit_seconds": "Seconds",
}
"""The figures that are printed and drawn, as far as the runs have them."""
_VERDICTS = ["depth", "adequate", "theory", "reliable_sources"]
_UNCOMPARED = ("data_fingerprint", "theory_reason")
_MOST_DRAWN_SETTINGS, _MOST_NAMED_CURVES, _LONGEST_LABEL = 12, 10, 28


@dataclass
class Comparison:
    """Both tables have a row for each of the `runs`, and `histories` their `metrics.csv`."""

    runs: list[Path]
    settings: pd.DataFrame
    figures: pd.DataFrame
    histories: dict[str, pd.DataFrame]

    @classmethod
    def of(cls, paths: list[Path]) -> "Comparison":
        """Each path is a run folder, or a folder of such."""
        runs = list({run.resolve(): run for path in paths for run in _runs_in(path)}.values())
        names = [run.resolve().name for run in runs]
        names = names if len(set(names)) == len(names) else list(map(str, runs))
        index = pd.Index(names, name="run")
        settings = pd.DataFrame([_settings(run) for run in runs], index, dtype=object)
        differing = settings.map(repr).nunique() > 1
        figures = pd.DataFrame([_figures(run) for run in runs], index)
        histories = {
            name: pd.read_csv(run / folder.METRICS)
            for name, run in zip(names, runs, strict=True)
            if (run / folder.METRICS).exists()
        }
        first = [name for name in (*HEADLINES, *_VERDICTS) if name in figures]
        figures = figures[[*first, *figures.columns.drop(first)]]
        return cls(runs, settings.loc[:, differing], figures, histories)

    def whole(self) -> pd.DataFrame:
        return self.settings.map(_shown).join(self.figures)

    def brief(self) -> pd.DataFrame:
        """The settings, and the main figures, as text."""
        main = self.figures.filter([*HEADLINES, *_VERDICTS])
        return self.settings.map(_shown).join(main.map(_rounded))

    def page(self) -> str:
        """One HTML file, with the tables and the plots."""
        with rc_context({"text.parse_math": False}):
            drawn = {"By setting": self._by_setting(), "Validation loss": self._losses()}
            plots = {title: _png(figure) for title, figure in drawn.items() if figure}
        rest = self.figures.drop(columns=[*HEADLINES, *_VERDICTS], errors="ignore").map(_rounded)
        return template("comparison").render(brief=self.brief(), rest=rest, plots=plots)

    def _by_setting(self) -> Figure | None:
        """A dot for each run, and a bar at the mean, for each value of each setting."""
        figures = [name for name in HEADLINES if name in self.figures]
        settings = self.settings.iloc[:, :_MOST_DRAWN_SETTINGS].map(_shown)
        if not figures or settings.empty:
            return None
        heights = (settings.nunique() + 1).tolist()
        size = (2 + 2.2 * len(figures), 0.7 + 0.3 * sum(heights))
        figure = Figure(size, layout="constrained")
        grid = figure.subplots(
            len(heights),
            len(figures),
            sharex="col",
            sharey="row",
            squeeze=False,
            height_ratios=heights,
        )
        for row, (setting, values) in zip(grid, settings.items(), strict=True):
            places, labels = values.factorize()
            for axes, name in zip(row, figures, strict=True):
                scores = self.figures[name].astype(float)
                axes.plot(scores, places, "o", alpha=0.5, color="#2166ac")
                axes.plot(scores.groupby(places).mean(), range(len(labels)), "k|", markersize=16)
            row[0].set_yticks(range(len(labels)), [text[:_LONGEST_LABEL] for text in labels])
            row[0].set_ylim(len(labels) - 0.5, -0.5)
            row[0].set_ylabel(str(setting), rotation=0, ha="right", va="center", weight="bold")
        for axes, name in zip(grid[0], figures, strict=True):
            axes.set_title(HEADLINES[name])
        return figure

    def _losses(self) -> Figure | None:
        curves = {name: rows for name, rows in self.histories.items() if "val_loss" in rows}
        if not curves:
            return None
        figure = Figure((9, 3.5), layout="constrained")
        axes = figure.subplots()
        lines = [axes.plot(rows["epoch"], rows["val_loss"], ".-")[0] for rows in curves.values()]
        axes.set(xlabel="epoch, or round of the default solver", ylabel="val_loss")
        if len(curves) <= _MOST_NAMED_CURVES:
            figure.legend(lines, list(curves), loc="outside right upper", frameon=False)
        return figure


def _runs_in(path: Path) -> list[Path]:
    if (path / folder.CONFIG).is_file():
        return [path]
    runs = sorted(config.parent for config in path.glob(f"*/{folder.CONFIG}"))
    require(bool(runs), f"{path} is neither a run folder nor a folder of runs.")
    return runs


def _read(path: Path) -> dict[str, Any]:
    parse = json.loads if path.suffix == ".json" else yaml.safe_load
    try:
        contents = parse(path.read_bytes())
    except (ValueError, yaml.YAMLError):
        contents = None
    if not isinstance(contents, dict):
        raise NicaError(f"{path} is damaged. Leave that run out.")
    return contents


def _settings(run: Path) -> dict[str, Any]:
    """Under the names of their flags, such as `model` and `model.prior`."""
    flat = pd.json_normalize(_read(run / folder.CONFIG)).iloc[0]
    return {
        str(name).replace(".init_args", "").removesuffix(".class_path"): value
        for name, value in flat.items()
    }


def _figures(run: Path) -> dict[str, Any]:
    """The single values of `summary.json`, and the number of reliable sources."""
    if not (run / folder.SUMMARY).exists():
        warn(f"{run} has not finished, so it has no figures.")
        return {}
    summary = {k: v for k, v in _read(run / folder.SUMMARY).items() if k not in _UNCOMPARED}
    if (run / folder.TRUST).exists():
        verdicts = _read(run / folder.TRUST).get("sources", [])
        summary["reliable_sources"] = sum(source["reliable"] for source in verdicts)
    flat = pd.json_normalize(summary).iloc[0]
    return {str(name): value for name, value in flat.items() if not isinstance(value, list)}


def _shown(value: Any) -> str:
    """A setting as it is typed; empty where a run has no such setting."""
    if isinstance(value, float) and np.isnan(value):
        return ""
    return value if isinstance(value, str) else json.dumps(value, default=lambda x: x.item())


def _rounded(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) and not np.isnan(value) else _shown(value)


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()
