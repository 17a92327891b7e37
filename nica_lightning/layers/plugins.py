"""The layers and the dynamics that other packages define, and how a flow takes them in."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, jvp, vmap

from nica_lightning._support.errors import NicaError, require
from nica_lightning.layers.rows import Rows
from nica_lightning.layers.step import Pass, Step
from nica_lightning.registry import Part

_DIRECTIONS_AT_ONCE = 32
"""Each holds a copy of every activation, so this bounds the memory of the scores."""


class Layer(Part, nn.Module):
    """An invertible map of each row, with any parameters. It must start near the identity.

    >>> class Shear(Layer):
    ...     analytic = True
    ...     def build(self, channels):
    ...         self.slope = nn.Parameter(torch.zeros(channels - 1))
    ...     def shift(self, x):
    ...         return nn.functional.pad(self.slope * x[:, :1].tanh(), (1, 0))
    ...     def forward(self, x):
    ...         return x + self.shift(x), x.new_zeros(x.shape[0])
    ...     def inverse(self, y):
    ...         return y - self.shift(y)
    >>> Plugged(Shear(), channels=2).mix(torch.ones(1, 2)).tolist()
    [[1.0, 1.0]]

    Attributes:
        analytic: It is real analytic, as the identifiability theorem requires.
    """

    analytic = False

    def build(self, channels: int) -> None:
        """Create the parameters."""
        raise NotImplementedError(f"{type(self).__name__} must define build(self, channels).")

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """`y`, `(n, channels)`, which is nearer to the sources, and `log |det ∂y/∂x|`, `(n,)`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, x).")

    def inverse(self, y: Tensor) -> Tensor:
        """The `x` that gives `y`."""
        raise NotImplementedError(f"{type(self).__name__} must define inverse(self, y).")


class Dynamics(Part, nn.Module):
    """A source model: it turns sources into independent innovations, which have the prior.

    An innovation may depend on its own row and on earlier ones.

    >>> class Lag(Dynamics):
    ...     def build(self, sources):
    ...         self.slope = nn.Parameter(torch.full((sources,), 0.5))
    ...     def forward(self, s, rows):
    ...         return s - self.slope * rows.earlier(s, 1), s.new_zeros(s.shape[0])
    >>> s = torch.ones(3, 1)
    >>> Plugged(Lag(), channels=1).unmix(s, Rows.in_order(s))[0].flatten().tolist()
    [1.0, 0.5, 0.5]
    """

    def build(self, sources: int) -> None:
        """Create the parameters, for sources of about unit size."""
        raise NotImplementedError(f"{type(self).__name__} must define build(self, sources).")

    def forward(self, s: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        """The innovations `e`, `(n, k)`, and each row's `log |det ∂eₜ/∂sₜ|`, `(n,)`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(self, s, rows).")


class Plugged(Step):
    """A `Layer` or `Dynamics` as a step, whose `weight`, `(1, p)`, holds all of its parameters."""

    onto = True

    def __init__(self, part: Layer | Dynamics, channels: int) -> None:
        super().__init__()
        part.build(channels)
        self.part = part
        self.looks_back = isinstance(part, Dynamics)
        self.analytic = getattr(part, "analytic", False)
        learned = {name: p.detach() for name, p in part.named_parameters() if p.requires_grad}
        require(bool(learned), f"{type(part).__name__}.build must create an nn.Parameter.")
        self.shapes = {f"part.{name}": value.shape for name, value in learned.items()}
        self.weight = nn.Parameter(torch.cat([value.flatten() for value in learned.values()])[None])
        for name, value in learned.items():  # Only their places stay, which `_call` fills.
            path, _, attribute = name.rpartition(".")
            delattr(owner := part.get_submodule(path), attribute)
            owner.register_buffer(attribute, value, persistent=False)

    def forward(self, method: str, *arguments: Any) -> Any:
        return getattr(self.part, method)(*arguments)

    def _call(self, weight: Tensor, method: str, *arguments: Any) -> Any:
        pieces = weight[0].split([shape.numel() for shape in self.shapes.values()])
        shaped = map(Tensor.view, pieces, self.shapes.values())
        values = dict(zip(self.shapes, shaped, strict=True))
        return functional_call(self, values, (method, *arguments))

    def _unmix(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        result = self._call(weight, "forward", *((x, rows) if self.looks_back else (x,)))
        shapes = [getattr(each, "shape", None) for each in result]
        if shapes != [x.shape, x.shape[:1]]:
            raise NicaError(
                f"{type(self.part).__name__}.forward must return its output, shaped (n, k) like "
                "its input, and a log-determinant for each row, shaped (n,)."
            )
        return result

    def unmix(self, x: Tensor, rows: Rows | None = None) -> tuple[Tensor, Tensor]:
        return self._unmix(self.weight, x, rows)

    def evaluate(self, weight: Tensor, x: Tensor, rows: Rows | None) -> tuple[Tensor, Tensor]:
        """A plug-in gives only a row's log-determinant, which its channels then share equally."""
        y, logdet = self._unmix(weight, x, rows)
        return y, logdet[:, None].expand_as(y) / y.shape[1]

    def mix(self, y: Tensor, noisy: bool = False) -> Tensor:
        return self._call(self.weight, "inverse", y)

    @torch.no_grad()
    def start(self, s: Tensor, rows: Rows) -> Tensor:
        """The output. A plug-in starts from the parameters that it was built with."""
        return self.unmix(s, rows)[0]

    def trace(self, weight: Tensor, x: Tensor, rows: Rows, scores: bool) -> Pass:
        """Each row's score comes from forward-mode derivatives, one for each parameter."""
        inputs = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
        with torch.enable_grad():
            y, logdet = self._unmix(inputs[1], inputs[0].T, rows)

        def backward(g: Tensor) -> tuple[Tensor, Tensor]:
            with torch.enable_grad():
                loss = (y * g.T).sum() - logdet.sum()
            by_x, by_weight = torch.autograd.grad(loss, inputs)
            if not scores:
                return by_x, by_weight[..., None]

            def row_losses(weight: Tensor) -> Tensor:
                y, logdet = self._unmix(weight, x.T, rows)
                return (y * g.T).sum(1) - logdet

            def along(direction: Tensor) -> Tensor:
                return jvp(row_losses, (weight.detach(),), (direction,))[1]

            directions = torch.eye(weight.numel(), dtype=x.dtype, device=x.device)[:, None]
            return by_x, vmap(along, chunk_size=_DIRECTIONS_AT_ONCE)(directions)[None]

        return Pass(y.detach().T, logdet.detach(), backward)
