"""The manual's quick examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from nica_lightning import registry
from nica_lightning._support.packaged import config_names
from nica_lightning.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text(encoding="utf-8") for path in [ROOT / "README.md"]} | {
    path: path.read_text(encoding="utf-8") for path in sorted(ROOT.glob("docs/*.md"))
}
TESTED = re.compile(r"<!-- tested -->\n```(python|bash)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page, text in PAGES.items() if "<!-- tested" in text], ids=lambda p: p.name
)
def test_examples_run_in_an_empty_folder(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks, names = TESTED.findall(PAGES[page]), {"__name__": "example"}
    assert len(blocks) == PAGES[page].count("<!-- tested")
    for language, code in blocks:
        if language == "python":
            exec(code, names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            command, *args = shlex.split(line, comments=True)
            assert command == "nica"
            main(args)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (page.parent / target).resolve() if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    for page in ROOT.glob("docs/*.md"):
        assert f"(docs/{page.name})" in PAGES[ROOT / "README.md"]


def test_the_reference_names_every_part_and_config():
    named = set(re.findall(r"`([\w./]+)`", PAGES[ROOT / "docs/reference.md"]))
    assert {name for kind in registry.KINDS for name in registry.names(kind)} <= named
    assert set(config_names()) <= named
