"""Sources that look Gaussian but for their edges."""

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from nica_lightning import NonlinearICA
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.metrics.mcc import mcc
from nica_lightning.priors.smooth import SoftBox
from nica_lightning.search.linear import whitened
from nica_lightning.search.pursuit import pursued


@pytest.mark.parametrize("width", [0.02, 0.3, 3.0])
def test_a_soft_box_is_a_uniform_plus_a_logistic_variable(width):
    prior, half = SoftBox().double(), np.sqrt(3)
    prior.log_width.data.fill_(np.log(width - 0.01))
    for s in (0.0, 1.7, -1.9):
        mass = integrate.quad(stats.logistic(s, width).pdf, -half, half, points=[1.7])[0]
        found = prior.log_prob(torch.tensor([[s]], dtype=torch.float64)).exp().item()
        assert found == pytest.approx(mass / (2 * half), rel=1e-5)


def test_pursuit_finds_truncated_laplace_sources_and_nothing_in_gaussian_ones():
    data = Synthetic("L", 6, 5000, "truncated_laplace", seed=0).read()
    random = torch.Generator().manual_seed(0)
    z = whitened(torch.tensor(data.values).float())[0]
    rotation = pursued(z, random)
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(6), atol=1e-5, rtol=0)
    assert mcc((z @ rotation.T).numpy(), data.sources) > 0.98
    assert pursued(whitened(torch.randn(5000, 6, generator=random))[0], random) is None


def test_the_default_recovers_them_through_a_layer():
    data = Synthetic("B", 10, 5000, "truncated_laplace", seed=0).read()
    ica = NonlinearICA(random_state=0).fit(data.values)
    assert ica.summary_["prior"] == "learned_edges"
    assert mcc(ica.transform(data.values), data.sources) > 0.99
