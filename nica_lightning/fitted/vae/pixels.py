"""What a VAE needs to know about images: their scale, their mirror images and their errors."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from nica_lightning.fitted.vae.pyramid import centre_weights, pyramid_depth, pyramid_loss


class Pixels(nn.Module):
    """Images `(b, C, H, W)` as a VAE observes them. The settings are the VAE's."""

    emphasis: Tensor | None

    def __init__(
        self,
        shape: Sequence[int],
        *,
        mse_weight: float,
        pyramid_weight: float,
        pyramid_ratio: float,
        focus: float | None,
        colour_weight: float,
        flip: bool,
        layout: torch.memory_format,
    ) -> None:
        super().__init__()
        self.mse_weight = mse_weight
        self.pyramid_weight = pyramid_weight
        self.pyramid_ratio = pyramid_ratio
        self.flip = flip
        self.layout = layout
        self.colour_weight = colour_weight
        self.levels = pyramid_depth(*shape[1:])
        emphasis = centre_weights(shape[1], shape[2], focus) if focus else None
        self.register_buffer("emphasis", emphasis, persistent=False)

    def scaled(self, x: Tensor) -> Tensor:
        """Pixels from 0 to 255 as the networks take them, from −1 to 1."""
        return x.to(torch.float32, memory_format=self.layout, copy=True).div_(127.5).sub_(1)

    def unscaled(self, decoded: Tensor) -> Tensor:
        """The inverse of `scaled`."""
        return ((decoded.float() + 1) * 127.5).clamp(0, 255).contiguous()

    def views(self, x: Tensor) -> list[Tensor]:
        """Every form in which training may show these images."""
        return [x, x.flip(3)] if self.flip else [x]

    def random_view(self, x: Tensor, uniform: Tensor) -> Tensor:
        """One of `views` for each image, chosen by `uniform`, `(b,)`."""
        return torch.where(uniform[:, None, None, None] < 0.5, x.flip(3), x) if self.flip else x

    def errors(self, decoded: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each image's reconstruction loss, and its plain MSE for pixels in [0, 1]; both `(b,)`."""
        # With so few channels, pooling is quicker plane by plane.
        error = (decoded.float() - target).contiguous()
        mse = error.detach().flatten(1).norm(dim=1).square() / (4 * error.shape[1:].numel())
        loss = torch.zeros_like(mse)
        if self.colour_weight:
            loss = self.colour_weight * error.square().mean((1, 2, 3))
        if self.emphasis is not None:
            error = error * self.emphasis
        if self.mse_weight:
            loss = loss + self.mse_weight * error.square().mean((1, 2, 3))
        if self.pyramid_weight:
            loss = loss + self.pyramid_weight * pyramid_loss(error, self.levels, self.pyramid_ratio)
        return loss, mse
