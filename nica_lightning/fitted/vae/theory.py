"""What theory promises for a VAE and its second step together."""

from nica_lightning.fitted.flow import FittedFlow
from nica_lightning.flow.theory import Theory, kink_theory
from nica_lightning.priors import Prior


def latents_theory(prior: Prior, analytic: bool, second_step: FittedFlow | None) -> Theory:
    """For latents that were trained under `prior`, with a decoder that may be `analytic`."""
    last = prior if second_step is None else second_step.density.prior
    if prior.kinks and last.kinks == ():
        reason = "the VAE's prior has a kink, but a smooth one fits its latents clearly better"
        return Theory("no guarantee", reason)
    theory = kink_theory(last.kinks, last.bounded, analytic)
    return theory.provided(", if the decoder is injective and noise-free")


def features_theory(second_step: FittedFlow | None) -> Theory:
    """For sources that come from a backbone's features."""
    if second_step is None:
        return Theory("not identifiable", "the backbone's features were not unmixed")
    return second_step.theory().provided(", and if the backbone's features mix independent sources")
