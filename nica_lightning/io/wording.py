"""Columns and options, as messages spell them."""

import json
import re
import shlex
from collections.abc import Sequence
from itertools import compress

import numpy as np

from nica_lightning.io.tables.sheet import listed


def named(columns: Sequence[str], mask: Sequence[bool] | np.ndarray) -> str:
    """The masked columns, for a message."""
    return listed(list(compress(columns, mask)))


def option(name: str, items: Sequence[str]) -> str:
    """`--data.NAME a,b`, spelled so that it can be pasted into a shell."""
    items = list(dict.fromkeys(items))
    text = (
        json.dumps(items)
        if any(re.search(r"[,\[{:#]", item) for item in items)
        else ",".join(items)
    )
    plain = not text.startswith("-") or text[1:].replace(".", "", 1).isdigit()
    return f"--data.{name}{' ' if plain else '='}{shlex.quote(text)}"
