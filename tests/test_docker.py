"""What can be checked of the image without an engine."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_files_that_the_image_copies_build_the_package(tmp_path):
    lines = re.findall(r"^COPY (.*) /src", (ROOT / "docker/Dockerfile").read_text(), re.MULTILINE)
    copied = " ".join(lines).split()
    allowed = (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    for name in copied:
        assert f"!{name}" in allowed
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel"]
    subprocess.run(build, cwd=tmp_path, check=True, timeout=600)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert "nica_lightning/configs/celeba.yaml" in names
    assert any(name.endswith("/LICENSE") for name in names)
