"""What can be checked of the image without an engine."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import yaml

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


def test_the_image_has_the_extras_that_the_packaged_configs_need():
    (extras,) = re.findall(r"/src\[(.*)\]", (ROOT / "docker/Dockerfile").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert set(extras.split(",")) == project["optional-dependencies"].keys() - {"dev", "bench"}


def test_a_container_that_gets_the_key_gets_its_server():
    services = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
    for service in services.values():
        assert {"WANDB_API_KEY", "WANDB_BASE_URL"} <= set(service["environment"])


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    "places, expected",
    [
        ([], "unset"),
        (["home"], "https://home.test"),
        (["home", "folder"], "https://folder.test"),
        (["home", "folder", "variable"], "https://variable.test"),
    ],
)
def test_make_hands_compose_the_server_that_wandb_would_use(places, expected, tmp_path):
    stand_in = tmp_path / "docker"
    stand_in.write_text('#!/bin/sh\necho "${WANDB_BASE_URL-unset}"\n')
    stand_in.chmod(0o755)
    variables = {"HOME": str(tmp_path), "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    for place, folder in (("home", ".config/wandb"), ("folder", "wandb")):
        if place in places:
            (tmp_path / folder).mkdir(parents=True)
            settings = f"[default]\nbase_url = https://{place}.test\n"
            (tmp_path / folder / "settings").write_text(settings)
    if "variable" in places:
        variables["WANDB_BASE_URL"] = "https://variable.test"
    make = ["make", "--silent", "--file", ROOT / "Makefile", "docker-fit"]
    said = subprocess.check_output(make, cwd=tmp_path, env=variables, text=True)
    assert said.split() == [expected, expected]  # For the build, and for the run.


def test_all_that_users_install_has_a_floor_to_be_tested_at():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = {name: x for name, x in project["optional-dependencies"].items() if name != "dev"}
    wanted = [*project["dependencies"], *(each for more in extras.values() for each in more)]
    pins = subprocess.check_output([sys.executable, ROOT / ".ci/floors"], text=True).split()
    assert {pin.split("==")[0] for pin in pins} == {re.split(r"[\[>]", x)[0] for x in wanted}
    (installed,) = re.findall(r"^EXTRAS := (.*)", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert all("==" in pin for pin in pins) and set(extras) <= set(installed.split(","))
