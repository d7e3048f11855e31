"""What an installation gets."""

import shutil
import subprocess
import sys
from email import message_from_bytes
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of what a build reads, since building writes beside it."""
    copy = tmp_path_factory.mktemp("source")
    caches = shutil.ignore_patterns("__pycache__", ".*")
    for folder in ("noisepose", "nbs/experiments"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=caches)
    for name in ("setup.py", "settings.ini", "pyproject.toml", "MANIFEST.in", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    """The wheel, built from the source archive, so that both must be complete."""
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    [file] = source.glob("dist/*.whl")
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def test_the_wheel_holds_every_file_of_the_package_and_the_experiments(source, wheel):
    files = [file for file in (source / "noisepose").rglob("*") if file.is_file()]
    expected = {file.relative_to(source).as_posix(): file for file in files}
    for notebook in source.glob("nbs/experiments/*.ipynb"):
        expected[f"noisepose/notebooks/{notebook.name}"] = notebook

    assert {"noisepose/blind.safetensors", "noisepose/notebooks/row.ipynb"} < expected.keys()
    assert {name for name in wheel if ".dist-info/" not in name} == expected.keys()
    assert [name for name, file in expected.items() if wheel[name] != file.read_bytes()] == []


def test_a_plain_installation_brings_the_command_and_no_extra(wheel):
    about = {Path(name).name: text for name, text in wheel.items() if ".dist-info/" in name}
    needs = [*map(Requirement, message_from_bytes(about["METADATA"]).get_all("Requires-Dist"))]
    always = {need.name for need in needs if need.marker is None}

    assert b"noisepose = noisepose.cli.main:main" in about["entry_points.txt"] and about["LICENSE"]
    assert {"torch", "papermill", "ipykernel"} < always
    assert always.isdisjoint({"nbdev", "fastcore", "jupyterlab", "bm3d", "distributed", "pytest"})
