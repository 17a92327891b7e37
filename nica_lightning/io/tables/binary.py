"""Telling a binary file from text, so that each gets the advice that suits it."""

from typing import IO

import numpy as np

_HEAD_BYTES = 2**20
"""So much of a file is looked at, since a binary one may start with a long header of text."""
_CONTROLS = [*range(9), *range(14, 32)]
"""ASCII's control characters, but for the tabs and line ends from 9 to 13."""
_MOST_CONTROLS = 0.01
"""Text may have a stray one. Of random bytes a tenth are controls, and of stored numbers more."""
_WIDE_UNITS = ("<u2", ">u2", "<u4", ">u4")
"""The characters of UTF-16 and UTF-32, in both byte orders."""
_BYTE_ORDER_MARK = 0xFEFF
_LEAST_ASCII = 0.2
"""Almost any 16-bit samples spell letters of UTF-16, but few spell digits and separators."""


def is_binary(file: IO[bytes]) -> bool:
    """Whether the file is text in no encoding at all. It is left at its start."""
    head = file.read(_HEAD_BYTES)
    file.seek(0)
    if _has_few_controls(np.frombuffer(head, np.uint8)):
        return False
    whole_units = head[: len(head) - len(head) % 4]
    for unit in _WIDE_UNITS:
        characters = np.frombuffer(whole_units, unit)
        in_ascii = np.count_nonzero((characters > 0) & (characters < 128))
        is_marked = _BYTE_ORDER_MARK in characters[:1]
        is_wide = is_marked or in_ascii > _LEAST_ASCII * len(characters)
        if is_wide and _has_few_controls(characters):
            return False
    return True


def _has_few_controls(characters: np.ndarray) -> bool:
    # A logger that loses power leaves zeros after its last line.
    end = len(characters) - (characters[::-1] != 0).argmax() if len(characters) else 0
    return bool(np.isin(characters[:end], _CONTROLS).sum() <= 1 + _MOST_CONTROLS * end)
