import os
import shutil
import sys
from pathlib import Path

import pytest

from noisepose.errors import InputError
from noisepose.jobs.keys import key_of
from noisepose.jobs.plugins import is_plugin, load_part, resolve, source_key

PART = {
    "mine.py": """\
from __future__ import annotations
import json, noisepose
from dataclasses import dataclass
from my_layers import gain

@dataclass(frozen=True)
class Part:
    size: int = 1
    def __call__(self):
        import my_offset
        return gain.GAIN + my_offset.OFFSET
""",
    "my_layers/gain.py": "from .base import GAIN",
    "my_layers/base.py": "GAIN = 10",
    "my_offset.py": "OFFSET = 1",
    "unused.py": "",
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        os.utime(folder / name, (1e9, 1e9))  # edits within one second, which bytecode misses
    return f"{folder}/mine.py:Part"


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", False)


def test_names(tmp_path, monkeypatch):
    assert all(map(is_plugin, ["a.py:b", "C:\\a b\\c.py:d", "a.py"]))
    assert not any(map(is_plugin, ["bm3d", "camera.json", "a.py:b/model.pt", "C:\\model.pt"]))
    part = write(tmp_path / "12:30 é", PART)
    monkeypatch.chdir(tmp_path)
    assert resolve("12:30 é/mine.py:Part") == part


def test_every_edit_is_seen_and_changes_the_key(tmp_path):
    part = write(tmp_path, PART)
    assert load_part(part) is load_part(part) and load_part(part)()() == 11
    assert key_of(load_part(part)(1)) != key_of(load_part(part)(2))
    keys = {source_key(part), source_key(part.replace(":Part", ":gain"))}
    edits = [
        ({"my_layers/base.py": "GAIN = 20"}, 21),
        ({"my_offset.py": "OFFSET = 2"}, 22),
        ({"mine.py": PART["mine.py"].replace("+", "-")}, 18),
    ]
    for edit, result in edits:
        write(tmp_path, edit)
        assert load_part(part)()() == result
        keys.add(source_key(part))
    assert len(keys) == 5


def test_the_key_ignores_the_place_and_unused_files(tmp_path):
    key = source_key(write(tmp_path / "here", PART))
    shutil.move(tmp_path / "here", tmp_path / "there")
    assert source_key(write(tmp_path / "there", {"unused.py": "x = 1"})) == key


def test_two_parts_keep_their_own_siblings_of_one_name(tmp_path):
    one = write(tmp_path / "one", PART)
    two = write(
        tmp_path / "two", PART | {"my_layers/base.py": "GAIN = 20", "my_offset.py": "OFFSET = 2"}
    )
    assert [load_part(part)()() for part in (one, two, one, two)] == [11, 22, 11, 22]


def test_a_file_saved_on_windows_loads(tmp_path):
    (tmp_path / "mine.py").write_bytes("\ufeffx = 1\r\nPart = 'é'\r\n".encode())
    assert load_part(f"{tmp_path}/mine.py:Part") == "é"


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("", "absent.py:Part", "There is no file .*absent.py"),
        ("", "mine.py", "as file.py:name"),
        ("Prat = 1", "mine.py:Part", "Did you mean Prat"),
        ("x = 1\ndef (", "mine.py:Part", "as Python: .*line 2"),
        ("Part = 1\nimport not_installed", "mine.py:Part", "line 2: ModuleNotFoundError"),
        ("raise SystemExit(2)", "mine.py:Part", "line 1: SystemExit"),
    ],
)
def test_a_wrong_part_names_its_cause_every_time(tmp_path, monkeypatch, source, text, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(source)
    for _ in range(2):
        with pytest.raises(InputError, match=message):
            load_part(text)
