"""The cameras here are simulated from their physics, and share no code with the fitted model."""

import json
import pickle
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from noisepose.cli.fit_noise import describe, fit_folder
from noisepose.errors import InputError
from noisepose.images import read_pixels, write_pixels
from noisepose.jobs.keys import key_of
from noisepose.noise.burst import SAMPLED_FRAMES, gather
from noisepose.noise.camera import CameraNoise
from noisepose.noise.draws import generator_for
from noisepose.noise.fit import fit_camera

STORED = Path(__file__).parent / "stored" / "camera.json"
GREYS = np.linspace(0, 1, 12)


def chart(height=96, width=128):
    """Patches of every brightness, each slightly tinted."""
    random = np.random.default_rng(0)
    greys = random.permutation(np.resize(GREYS, 48)).reshape(6, 8, 1)
    patches = (greys + random.uniform(-0.05, 0.05, (6, 8, 3))).clip(0, 1)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_NEAREST)


@dataclass(frozen=True)
class Sensor:
    photons: float = 400  # at white
    read: float = 2  # in photons
    blur: tuple = (0, 0)  # down and across
    crosstalk: float = 0  # the share of a channel that goes to each other one
    gamma: float = 1
    black: float = 0
    white: float = 1
    dtype: type = np.uint8

    def unclipped(self, scene, count, seed=0):
        random = np.random.default_rng(seed)
        light = np.broadcast_to(self.photons * scene**self.gamma, (count, *scene.shape[-3:]))
        counts = random.poisson(light) + random.normal(0, self.read, light.shape)
        counts = gaussian_filter(counts, (0, *self.blur, 0), mode="wrap")
        linear = counts @ (np.eye(3) * (1 - 3 * self.crosstalk) + self.crosstalk) / self.photons
        return np.sign(linear) * np.abs(linear) ** (1 / self.gamma)

    def record(self, scene, count=24, seed=0):
        values = self.unclipped(scene, count, seed).clip(self.black, self.white)
        return (values * np.iinfo(self.dtype).max).round().astype(self.dtype)


SENSORS = {
    "linear, 16 bits": Sensor(photons=5000, read=10, dtype=np.uint16),
    "gamma and blur": Sensor(read=1, blur=(0.5, 0.7), crosstalk=0.12, gamma=2.2),
    "video range": Sensor(60, 6, (0.5, 0.5), 0.1, black=16 / 255, white=235 / 255),
    "heavily clipped": Sensor(photons=20, read=14, blur=(0, 0.6), crosstalk=0.15),
    "colour matrix": Sensor(photons=900, read=20, crosstalk=-0.2),
    "monochrome": Sensor(photons=20, read=8, crosstalk=1 / 3),
}


def fitted(frames):
    return fit_camera(gather(range(len(frames)), lambda index: frames[index]))


def correlations(frames):
    """Between channels, then across and down, for (T, H, W, 3) frames of a still scene."""
    noise = frames - frames.mean(0)
    pairs = [(noise[..., a], noise[..., b]) for a, b in [(0, 1), (0, 2), (1, 2)]]
    pairs += [(noise[:, :, 1:], noise[:, :, :-1]), (noise[:, 1:], noise[:, :-1])]
    return [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs]


def images_of(frames):
    return torch.tensor(np.array(frames), dtype=torch.float32).permute(0, 3, 1, 2)


@pytest.mark.parametrize("sensor", SENSORS.values(), ids=SENSORS)
def test_recovers_a_simulated_camera_within_five_percent(sensor):
    scene = chart() if sensor.crosstalk < 1 / 3 else chart()[..., [1, 1, 1]]
    camera = fitted(sensor.record(scene, 30)).camera
    assert (camera.black, camera.white) == pytest.approx((sensor.black, sensor.white), abs=1e-5)
    for grey in (0.2, 0.5, 0.8):
        flat = np.full((64, 64, 3), grey)
        spread = camera.spread_at(images_of([flat]))[0, :, 0, 0].tolist()
        assert spread == pytest.approx([sensor.unclipped(flat, 8).std()] * 3, rel=0.05)
    truth = correlations(sensor.unclipped(np.full((96, 96, 3), 0.5), 16))
    across, down = ((*lags, 0)[0] for lags in (camera.across, camera.down))
    found = [camera.red_green, camera.red_blue, camera.green_blue, across, down]
    assert found == pytest.approx(truth, rel=0.05, abs=0.01)


@pytest.mark.parametrize(("draws", "name"), [(3, "G-div"), (1, "G-id")])
@pytest.mark.parametrize("sigma", [0.02, 0.7])
def test_names_the_papers_noise_from_a_short_burst(draws, name, sigma):
    noise = np.random.default_rng(0).normal(0, sigma, (12, 96, 128, draws))
    fit = fitted((255 * (chart() + noise).clip(0, 1)).round().astype(np.uint8))
    assert fit.sigma == pytest.approx(sigma, rel=0.05)
    assert f"close to the paper's {name} at sigma" in describe(fit)


def test_bars_and_burnt_out_areas_do_not_disturb_the_fit():
    frames = SENSORS["video range"].record(chart())
    plain = fitted(frames)
    frames[:, :20], frames[:, -20:, :50] = 0, 255
    fit = fitted(frames)
    assert (fit.camera.black, fit.camera.white) == (plain.camera.black, plain.camera.white)
    assert fit.sigma == pytest.approx(plain.sigma, rel=0.05)
    assert fit.camera.across[0] == pytest.approx(plain.camera.across[0], abs=0.02)


def test_a_plain_wall_invents_no_clipping():
    camera = fitted(Sensor().record(np.full((32, 32, 3), 0.5), 8)).camera
    assert (camera.black, camera.white) == (0, 1)


def test_a_channel_without_noise():
    frames = Sensor().record(chart(), 8)
    frames[..., 2] = 0
    fit = fitted(frames)
    assert (fit.camera.blue, fit.camera.red_blue) == (((0, 0),), 0)
    assert "varies with brightness or channel" in describe(fit)


def test_a_long_burst_keeps_a_bounded_sample():
    frames = Sensor().record(chart(32, 32), 150)
    burst = gather(range(150), lambda index: frames[index])
    assert (len(burst.tiles), len(burst.blocks)) == (SAMPLED_FRAMES, 150)


def shifted(scene, across, down=0):
    matrix = np.array([[1, 0, across], [0, 1, down]], float)
    return cv2.warpAffine(scene, matrix, scene.shape[1::-1], borderMode=cv2.BORDER_WRAP)


def visited(scene, left):
    scene = scene.copy()
    scene[40:54, left : left + 14] = (0.9, 0.1, 0.5)
    return scene


ROWS = np.arange(96)[:, None, None]
GRAVEL = np.random.default_rng(0).uniform(0.3, 0.7, (96, 128, 3))
FAULTS = {
    "knock": (lambda scene, t: shifted(scene, 3 * (t > 8)), "motion: the picture shifts by 3 px"),
    "shake": (lambda scene, t: shifted(scene, 0, 0.3 * np.sin(t)), "motion: the picture shifts"),
    "pan": (lambda scene, t: shifted(GRAVEL, 2 * t), "motion: the picture shifts"),
    "walker": (lambda scene, t: visited(scene, 9 * t), "motion: an object moves"),
    "glimpse": (lambda scene, t: visited(scene, 50) if t == 7 else scene, "object.* all in 7"),
    "mains": (lambda scene, t: scene * (1 + 0.03 * np.sin(2 * t)), "flicker: the whole frame"),
    "drift": (lambda scene, t: scene * (1 - 0.005 * t), "flicker: the whole frame"),
    "tint": (lambda scene, t: scene * (1 + 0.06 * (t % 2), 1, 1), "flicker: the whole frame"),
    "bands": (lambda scene, t: scene * (1 + 0.04 * np.sin(ROWS / 3 + 2 * t)), "flicker: bands"),
}


@pytest.mark.parametrize(("change", "message"), FAULTS.values(), ids=FAULTS)
def test_refuses_motion_and_flicker(change, message):
    scenes = np.stack([change(chart(), t) for t in range(12)])
    with pytest.raises(InputError, match=message):
        fitted(Sensor(blur=(0.4, 0.4)).record(scenes, 12))


def test_flicker_far_below_the_noise_is_accepted():
    scenes = np.stack([chart() * (1 + 0.003 * np.sin(2 * t)) for t in range(12)])
    still = fitted(Sensor().record(chart(), 12))
    assert fitted(Sensor().record(scenes, 12)).sigma == pytest.approx(still.sigma, rel=0.02)


def write_burst(folder, frames):
    for index, frame in enumerate(frames):
        write_pixels(folder / f"{index:02}.png", frame)
    return folder


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frames: frames[:7], "Too few frames: there are 7"),
        (lambda frames: [*frames, frames[0][:40]], r"mixed sizes.*08.png has 64 x 40"),
        (lambda frames: [*frames, frames[0].astype(np.uint16)], "08.png has .* 16 bits"),
        (lambda frames: [*frames, frames[2]], r"duplicate.*08.png is identical to .*02.png"),
        (lambda frames: [frames[0]] * 8, "no noise"),
        (lambda frames: frames[:, :20], "too small"),
    ],
)
def test_a_refused_folder_leaves_the_earlier_model(tmp_path, spoil, message):
    folder = write_burst(tmp_path / "burst", spoil(Sensor().record(chart(48, 64), 8)))
    out = tmp_path / "camera.json"
    out.write_text("earlier")
    with pytest.raises(InputError, match=message):
        fit_folder(folder, out)
    assert out.read_text() == "earlier"
    assert not out.with_suffix(".png").exists()


def test_a_folder_can_be_fitted_again_with_the_results_inside(tmp_path):
    frames = SENSORS["linear, 16 bits"].record(chart(48, 64), 8)
    out = write_burst(tmp_path, frames) / "camera.json"
    text = fit_folder(tmp_path, out)
    assert "8 frames of 64 x 48" in text and "nearest of the paper's types is G-div" in text
    assert CameraNoise.load(out) == fitted(frames).camera
    assert read_pixels(tmp_path / "camera.png").std() > 0
    assert fit_folder(tmp_path, out) == text
    for name, message in [("03.json", "would replace"), ("03.png", "must end in .json")]:
        with pytest.raises(InputError, match=message):
            fit_folder(tmp_path, tmp_path / name)
    assert (read_pixels(tmp_path / "03.png") == frames[3]).all()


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
        ({"format": 2, "new": 1}, "format 2.*Upgrade"),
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
