"""Files of format 1, which every later release must open. They are never written again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from test_regions import simulated
from torch import nn

from noisepose.cli.main import main
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator
from noisepose.safety.lifter import Lifter
from noisepose.study.record import RECORD_FILE
from noisepose.study.results import Results
from noisepose.uncertainty.calibration import Calibration
from noisepose.uncertainty.regions import reach_of
from noisepose.weights import load_weights, save_weights

STORED = Path(__file__).parent / "stored"


def test_a_stored_run_gives_the_scores_that_it_gave(tmp_path):
    run = shutil.copytree(STORED / "run", tmp_path / "run")
    (run / "scores.csv").unlink()
    assert main(["report", str(run)]) == 0
    columns = ["setup", "noise", "sigma", "score", "people"]
    then, now = (pd.read_csv(folder / "scores.csv")[columns] for folder in (STORED / "run", run))
    assert len(then) == 4 and now.equals(then)


def test_a_shared_study_gives_the_scores_of_its_run():
    shared, run = (Results.open(STORED / name).scores for name in ("shared", "run"))
    assert len(shared) == 4 and shared.equals(run)


def test_a_stored_calibration_and_lifter_give_the_sizes_that_they_gave():
    regions = Calibration.load(STORED / "calibration.safetensors", "stored").regions(
        simulated(1, seed=1)
    )
    assert regions.radii[0] == pytest.approx([5.7693, 5.1841, 47.8165], abs=1e-3)
    assert (reach_of(regions.joints, regions.radii) <= regions.reach).all()
    zone = Lifter.load(STORED / "lifter.safetensors").zone(torch.ones(16, 8, 8), sigma=0.2)
    assert zone.poses.shape == (2, 16, 3) and zone.radius == pytest.approx(0.3)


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


@pytest.mark.parametrize(
    ("change", "build", "cause"),
    [
        ({}, lambda joints: nn.Conv2d(3, joints, 1), "(?s)from `build`.*Missing key"),
        ({}, lambda: None, "from `build`.*positional"),
        ({}, lambda joints: None, "from `build`"),
        ({"network": {"name": "Hourglas", "size": {}}}, None, "Unknown network 'Hourglas'"),
        ({"network": {"name": "Hourglass", "size": {"channels": 4}}}, None, "that it names"),
        ({"network": {"name": "Hourglass", "size": {"colour": 4}}}, None, "colour"),
        ({"reading": {"crop_size": "large"}}, None, "(?s)damaged.*crop_size"),
    ],
)
def test_weights_that_do_not_fit_their_network_are_refused(tmp_path, change, build, cause):
    stored, file = STORED / "estimator.safetensors", tmp_path / "changed.safetensors"
    description = load_weights(stored, "estimator")[1] | change
    save_weights(file, Estimator.load(stored).network, "estimator", description)
    with pytest.raises(InputError, match=cause):
        Estimator.load(file, build=build)


@pytest.mark.parametrize("description", [{"width": 5, "layers": 3}, {"colour": 4}])
def test_an_ffdnet_unlike_its_description_is_refused(tmp_path, description):
    save_weights(file := tmp_path / "ffdnet.safetensors", FFDNet(4, 3), "FFDNet", description)
    with pytest.raises(InputError, match="the FFDNet that it describes"):
        FFDNet.load(file)
