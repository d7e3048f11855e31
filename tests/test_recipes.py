"""Each recipe for a shipped file, run as its command on a few drawn figures."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

from noisepose.data.figures import random_pose, write_figures
from noisepose.data.load import load_people
from noisepose.data.survey import survey
from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator, marks
from noisepose.evaluation.reading import Reading
from noisepose.models.hourglass import Hourglass
from noisepose.models.mobile import MobilePose
from noisepose.pose.skeleton import MPII
from noisepose.recipes import blind, calibration, lifter
from noisepose.safety.lifter import Lifter
from noisepose.uncertainty.calibration import Calibration


def run(recipe, *arguments):
    recipe.main([str(argument) for argument in arguments])


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    write_figures(folder := tmp_path_factory.mktemp("figures"), train=24, test=2)
    return folder


def in_timm_names(network):
    """A backbone's tensors, named by the kind and place of their layers as timm names them."""
    stem, *blocks = [part for stage in network.backbone for part in stage]
    layers = {"conv_stem": stem[0], "bn1": stem[1]}
    places = [
        f"{stage}.{n}" for stage, count in enumerate([1, 2, 3, 4, 2, 3]) for n in range(count)
    ]
    for place, block in zip(places, blocks, strict=True):
        pairs = [part for part in block.block if not hasattr(part, "fc1")]
        kinds = ["conv_pw", "conv_dw", "conv_pwl"] if len(pairs) == 3 else ["conv_dw", "conv_pw"]
        own = {kind: pair[0] for kind, pair in zip(kinds, pairs, strict=True)}
        own |= {f"bn{number}": pair[1] for number, pair in enumerate(pairs, 1)}
        for part in set(block.block) - set(pairs):
            own |= {"se.conv_reduce": part.fc1, "se.conv_expand": part.fc2}
        layers |= {f"blocks.{place}.{name}": layer for name, layer in own.items()}
    return {f"{n}.{end}": t for n, layer in layers.items() for end, t in layer.state_dict().items()}


def test_the_model_is_trained_from_its_backbone_and_stored_in_16_bits(figures, tmp_path):
    start, backbone = MobilePose(), tmp_path / "backbone.safetensors"
    for tensor in start.backbone.parameters():
        torch.nn.init.normal_(tensor, std=0.1)
    save_file(in_timm_names(start), backbone)
    settings = ["crop_size=64", "own.max_steps=2", "own.batch=2", "own.validations=1"]
    run(blind, figures, backbone, tmp_path, *(f"--set={setting}" for setting in settings))

    model = Estimator.load(tmp_path / "taught.safetensors")
    assert model.reading.flip_test and len(model.trained_on) == 24
    for before, after in zip(
        *(n.backbone.parameters() for n in (start, model.network)), strict=True
    ):
        assert (after - before).abs().max() < 0.01
    assert not torch.equal(start.backbone[0][0][1].bias, model.network.backbone[0][0][1].bias)
    assert (tmp_path / "taught.safetensors").stat().st_size < 7.2e6


@pytest.fixture(scope="module")
def quick():
    """The shipped model without its flip test."""
    return replace(Estimator.shipped(), reading=Reading(192, refine=True))


def test_a_calibration_is_chosen_saved_and_measured(figures, quick, tmp_path):
    quick.save(model := tmp_path / "model.safetensors")
    run(calibration, figures, figures, tmp_path, "--model", model)

    saved = Calibration.load(tmp_path / "calibration.safetensors", quick)
    choice = pd.read_csv(tmp_path / "regions-choice.csv", index_col="method")
    assert saved.cues == calibration.METHODS[choice.radius.idxmin()]
    scores = pd.read_csv(tmp_path / "regions.csv")
    assert len(scores) == 34 * 9
    curves = pd.read_csv(tmp_path / "regions-answered.csv").query("answered == 100")
    assert curves.groupby("sigma").error.nunique().tolist() == [1, 1, 1]  # whatever the order
    assert curves.error.iloc[0] < curves.error.iloc[-1]
    assert set(pd.read_csv(tmp_path / "regions-elsewhere.csv").data) >= {"LSP", "MPII"}
    edges = pd.read_csv(tmp_path / "regions-edges.csv", index_col="box")
    assert (edges.stopped["clipped"] == 100).all() and (edges.missed["clipped"] == 0).all()


def test_nobody_is_calibrated_on_who_was_trained_on(figures, quick, tmp_path):
    people = load_people(figures).people[:1]
    trained = replace(quick, trained_on=frozenset(marks(people, survey(people).digests)))
    trained.save(model := tmp_path / "model.safetensors")
    with pytest.raises(InputError, match="was trained on"):
        run(calibration, figures, figures, tmp_path, "--model", model)


def test_a_lifter_is_trained_calibrated_and_published(tmp_path):
    write_figures(figures := tmp_path / "figures", train=4, test=1)
    random, mocap, out = np.random.default_rng(0), tmp_path / "mocap.npz", tmp_path / "lift"
    poses = np.pad(
        [random_pose(random) * [1700, -1700] for _ in range(48)], [(0, 0), (0, 0), (0, 1)]
    )
    splits = {"clip": np.arange(48) // 8, "clip_split": ["train", "val", "test"] * 2}
    np.savez(mocap, joints_mm=poses, mpii_from_joints=np.eye(16), **splits)
    models = [tmp_path / name for name in ("blind", "plain")]
    for model in models:
        Estimator(Hourglass(channels=8, depth=1), MPII, Reading(32)).save(model)

    run(lifter, "heatmaps", out, figures, *models, "--workers=1")
    short = ["--steps=2", "--batch=4", "--hypotheses=2"]
    run(lifter, "train", out, mocap, *short)
    with pytest.raises(InputError, match="a regressor of the same steps"):
        run(lifter, "publish", out)
    run(lifter, "train", out, mocap, "--model=regressor", *short)
    run(lifter, "publish", out)

    published = Lifter.load(out / "lifter.safetensors")
    assert published.estimator == Estimator.load(models[0]).fingerprint
    assert published.margins.edges == lifter.EDGES
    scores = pd.read_csv(out / "diffpose.csv").query("noise == 'all' and estimator == 'blind'")
    value = scores.set_index(["model", "measure"]).value
    gain = 100 * (1 - value["small-v", "mean"] / value["regressor", "mean"])
    assert value["small-v", "mean_gain"] == pytest.approx(gain, abs=0.2)
    assert pd.read_csv(out / "diffpose-training.csv").model.tolist() == ["regressor", "small-v"]


@pytest.mark.parametrize(
    ("recipe", "arguments", "result"),
    [
        ("blind", ["data", "backbone", "."], "taught.safetensors"),
        ("calibration", ["lsp", "mpii", "."], "regions.csv"),
        ("lifter", ["train", ".", "mocap"], "small-v-6000.json"),
    ],
)
def test_the_commands_start_and_replace_nobody_s_files(tmp_path, recipe, arguments, result):
    (tmp_path / result).write_text("mine")
    command = [sys.executable, "-m", f"noisepose.recipes.{recipe}", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode and f"{result} exists" in done.stderr
    assert (tmp_path / result).read_text() == "mine"
