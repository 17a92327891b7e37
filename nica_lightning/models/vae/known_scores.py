"""Scores of a model's latents against known factors and attributes, over one evaluation."""

import pandas as pd
import torch
from torch import Tensor, nn

from nica_lightning._support.errors import muted
from nica_lightning.metrics.attributes import TAD
from nica_lightning.metrics.disentanglement import DCI, MIG


class KnownScores(nn.Module):
    """MIG and DCI where a batch has the true factors, and TAD where there are attributes."""

    def __init__(self) -> None:
        super().__init__()
        # Every rank gets the latents of every row, so there is nothing to gather.
        self.mig = MIG(sync_on_compute=False)
        self.dci = DCI(sync_on_compute=False)
        self.tad = TAD(sync_on_compute=False)

    def update(
        self, z: Tensor, batch: dict[str, Tensor], attributes: pd.DataFrame | None, quick: bool
    ) -> None:
        """Add a batch. `quick` leaves out DCI, whose forests may take longer than an epoch."""
        if attributes is not None:
            known = attributes.iloc[batch["index"].cpu().numpy()].to_numpy(bool)
            self.tad.update(z, torch.tensor(known, device=z.device))
        if "s" in batch:
            self.mig.update(z, batch["s"])
            if not quick:
                self.dci.update(z, batch["s"])

    def pop(self) -> dict[str, Tensor]:
        """The scores of the batches so far, which are then forgotten."""
        scores = {}
        with muted():  # A rare attribute is often constant in so few rows.
            if self.mig.update_called:
                scores["mig"] = self.mig.compute()
            if self.dci.update_called:
                scores["dci"] = self.dci.compute()["disentanglement"]
            if self.tad.update_called:
                scores["tad"] = self.tad.compute()
        for metric in (self.mig, self.dci, self.tad):
            metric.reset()
        return scores
