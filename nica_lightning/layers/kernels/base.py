"""What the kernels share: how they are compiled and called, and two elementary functions."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

ZERO, HALF, ONE, TWO = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2)
"""Python's own numbers would turn a kernel's arithmetic into float64."""

# Sums may be reordered, so that loops use vector instructions. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
inlined = numba.njit(inline="always", **_OPTIONS)
_CHECKSUM = zlib.crc32(Path(__file__).read_bytes())


def applies(x: Tensor) -> bool:
    """Whether the kernels can work on `x`."""
    return x.device.type == "cpu" and x.dtype == torch.float32


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles a function of arrays, at its first call on this machine, into one of tensors."""
    # numba's cache notices a change in the kernel's own file, but not in what it inlines from here.
    function.__qualname__ += f"_{_CHECKSUM:x}"
    try:
        compiled = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError:  # Neither the package's folder nor the user's cache can be written.
        compiled = numba.njit(nogil=True, **_OPTIONS)(function)

    def call(*arguments: Any) -> Any:
        arrays = (a.detach().contiguous().numpy() if torch.is_tensor(a) else a for a in arguments)
        try:
            return tuple(map(torch.from_numpy, compiled(*arrays)))
        except SystemError as error:  # How numba wraps what a handler of Ctrl-C raises.
            cause: BaseException = error
            while isinstance(cause, SystemError) and cause.__cause__:
                cause = cause.__cause__
            raise cause from None

    return call


# The C library's tanh and log take one number at a time, and are five to twenty times as slow.

_ABOVE = tuple(map(np.float32, [34459425, 4729725, 135135, 990, 1]))
_BELOW = tuple(map(np.float32, [34459425, 16216200, 945945, 13860, 45]))
_SATURATED = np.float32(7)
"""The fraction below has passed 1 by here. A flat tanh must be exactly 1, to have no slope."""


@inlined
def tanh(z: np.float32) -> np.float32:
    """Lambert's continued fraction, cut after nine terms. Its error is below 1e-5."""
    z = _SATURATED if z > _SATURATED else z
    z = -_SATURATED if z < -_SATURATED else z
    q = z * z
    a = _ABOVE
    b = _BELOW
    above = a[0] + q * (a[1] + q * (a[2] + q * (a[3] + q)))
    t = z * above / (b[0] + q * (b[1] + q * (b[2] + q * (b[3] + q * b[4]))))
    t = ONE if t > ONE else t
    return -ONE if t < -ONE else t


_SERIES = tuple(map(np.float32, [2, 2 / 3, 2 / 5, 2 / 7]))
_LOG_TWO, _ROOT_HALF_BITS = np.float32(np.log(2)), np.float32(0.5**0.5).view(np.int32)
_LARGEST = np.finfo(np.float32).max


@inlined
def log(x: np.float32) -> np.float32:
    """For `x = m 2ᵉ > 0` with `√½ ≤ m < √2`: `e log 2 + 2 artanh((m − 1) / (m + 1))`, by series."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(np.int32(bits - _ROOT_HALF_BITS) >> 23)
    m = np.int32(bits - np.int32(exponent << 23)).view(np.float32)
    z = (m - ONE) / (m + ONE)
    q = z * z
    c = _SERIES
    series = z * (c[0] + q * (c[1] + q * (c[2] + q * c[3])))
    # The bits of infinity and NaN would give about 89, and a wild row would have a finite loss.
    return np.float32(exponent) * _LOG_TWO + series if x <= _LARGEST else x
