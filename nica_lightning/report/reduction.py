"""What a fit with fewer sources than columns chose, in words and as charts."""

import numpy as np

from nica_lightning.report import charts
from nica_lightning.report.verdict import Facts
from nica_lightning.search.settings import LATENT_GAIN, LEAST_GAIN

_SURFACES = {
    "linear": "a plane",
    "post_nonlinear": "a plane that each column bends by a curve of its own",
    "vae": "a curved surface, which a variational autoencoder learned",
    "chart": "a curved surface that was unfolded into a box, so each source has two limits",
}
_MODELS = {
    "linear": "A plane",
    "post_nonlinear": "A plane with bent columns",
    "vae": "A curved surface",
}
RULE = (
    f"A plane takes the fewest sources that come within {LEAST_GAIN} nat or two standard errors of "
    f"its best. A bent one gains sources while each adds {LATENT_GAIN} nat a row."
)


def reduction_words(summary: Facts) -> str:
    """Empty for a model with a source for each column."""
    if summary.get("surface") not in _SURFACES:
        return ""
    words = f"The rows are taken as noise around {_SURFACES[summary['surface']]}."
    if summary.get("score_is_bound"):
        words += " Its log-likelihoods are lower bounds."
    if summary.get("n_components_evidence"):
        words += f" The number of sources, {summary['n_sources']}, was chosen on held-out rows."
    return words


def evidence_charts(summary: Facts) -> list[tuple[str, charts.Chart]]:
    """For each kind of surface: by how much each number of sources falls short of its best."""
    drawn = []
    for model, title in _MODELS.items():
        tried = [row for row in summary.get("n_components_evidence", []) if row["model"] == model]
        if not tried:
            continue
        k, nats = np.array(sorted((row["n_components"], row["log_likelihood"]) for row in tried)).T
        drawn.append((title, charts.symlog_chart(k, nats, LEAST_GAIN, summary["n_sources"])))
    return drawn
