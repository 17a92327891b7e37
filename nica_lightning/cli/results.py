"""What the commands print when they have finished."""

import shlex

from nica_lightning.flow.theory import Theory
from nica_lightning.observations import Observations
from nica_lightning.report.gathering import REPORT
from nica_lightning.report.images import score_table
from nica_lightning.report.reduction import reduction_words
from nica_lightning.report.verdict import adequacy, choices, prior_role
from nica_lightning.training.baselines import SUMMARY_KEYS
from nica_lightning.training.fit import Result
from nica_lightning.training.outputs import RECOVERY


def print_result(result: Result, observations: Observations) -> None:
    summary = result.summary
    if "misfit" in summary:
        print(adequacy(summary))
    shape = ""
    if "depth" in summary:
        blocks = summary["depth"]
        model = f"{blocks} nonlinear layer{'s' * (blocks > 1)}" if blocks else "a linear model"
        shape = f": {model}, {summary['prior']} prior{prior_role(summary)}"
    k = summary["n_sources"]
    active = summary.get("active_latents", k) if observations.are_images else k
    counted = f"{k} sources" if active == k else f"{active} sources in use, of {k} latents,"
    counted = f"{k} latents" if "collapsed" in summary else counted
    print(f"Fitted {counted} in {summary['fit_seconds']:.1f} s{shape}.")
    if summary.get("backbone"):
        print(
            f"The sources come from the features of {summary['backbone']}, which was trained on "
            "other images."
        )
    if reduction := reduction_words(summary):
        print(reduction)
    words = choices(summary)
    if "dynamics" in words:
        print(f"Dynamics: {words['dynamics']}.")
    if "depth_refused" in words:
        print(words["depth_refused"])
    if "collapsed" in summary:
        print(f"warning: {summary['collapsed']}")
    else:
        print(Theory(summary["theory"], summary["theory_reason"]))
    if not summary.get("normalised", True):
        print("Its activation is not onto, so do not compare its loss with another model's.")
    if "scores" in summary:
        print(score_table(summary["scores"]).to_string())
    if "mcc" in summary:
        print(f"MCC {summary['mcc']:.3f} (Spearman {summary['mcc_spearman']:.3f})")
    for name, key in SUMMARY_KEYS.items():
        if key in summary:
            print(f"MCC {summary[key]:.3f} for {name}")
    assert result.folder is not None
    if (result.folder / RECOVERY).exists():
        print(f"Picture: {result.folder / RECOVERY}")
    print(f"Report: {result.folder / REPORT}")
    print(f"To see which sources can be trusted: nica stability {shlex.quote(str(result.folder))}")
    print(f"Run folder: {result.folder}")


def print_figures(figures: dict[str, float]) -> None:
    for name, value in figures.items():
        print(f"{name:20}{value:.7g}")
