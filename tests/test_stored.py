"""Files of format 1, which every later release must open. They are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from noisepose.cli import main
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.evaluation.estimator import Estimator
from noisepose.study.record import RECORD_FILE

STORED = Path(__file__).parent / "stored"


def test_a_stored_run_gives_the_scores_that_it_gave(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    (run / "scores.csv").unlink()
    assert main(["report", str(run)]) == 0
    columns = ["setup", "noise", "sigma", "score", "people"]
    then, now = (pd.read_csv(folder / "scores.csv")[columns] for folder in (STORED / "run", run))
    assert len(then) == 4 and now.equals(then)


def test_stored_networks_give_the_outputs_that_they_gave():
    known = load_file(STORED / "outputs.safetensors")
    estimator = Estimator.load(STORED / "estimator.safetensors")
    denoiser = FFDNet.load(STORED / "ffdnet.safetensors")
    torch.testing.assert_close(estimator.heatmaps(known["crops"]), known["heatmaps"])
    torch.testing.assert_close(denoiser(known["crops"], 0.3), known["denoised"])


@pytest.mark.parametrize(
    "command", [["report"], ["run", "--rows=1", "--set=data.figures=10", "--out"]]
)
def test_a_run_from_a_later_release_is_refused_and_left_alone(tmp_path, capsys, command):
    (tmp_path / RECORD_FILE).write_text(later := json.dumps({"format": 99}))
    assert main([*command, str(tmp_path)]) == 2
    assert "format 99" in capsys.readouterr().err
    assert (tmp_path / RECORD_FILE).read_text() == later
