import os

import pytest
from torch import nn

from noisepose.errors import InputError
from noisepose.files import write_atomically
from noisepose.weights import load_weights, save_weights


def test_an_abandoned_draft_is_removed_and_a_live_one_is_not(tmp_path):
    path, abandoned = tmp_path / "a[1].csv", tmp_path / ".noisepose-0.partial"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    with write_atomically(path) as slow:
        slow.write_text("slow")
        with write_atomically(path) as quick:
            quick.write_text("quick")
        assert path.read_text() == "quick" and slow.name == path.name
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "slow"


def test_the_longest_name_is_written_with_the_usual_permissions(tmp_path):
    path, plain = tmp_path / ("a" * 255), tmp_path / "plain"
    with write_atomically(path) as draft:
        draft.write_text("whole")
    plain.touch()
    assert path.read_text() == "whole" and path.stat().st_mode == plain.stat().st_mode


def test_a_folder_in_the_way_is_named(tmp_path):
    (path := tmp_path / "scores.csv").mkdir()
    with pytest.raises(InputError, match=r"write .*scores\.csv"), write_atomically(path) as draft:
        draft.touch()
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_save_keeps_the_old_weights(tmp_path, monkeypatch):
    def full_disk(file, content):
        file.write_text("half")
        raise OSError(28, "No space left on device")

    path, old = tmp_path / "new folder" / "layer.safetensors", nn.Linear(2, 3)
    save_weights(path, old, "layer", {})
    monkeypatch.setattr(type(path), "write_bytes", full_disk)
    with pytest.raises(InputError, match="No space left"):
        save_weights(path, nn.Linear(2, 3), "layer", {})
    assert load_weights(path, "layer")[0]["weight"].equal(old.weight)
