"""Numba's cache where it cannot be written. Permissions would not stop root, so none are used."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

import noisepose
from noisepose.denoisers.bm3d_vectors import compiled


def test_bm3d_works_where_no_folder_takes_a_cache(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__", "*.safetensors")
    copy = shutil.copytree(Path(noisepose.__file__).parent, tmp_path / "noisepose", ignore=ignored)
    (file := copy / "denoisers" / "__pycache__").touch()
    folders = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(file))
    code = """
import torch
from noisepose.denoisers import bm3d, bm3d_vectors
noisy = 0.5 + 0.1 * torch.randn(1, 3, 24, 24)
assert bm3d.BM3D(kernels="numba")(noisy, 0.1).std() < 0.03
assert bm3d_vectors.aligned_zeros.stats.cache_path is None
"""
    environment = os.environ | folders
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)


def double(number):
    return 2 * number


@pytest.mark.parametrize("full", [False, True])
def test_compiled_code_is_reused_unless_the_disk_is_full(tmp_path, monkeypatch, full):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    if full:
        monkeypatch.setattr(os, "replace", refuse)
    first, second = compiled()(double), compiled()(double)
    assert first(2) == second(2) == 4
    assert bool(second.stats.cache_hits) != full
