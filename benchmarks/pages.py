"""Tables of the manual that a benchmark writes, so that no figure is copied by hand."""

import re
from pathlib import Path

from nica_lightning._support.atomic import replacing


def write_table(page: Path, name: str, markdown: str) -> None:
    """Replace what `page` has between the lines `<!-- table: NAME -->` and `<!-- end -->`."""
    opening = f"<!-- table: {name} -->\n"
    # Stopping at any marker keeps a lost end from costing the text up to the next table's.
    between = re.escape(opening) + r"(?:(?!<!--).)*(?=<!-- end -->)"
    filled = f"{opening}{markdown.strip()}\n"
    text, places = re.subn(between, lambda _: filled, page.read_text("utf-8"), flags=re.DOTALL)
    if places != 1:
        raise ValueError(f"{page} needs one '{opening.strip()}', and '<!-- end -->' after it.")
    with replacing(page) as draft:
        draft.write_text(text, "utf-8")
