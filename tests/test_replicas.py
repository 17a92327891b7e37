"""Many Adam fits as one batched model."""

import pytest
import torch

from nica_lightning._support.errors import NicaError, NicaWarning
from nica_lightning.data.synthetic import Synthetic
from nica_lightning.flow.density import Density
from nica_lightning.flow.networks.stacked import StackedDensity
from nica_lightning.models.flow import Flow
from nica_lightning.training.replicas import fit_replicas

RECIPE = {"prior": "laplace", "activation": "tanh", "depth": 2, "standardize": False}


def weights(flow):
    return torch.cat([parameter.flatten() for parameter in flow.parameters()])


@pytest.mark.parametrize(
    ("activation", "prior"),
    [("tanh", "laplace"), ("learned", "gamma"), ("leaky_relu", "gaussian_mixture")],
)
def test_stacked_losses_equal_each_flows_own(activation, prior):
    torch.manual_seed(0)
    own = [Density(3, 3, "dense", activation, prior=prior, depth=2).double() for _ in range(4)]
    for density in own:
        for parameter in density.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
    x = torch.randn(4, 50, 3, dtype=torch.float64)
    expected = torch.stack([-d.log_prob(rows).mean() for d, rows in zip(own, x, strict=True)])
    torch.testing.assert_close(StackedDensity(own)(x.mT), expected)


def test_a_replica_follows_torchs_adam_and_scheduler():
    data, options = Synthetic("A", 2, 64, holdout=False), RECIPE | {"lr": 0.3, "plateau": True}
    (replica,) = fit_replicas(Flow(**options), [data], [3], max_epochs=40)
    torch.manual_seed(3)
    alone = Flow(**options)
    alone.prepare(data)
    x = alone.scaled(torch.tensor(data.observations.values))
    adam = torch.optim.Adam(alone.parameters(), lr=0.3)
    scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(adam, factor=0.5)
    for _ in range(40):
        adam.zero_grad()
        loss = -alone.density.log_prob(x).mean()
        loss.backward()
        adam.step()
        scheduler.step(loss.item())
    torch.testing.assert_close(weights(replica), weights(alone), atol=0.01, rtol=0)


def test_a_replica_that_diverges_does_not_harm_the_others(monkeypatch):
    monkeypatch.setattr("nica_lightning.flow.scaling._MOST_DECADES", 100)  # It would refuse.
    sound, wild = (Synthetic("A", 3, 600, seed=seed) for seed in (0, 1))
    wild.setup()
    wild.observations.values *= 1e38
    (alone,) = fit_replicas(Flow(**RECIPE), [sound], [0], max_epochs=4)
    with pytest.warns(NicaWarning, match=r"Replica 0 \(seed 1\) diverged"):
        failed, beside = fit_replicas(Flow(**RECIPE), [wild, sound], [1, 0], max_epochs=4)
    torch.testing.assert_close(weights(beside), weights(alone), atol=1e-6, rtol=0)
    assert weights(failed).isfinite().all()
    assert "diverged" in failed.summary() and "diverged" not in beside.summary()


def test_data_sets_of_two_sizes_are_refused():
    with pytest.raises(NicaError, match="one size"):
        fit_replicas(Flow(**RECIPE), [Synthetic(n_samples=n) for n in (300, 400)], [0, 1])
