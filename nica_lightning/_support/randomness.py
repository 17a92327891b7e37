"""Seeds that belong to one thread, where torch's global generator belongs to all.

`seeded` gives a thread a generator of its own, and `drawing` makes torch's random functions use
it, also in a plug-in that names no generator. The numbers are those that follow
`torch.manual_seed`.

>>> with seeded(0), drawing():
...     drawn = torch.rand(3)
>>> torch.equal(drawn, torch.rand(3, generator=torch.Generator().manual_seed(0)))
True
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

LEAST_UNIFORM = 2.0**-25
"""Half a step of float32's uniform draws. It takes the place of 0, whose logarithm is infinite."""

_generator = ContextVar("generator", default=torch.default_generator)


def generator() -> torch.Generator:
    """The generator of the innermost `seeded` in this thread, or else torch's global one."""
    return _generator.get()


def is_seeded() -> bool:
    """Whether this thread has a generator of its own."""
    return generator() is not torch.default_generator


@contextmanager
def seeded(seed: int | None) -> Iterator[None]:
    """Give this thread its own generator. `None` keeps the one that it has."""
    token = _generator.set(generator() if seed is None else torch.Generator().manual_seed(seed))
    try:
        yield
    finally:
        _generator.reset(token)


def drawing() -> AbstractContextManager[Any]:
    """Draw from `generator()`. Every call into torch is slower meanwhile, so do not train in it."""
    return _Drawing() if is_seeded() else nullcontext()


class _Drawing(TorchFunctionMode):
    """Hands the generator to each random function on the CPU. torch keeps modes for each thread."""

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        # The functions of `nn.init` are no operators, but they always pass the argument on.
        if "generator" in kwargs or _takes_generator(getattr(function, "__name__", "")):
            given = [*args, *kwargs.values()]
            places = (x.device for x in given if isinstance(x, torch.Tensor))
            device = torch.device(kwargs.get("device") or next(places, torch.get_default_device()))
            if device.type == "cpu" and not any(isinstance(x, torch.Generator) for x in given):
                kwargs = kwargs | {"generator": generator()}
        return function(*args, **kwargs)


@cache
def _takes_generator(name: str) -> bool:
    """Whether some form of torch's operator of this name does. Only its private schema says."""
    operator = getattr(torch.ops.aten, name, None)
    schemas = getattr(operator, "_schemas", {}).values()
    return any(argument.name == "generator" for schema in schemas for argument in schema.arguments)
