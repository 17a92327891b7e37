"""How a VAE's learning rate and the weight of its KL term change over the steps of a fit."""

from typing import NamedTuple

_RATE_STEPS = 100
"""Adam's first steps are as long as any, before it knows the gradients' sizes."""
_KL_STEPS = 300
"""At full weight from the start, the KL term mutes latents before the decoder can use them."""


class Schedule(NamedTuple):
    """For a fit of `steps` steps, which may be infinite, on `batch_scale` times the usual batch."""

    steps: float
    batch_scale: int

    def rate_share(self, step: int) -> float:
        """Of the peak rate: it rises, holds, and falls to zero over the second half of the fit.

        A batch n times as large has a peak √n times as high. The rate climbs no faster for that,
        so its warm-up takes √n times as many steps.
        """
        warm_up = min(_RATE_STEPS, self._quarter) * self.batch_scale**0.5
        return max(0.0, min((step + 1) / warm_up, 1.0, 2 - 2 * step / self.steps))

    @property
    def kl_warm_up(self) -> float:
        """The steps over which the KL term comes in."""
        return min(_KL_STEPS, self._quarter, self.steps / 2)

    @property
    def _quarter(self) -> float:
        """A short fit warms up over a quarter of the steps that one device would take.

        Fewer would leave a large batch with every latent muted.
        """
        return self.batch_scale * self.steps / 4


def kl_share(step: int, warm_up: float, surge: float) -> float:
    """Of the KL term's weight, after `p` warm-ups: `min(1, p)² · surge^max(0, 1 − p/2)`."""
    progress = (step + 1) / warm_up
    return min(1.0, progress) ** 2 * surge ** max(0.0, 1 - progress / 2)
