"""Imports point up the list in docs/architecture.md, never down."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "nica_lightning"
PAGE = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
ORDER = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", PAGE, flags=re.MULTILINE)


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


MODULES = [path for path in sorted(PACKAGE.rglob("*.py")) if not layer_of(path).startswith("__")]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def test_training_tests_for_no_concrete_model():
    for path in (PACKAGE / "training").glob("*.py"):
        assert not re.search(r"isinstance\(.*(Flow|VAE)\b", path.read_text(encoding="utf-8")), path


def test_files_are_read_without_torch():
    for path in (PACKAGE / "io").rglob("*.py"):
        assert not {"torch", "lightning"} & {name[0] for name in imports(path)}, path


def test_no_modules_import_each_other():
    def dotted(path):
        return ".".join(path.relative_to(ROOT).with_suffix("").parts)

    names = set(map(dotted, MODULES))
    needs = {
        dotted(path): names & {".".join(name[:end]) for name in imports(path) for end in (-1, None)}
        for path in MODULES
    }
    graphlib.TopologicalSorter(needs).prepare()


@pytest.mark.parametrize("name", ["format4_flow_curved", "format4_oct_flow", "format4_vae"])
def test_a_fitted_model_works_without_lightning(name, tmp_path):
    saved = ROOT / "tests/fixtures" / name
    np.save(tmp_path / "rows.npy", np.load(saved.with_suffix(".npz"))["rows"])
    program = (
        "import sys; sys.modules.update(lightning=None, torchmetrics=None, sklearn=None)\n"
        "from nica_lightning.cli import main; main(sys.argv[1:])"
    )
    arguments = ["transform", saved.with_suffix(".ckpt"), "rows.npy", "--output", "sources.npy"]
    subprocess.run([sys.executable, "-c", program, *arguments], check=True, cwd=tmp_path)
    expected = np.load(saved.with_suffix(".npz"))["sources"]
    np.testing.assert_allclose(np.load(tmp_path / "sources.npy"), expected, atol=1e-2)


def test_the_page_lists_every_part_of_the_package():
    assert sorted(ORDER) == sorted({layer_of(path) for path in MODULES})


@pytest.mark.parametrize("layer", ORDER)
def test_imports_point_up(layer):
    allowed = set(ORDER[: ORDER.index(layer) + 1])
    for path in (path for path in MODULES if layer_of(path) == layer):
        found = list(imports(path))
        assert {name[1] for name in found if name[0] == "nica_lightning"} <= allowed, path
        if ORDER.index(layer) < ORDER.index("data"):
            assert "lightning" not in {name[0] for name in found}, path
