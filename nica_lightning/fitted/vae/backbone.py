"""A frozen, pretrained image model from Hugging Face, or from a folder in its format."""

import hashlib
import inspect
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from nica_lightning._support.errors import NicaError, missing_extra, require
from nica_lightning._support.randomness import drawing, seeded

_FILES = ["config.json", "preprocessor_config.json", "model*.safetensors*"]
"""All that is fetched or read: settings and weights, and neither code nor pickles."""
_IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_ENLARGEMENT = 1.5
"""By default. At 64 pixels, a patch of 14 would hold an eye and half a nose."""
_PIXELS_AT_ONCE = 400_000


class Backbone:
    """Images to features. It is no torch module, so that its weights stay out of checkpoints.

    Args:
        name: A name on Hugging Face, or a local folder.
        revision: The commit, or the checksum of the folder's files. By default the present one.
        size: The side to which images are resized; by default 1.5 times theirs, in whole patches.
        by_processor: Pixels get the values that its own image processor gives them. Otherwise, as
            in the checkpoints of formats up to 3, they are only standardised.
    """

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        size: int | None = None,
        by_processor: bool = True,
    ) -> None:
        if revision is None and Path(name).expanduser().is_dir():
            name = str(Path(name).expanduser().absolute())
        self.name = name
        self.size = size
        self.by_processor = by_processor
        self.revision = revision or self._locate(None)[1]
        self._loaded: tuple[Any, Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None}

    def identity(self) -> dict[str, Any]:
        """The arguments that give the same features again."""
        return {name: getattr(self, name) for name in ("name", "revision", "size", "by_processor")}

    def release(self) -> None:
        """Free its memory until it is next used."""
        self._loaded = None

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        """`(b, C, H, W)` from 0 to 255 to `(b, d)`.

        A transformer gives its class token beside the mean of its other tokens, and a
        convolutional network the mean of its last map.
        """
        self._loaded = self._loaded or self._load()
        network = self._loaded[0].to(x.device)
        colours = self._loaded[1].to(x.device)[..., None, None]
        patch = getattr(network.config, "patch_size", 1)
        patch = patch if isinstance(patch, int) else patch[0]
        side = self.size or patch * math.ceil(_ENLARGEMENT * x.shape[-1] / patch)
        flexible = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
        options = {"interpolate_pos_encoding": True} if flexible else {}
        features = []
        for some in x.split(max(1, _PIXELS_AT_ONCE // side**2)):
            pixels = F.interpolate(some.float() / 255, (side, side), mode="bicubic", antialias=True)
            with torch.autocast(x.device.type, enabled=False), self._explained("run on images"):
                pixels = colours[0] + (pixels[:, :, None] * (colours[1:] - colours[0])).sum(1)
                h = network(pixel_values=pixels, **options).last_hidden_state
            features.append(
                h.mean((2, 3)) if h.ndim == 4 else torch.cat([h[:, 0], h[:, 1:].mean(1)], 1)
            )
        return torch.cat(features)

    def _locate(self, revision: str | None) -> tuple[Path, str]:
        """The folder of its files, and their revision."""
        folder = Path(self.name)
        if not folder.is_absolute():
            with self._explained("be fetched"):
                from huggingface_hub import snapshot_download

                folder = Path(
                    snapshot_download(self.name, revision=revision, allow_patterns=_FILES)
                )
        files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
        require(
            folder / "config.json" in files and any(f.suffix == ".safetensors" for f in files),
            f"The backbone {self.name} has no config.json and model.safetensors. Give a Hugging "
            "Face name, or a folder that save_pretrained wrote.",
        )
        if not Path(self.name).is_absolute():
            return folder, folder.name
        digest = hashlib.sha256()
        for path in files:
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return folder, digest.hexdigest()[:40]

    def _load(self) -> tuple[Any, Tensor]:
        folder, revision = self._locate(self.revision)
        require(
            revision == self.revision,
            f"The backbone in {self.name} has changed since the fit. Restore it, or fit again.",
        )
        with self._explained("be loaded"), seeded(0), drawing():
            from transformers import AutoModel

            # Left to the config, the attention could be a kernel from the Hub, which is code.
            network = AutoModel.from_pretrained(
                folder,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",
                dtype=torch.float32,
            )
            colours = self._colours(folder)
        network = getattr(network, "vision_model", network)  # CLIP's, beside its text model.
        network.config.mask_ratio = 0.0  # A masked autoencoder would hide most patches.
        return network.eval(), colours

    def _colours(self, folder: Path) -> Tensor:
        """`(4, 3)`: what the network is to see of black, red, green and blue.

        Processors rescale, standardise and swap channels in many ways. All are affine, so these
        four colours tell the whole.
        """
        from transformers import AutoImageProcessor

        colours = torch.cat([torch.zeros(1, 3), torch.eye(3)])
        settings = folder / "preprocessor_config.json"
        if settings.exists() and self.by_processor:
            processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            plain = [Image.new("RGB", (64, 64), tuple(c)) for c in (255 * colours).int().tolist()]
            seen = processor(images=plain, return_tensors="pt")["pixel_values"].float()
            return seen[..., seen.shape[-2] // 2, seen.shape[-1] // 2]
        given = json.loads(settings.read_bytes()) if settings.exists() else {}
        mean, deviation = (torch.tensor(given.get(key) or x) for key, x in _IMAGENET.items())
        return (colours - mean) / deviation

    @contextmanager
    def _explained(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The Hub's client and each architecture have their own kinds.
            if getattr(error, "name", None) in ("transformers", "huggingface_hub"):
                raise missing_extra("transformers", "pretrained") from error
            cause = str(error).strip().partition("\n")[0][:200]
            raise NicaError(
                f"The backbone {self.name} cannot {action} ({cause}). Give the Hugging Face name "
                "or the folder of an image model that needs no code of its own."
            ) from error
