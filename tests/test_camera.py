"""Models and recordings of a camera's noise: what they draw, and their files."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from noisepose.errors import InputError
from noisepose.evaluation.parts import open_noise
from noisepose.jobs.keys import key_of
from noisepose.noise.camera import CameraNoise
from noisepose.noise.draws import generator_for
from noisepose.noise.light import from_data_sheet, in_less_light
from noisepose.noise.recorded import RecordedNoise
from noisepose.recipes.sensors import SimulatedSensor, correlations

STORED = Path(__file__).parent / "stored" / "camera.json"
DETAILED = STORED.with_name("camera-2.json")


@pytest.fixture
def camera():
    return CameraNoise.load(STORED)


def test_format_1_still_opens_and_draws_what_it_says(camera):
    grey = torch.full((16, 3, 96, 96), 0.5)
    noisy = camera(grey, 1.0, generator_for(0)).permute(0, 2, 3, 1).numpy()
    assert noisy.std((0, 1, 2)) == pytest.approx([0.04, 0.03, 0.05], rel=0.02)
    assert correlations(noisy) == pytest.approx([0.5, 0.25, 0.4, 0.6, 0.3], abs=0.015)
    ends = camera(torch.linspace(0, 1, 64).expand(1, 3, 8, 64), 1.0, generator_for(0))
    assert (ends.min().item(), ends.max().item()) == pytest.approx((0.0627, 0.9216))


def test_strength_scales_the_spread(camera):
    grey = torch.full((1, 3, 9, 5), 0.5)
    none, half, whole = (camera(grey, k, generator_for(0)) - grey for k in (0, 0.5, 1))
    assert not none.any() and whole.any() and torch.allclose(2 * half, whole, atol=1e-6)
    with pytest.raises(InputError, match="1 is as measured"):
        camera(grey, 25, generator_for(0))


def test_a_model_can_be_saved_keyed_and_sent_to_a_worker(camera, tmp_path):
    camera.save(path := tmp_path / "camera.json")
    path.write_text(
        path.read_text().replace(": 1,", ": 1.0,"), encoding="utf-8-sig", newline="\r\n"
    )
    assert CameraNoise.load(path) == camera == pickle.loads(pickle.dumps(camera))
    assert key_of(camera) != key_of(replace(camera, white=1.0))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3, "new": 1}, "format 3.*Upgrade"),
        ({"format": None}, "no number"),
        ({"whiet": 1}, "'whiet' is not one of its fields"),
        ({"white": 235}, r"white \(235\)"),
        ({"black": True}, "black is True"),
        ({"red": []}, "red must list"),
        ({"red": [[0.5, 0.1], [0.2, 0.1]]}, "rising brightness"),
        ({"red": [[0.5]]}, r"red\[0\]\[1\] is missing"),
        ({"green": [[0.5, float("nan")]]}, r"green\[0\]\[1\] is nan"),
        ({"blue": [[128, 5]]}, "brightness runs from 0 to 1"),
        ({"red_green": 1, "red_blue": -1}, "no noise has these correlations"),
        ({"across": [0.9]}, "no noise has the correlations in across"),
        ({"down": [0] * 9}, "up to 8"),
        ({"rows": [0.1, 0]}, "'rows' is not one of its fields"),
        ({"format": 2, "rows": [0.6, 0], "blotches": [0.6, 0]}, "add up to at most 1"),
        ({"format": 2, "mixing": [[1, 0, 0]] * 3}, "mixing must have an inverse"),
        ({"format": 2, "colour_down": [0.9]}, "colour_down"),
        ({"format": 2, "flicker": 3}, "flicker runs from 0"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, change, message):
    path = tmp_path / "camera.json"
    path.write_text(json.dumps(json.loads(STORED.read_text()) | change))
    with pytest.raises(InputError, match=f"camera.json: .*{message}"):
        CameraNoise.load(path)


def test_a_missing_or_cut_file_is_named(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        CameraNoise.load(path := tmp_path / "camera.json")
    path.write_bytes(STORED.read_bytes()[:50])
    with pytest.raises(InputError, match="not JSON"):
        CameraNoise.load(path)


def test_format_1_keeps_its_key_and_its_draws(camera):
    """Both were taken from release 0.1.0."""
    assert open_noise(STORED)[1] == "164f696039732bdb"
    noisy = camera(torch.linspace(0, 1, 4).expand(1, 3, 2, 4), 1.0, generator_for(0))
    assert noisy[0, :, 1, 1:3].flatten().tolist() == pytest.approx(
        [0.3186545, 0.6620686, 0.3435358, 0.6917508, 0.3077632, 0.607061], abs=1e-6
    )


def test_format_2_draws_what_it_says():
    camera, grey = CameraNoise.load(DETAILED), torch.full((40, 3, 128, 96), 0.5)
    steady = replace(camera, flicker=0.0, bands=0.0)
    noisy = steady(grey, 1.0, generator_for(0)).permute(0, 2, 3, 1).numpy()
    assert noisy.std((0, 1, 2)) == pytest.approx([0.04, 0.03, 0.05], rel=0.02)
    assert correlations(noisy)[:3] == pytest.approx([0.5, 0.25, 0.4], abs=0.02)
    luma = noisy @ [0.299, 0.587, 0.114] - 0.5
    assert (luma[..., 40:] * luma[..., :-40]).mean() / luma.var() == pytest.approx(0.1, abs=0.015)
    gains = replace(camera, bands=0.0)(grey, 1.0, generator_for(0)).mean((1, 2, 3)) / 0.5
    assert gains.std() == pytest.approx(0.02, rel=0.2)

    red = grey * torch.tensor([1.5, 0.7, 0.7]).view(1, 3, 1, 1)
    drawn = steady(red, 1.0, generator_for(0)).std((0, 2, 3))
    assert drawn == pytest.approx(camera.spread_at(red[:1])[0, :, 0, 0], rel=0.02)
    assert drawn[1] > 1.1 * camera.spread_at(0.7 * grey[:1])[0, 1, 0, 0]
    assert key_of(camera) != key_of(steady)


@pytest.mark.parametrize("gamma", [1, 2.2])
@pytest.mark.parametrize("light", [1, 0.25])
def test_a_data_sheet_gives_the_noise_of_counted_photons(gamma, light):
    camera = in_less_light(from_data_sheet(4000, 5, gamma=gamma), light)
    for grey in (0.3, 0.8):
        truth = (
            SimulatedSensor(4000 * light, 5, gamma=gamma)
            .unclipped(np.full((64, 64, 3), grey), 4)
            .std()
        )
        drawn = camera(torch.full((4, 3, 64, 64), grey), 1.0, generator_for(0))
        assert drawn.std() == pytest.approx(truth, rel=0.03)


def test_a_model_of_format_1_can_be_dimmed():
    curves = from_data_sheet(4000, 12, gamma=2.2).curves
    dimmed = in_less_light(CameraNoise(*curves, 0, 0, 0, (), (), 0, 1), 0.1)
    assert dimmed.on_grey == pytest.approx(from_data_sheet(400, 12, gamma=2.2).on_grey, rel=0.05)


def test_a_stored_recording_replays_its_own_tiles(tmp_path):
    recording, key = open_noise(STORED.with_name("recording.npz"))
    grey = torch.full((2, 3, 45, 70), 0.5)
    added = recording(grey, 10, generator_for(0)) - grey
    assert torch.isin((added / 10).half(), recording.tiles).float().mean() > 0.95
    assert added.std() == pytest.approx(10 * 2 / 255, rel=0.05)
    RecordedNoise(2 * recording.tiles, recording.colours).save(path := tmp_path / "a.npz")
    assert open_noise(path)[1] != key
    with pytest.raises(InputError, match="1 is as measured"):
        recording(grey, 1000, generator_for(0))
    path.write_bytes(path.read_bytes()[:-99])
    np.savez(tmp_path / "b.npz", joints=np.zeros(3))
    np.savez_compressed(packed := tmp_path / "c.npz", **np.load(STORED.with_name("recording.npz")))
    packed.write_bytes(packed.read_bytes()[:300] + b"x" * 40 + packed.read_bytes()[340:])
    for name in ("a.npz", "b.npz", "c.npz"):
        with pytest.raises(InputError, match="not a whole recording"):
            RecordedNoise.load(tmp_path / name)
