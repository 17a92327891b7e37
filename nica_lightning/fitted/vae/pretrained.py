"""Latents that are given: the principal components of a pretrained model's features."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor, nn

from nica_lightning._support.atomic import replacing
from nica_lightning._support.cache import cache_dir, mark_used, remove_unused
from nica_lightning._support.errors import require
from nica_lightning._support.team import Team
from nica_lightning.fitted.vae.backbone import Backbone

_BLOCK = 256
"""The images in one file of the cache, which is the most work that an interruption loses."""
_LEAST_VARIANCE = 1e-8
"""Of the first component's. Below it there is only rounding, which whitening would blow up."""


class Features:
    """The features of a data set's `images`, in the cache.

    A file is named by the backbone and by the pixels of its block, so it is valid for any rank,
    any later run and any copy of the data.
    """

    def __init__(self, backbone: Backbone, images: np.ndarray, device: torch.device) -> None:
        self.backbone = backbone
        self.images = images
        self.device = device
        self.starts = range(0, len(images), _BLOCK)
        self.keys = [image_key(image) for image in images]

    def share_out(self, team: Team) -> None:
        """Fill the cache of each of the `team`'s machines. Each block is computed only once."""
        lacking = {start for start in self.starts if not self._path(start).exists()}
        missing = sorted(set().union(*team.gather(lacking)))
        if lacking and team.leads_node:
            remove_unused(self._path(0).parent)
        blocks = zip(missing, team.map(partial(map, self._block), missing, 1), strict=True)
        console = Console(stderr=True)
        hidden = team.rank > 0 or len(missing) < 2
        title = "Computing features"
        for start, block in track(blocks, title, len(missing), console=console, disable=hidden):
            if not self._path(start).exists():
                self._store(start, block)

    def __iter__(self) -> Iterator[np.ndarray]:
        """Block after block. One that is damaged is computed again."""
        return map(self._block, self.starts)

    def of(self, rows: np.ndarray) -> np.ndarray:
        """The features `(n, d)` of some rising rows."""
        return np.concatenate(
            [block[rows[rows // _BLOCK == i] % _BLOCK] for i, block in enumerate(self)]
        )

    def _path(self, start: int) -> Path:
        settings = json.dumps([self.backbone.identity() | {"name": None}, self.images.shape[1:]])
        digest = hashlib.sha256(b"".join([settings.encode(), *self.keys[start : start + _BLOCK]]))
        return cache_dir() / "features" / f"{digest.hexdigest()[:32]}.npz"

    def _block(self, start: int) -> np.ndarray:
        path = self._path(start)
        # An archive, because it has a checksum.
        with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), path.open("rb") as file:
            features = np.load(file)["features"]
            mark_used(path)
            return features
        images = torch.from_numpy(np.array(self.images[start : start + _BLOCK]))
        features = self.backbone(images.to(self.device)).cpu().numpy()
        self._store(start, features)
        return features

    def _store(self, start: int, features: np.ndarray) -> None:
        with replacing(self._path(start)) as draft:
            np.savez(draft, features=features)


def image_key(image: np.ndarray) -> bytes:
    return hashlib.sha256(image.tobytes()).digest()[:16]


class Pretrained(nn.Module):
    """Images `(b, C, H, W)` to the first `components` of a backbone's features, whitened.

    Attributes:
        known: The components of each image of the data set, once `remember` has seen it.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, backbone: dict[str, Any], features: int, components: int) -> None:
        super().__init__()
        self.backbone = Backbone(**backbone)
        self.components = components
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("projection", torch.zeros(features, components))
        self.known = np.empty((0, components), np.float32)
        self._rows: dict[bytes, int] = {}
        self._known_under = torch.empty(0)

    @classmethod
    def fitted(cls, backbone: Backbone, features: np.ndarray, most: int) -> "Pretrained":
        """With at `most` so many principal components of `features`, `(n, d)`."""
        variances, axes = np.linalg.eigh(np.cov(features.T))
        variances = variances[::-1][:most]
        axes = axes[:, ::-1][:, :most]
        kept = variances > _LEAST_VARIANCE * max(variances[0], _LEAST_VARIANCE)
        require(kept.sum() > 1, f"The features of {backbone.name} hardly vary on these images.")
        module = cls(backbone.identity(), features.shape[1], int(kept.sum()))
        module.mean.copy_(torch.tensor(features.mean(0)))
        module.projection.copy_(torch.tensor(axes[:, kept] / np.sqrt(variances[kept])))
        return module

    def structure(self) -> dict[str, Any]:
        """The constructor's arguments."""
        shape = {"features": len(self.mean), "components": self.components}
        return {"backbone": self.backbone.identity(), **shape}

    def features(self, images: np.ndarray, device: torch.device) -> Features:
        """The backbone's own features of `images`."""
        return Features(self.backbone, images, device)

    def remember(self, features: Features) -> None:
        """Spare the images of a data set the backbone from now on."""
        mean = self.mean.cpu().numpy()
        self._known_under = self.projection.cpu().clone()
        self.known = np.concatenate([(f - mean) @ self._known_under.numpy() for f in features])
        self._rows = {key: row for row, key in enumerate(features.keys)}

    def forward(self, x: Tensor) -> Tensor:
        rows = [self._rows.get(image_key(image), -1) for image in x.cpu().numpy()]
        # Weights that were loaded since then may have another projection.
        if not rows or (min(rows) >= 0 and torch.equal(self._known_under, self.projection.cpu())):
            return torch.from_numpy(self.known[rows]).to(x.device)
        with torch.autocast(x.device.type, enabled=False):
            return (self.backbone(x) - self.mean) @ self.projection
