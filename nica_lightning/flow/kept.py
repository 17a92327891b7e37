"""Tensors that a fit leaves beside its weights, and that nothing trains."""

import torch
from torch import Tensor, nn

Shapes = dict[str, dict[str, list[int]]]


class Kept(nn.Module):
    """Named groups of buffers, so that they are saved with the model."""

    def __init__(self, shapes: Shapes | None = None) -> None:
        super().__init__()
        self.shapes: Shapes = {}
        for group, fields in (shapes or {}).items():
            self.put(group, {name: torch.zeros(shape) for name, shape in fields.items()})

    def put(self, group: str, tensors: dict[str, Tensor]) -> None:
        self.shapes = self.shapes | {group: {name: list(x.shape) for name, x in tensors.items()}}
        for name, x in tensors.items():
            self.register_buffer(f"{group}_{name}", x.double().contiguous())

    def get(self, group: str) -> dict[str, Tensor]:
        """In float64 on the CPU; empty if there is no such group."""
        names = self.shapes.get(group, {})
        return {name: self.get_buffer(f"{group}_{name}").cpu().double() for name in names}
