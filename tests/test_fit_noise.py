"""`fit-noise` on cameras that are simulated from their physics, and on real ones."""

from dataclasses import replace
from itertools import count

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import noisepose
from noisepose.api.cameras import fit_noise
from noisepose.cli.fit_noise import write_camera
from noisepose.cli.main import main
from noisepose.errors import InputError
from noisepose.images import read_pixels, write_pixels
from noisepose.noise.camera import LUMA, CameraNoise
from noisepose.noise.draws import generator_for
from noisepose.recipes.sensors import (
    SimulatedSensor,
    correlations,
    patches,
    portrait,
    spread_errors,
)
from noisepose.video import read_frames, write_video

CHART = patches(0.05)
SENSORS = {
    "linear, 16 bits": SimulatedSensor(photons=5000, read=10, dtype=np.uint16),
    "gamma and blur": SimulatedSensor(read=1, blur=(0.5, 0.7), crosstalk=0.12, gamma=2.2),
    "video range": SimulatedSensor(60, 6, (0.5, 0.5), 0.1, black=16 / 255, white=235 / 255),
    "heavily clipped": SimulatedSensor(photons=20, read=14, blur=(0, 0.6), crosstalk=0.15),
    "colour matrix": SimulatedSensor(photons=900, read=20, crosstalk=-0.2),
    "monochrome": SimulatedSensor(photons=20, read=8, crosstalk=1 / 3),
}


def drawn(noise, count=16):
    grey = torch.full((count, 3, 96, 96), 0.5)
    return noise(grey, 1.0, generator_for(0)).permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize("sensor", SENSORS.values(), ids=SENSORS)
def test_recovers_a_simulated_camera_within_five_percent(sensor):
    camera = fit_noise(sensor.record(CHART, 30)).model
    assert (camera.black, camera.white) == pytest.approx((sensor.black, sensor.white), abs=1e-5)
    assert np.abs(spread_errors(camera, sensor)[:3]).max() < 0.05
    truth = correlations(sensor.record(np.full((96, 96, 3), 0.5), 16))
    assert correlations(drawn(camera)) == pytest.approx(truth, rel=0.05, abs=0.015)


@pytest.mark.parametrize(
    "sensor",
    [SENSORS["gamma and blur"], SimulatedSensor(2000, 3, crosstalk=-0.2)],
    ids=["spill", "matrix"],
)
def test_mixed_channels_are_recovered_from_a_colourful_scene(sensor):
    camera = fit_noise(sensor.record(portrait(), 12)).model
    assert np.abs(spread_errors(camera, sensor)).max() < 0.05


@pytest.mark.parametrize(("draws", "name"), [(3, "G-div"), (1, "G-id")])
@pytest.mark.parametrize(("sigma", "frames"), [(0.02, 5), (0.7, 12)])
def test_names_the_papers_noise_from_a_short_burst(draws, name, sigma, frames):
    noise = np.random.default_rng(0).normal(0, sigma, (frames, 96, 128, draws))
    camera = fit_noise((255 * (CHART + noise).clip(0, 1)).round().astype(np.uint8))
    assert camera.sigma == pytest.approx(sigma, rel=0.05)
    assert f"close to the paper's {name} at sigma" in camera.describe()


def test_bars_and_burnt_out_areas_do_not_disturb_the_fit():
    sensor = SENSORS["video range"]
    frames = sensor.record(CHART)
    frames[:, :20], frames[:, -20:, :50], frames[:, 40:60, 90:] = 0, 255, 128
    camera = fit_noise(frames).model
    assert (camera.black, camera.white) == pytest.approx((sensor.black, sensor.white), abs=1e-5)
    assert np.abs(spread_errors(camera, sensor)[:3]).max() < 0.05


@pytest.mark.parametrize("photons", [400, 10**6])
def test_a_plain_wall_invents_no_clipping(photons):
    camera = fit_noise(SimulatedSensor(photons).record(np.full((32, 32, 3), 0.503), 8)).model
    assert (camera.black, camera.white) == (0, 1)


def test_a_channel_without_noise():
    frames = SimulatedSensor().record(CHART, 8)
    frames[..., 2] = 0
    camera = fit_noise(frames)
    assert (camera.model.on_grey[2], camera.model.red_blue) == (0, 0)
    assert camera.model.on_grey[0] == pytest.approx(0.0357, rel=0.05)


def test_an_endless_source_is_read_only_in_part():
    random = np.random.default_rng(0)
    camera = fit_noise(random.normal(0.5, 0.03, (32, 32, 3)) for _ in count())
    assert camera.measured.read < 200 and camera.sigma == pytest.approx(0.03, rel=0.03)


def moved(scene, across=0.0, down=0.0, degrees=0.0):
    matrix = cv2.getRotationMatrix2D((64, 48), degrees, 1)
    matrix[:, 2] += across, down
    return cv2.warpAffine(scene, matrix, scene.shape[1::-1], borderMode=cv2.BORDER_WRAP)


def visited(scene, left, paint=lambda part: (0.9, 0.1, 0.5)):
    scene = scene.copy()
    scene[30:70, left : left + 20] = paint(scene[30:70, left : left + 20])
    return scene


ROWS = np.arange(96)[:, None, None]
GRAVEL = np.random.default_rng(0).uniform(0.3, 0.7, (96, 128, 3))
DISTURBANCES = {  # each with what the model should then say of flicker and bands
    "knock": (lambda t: moved(CHART, 3 * (t > 8)), 0, 0),
    "shake": (lambda t: moved(CHART, 0, 0.3 * np.sin(t)), 0, 0),
    "walker": (lambda t: visited(CHART, 7 * t), 0, 0),
    "shadow": (lambda t: visited(CHART, 7 * t, lambda part: 0.8 * part), 0, 0),
    "glimpse": (lambda t: visited(CHART, 50) if t == 7 else CHART, 0, 0),
    "drift": (lambda t: CHART * (1 - 0.015 * t), 0, 0),
    "mains": (lambda t: CHART * (0.9 + 0.09 * np.sin(2 * t)), 0.1 / 2**0.5, 0),
    "bands": (lambda t: CHART * (0.9 + 0.09 * np.sin(ROWS / 5 + 2 * t)), 0, 0.1 / 2**0.5),
}


@pytest.mark.parametrize(("scene", "flicker", "bands"), DISTURBANCES.values(), ids=DISTURBANCES)
def test_motion_and_changing_light_do_not_pass_for_noise(scene, flicker, bands):
    sensor = SimulatedSensor(blur=(0.4, 0.4))
    camera = fit_noise(sensor.record(np.stack([scene(t) for t in range(16)]), 16)).model
    assert np.abs(spread_errors(camera, sensor)[:3]).max() < 0.05
    assert (camera.flicker, camera.bands) == pytest.approx((flicker, bands), abs=0.012)
    if bands:
        assert camera.band_period == pytest.approx(10 * np.pi, rel=0.15)


def test_a_camera_that_smooths_only_plain_areas_is_not_flattered():
    textured = np.indices((96, 128, 1))[1] % 32 < 16
    scene = np.where(textured, GRAVEL, 0.5)
    frames = np.random.default_rng(0).normal(scene, np.where(textured, 0.03, 0.01), (8, 96, 128, 3))
    assert fit_noise(frames).sigma == pytest.approx(frames.var(0, ddof=1).mean() ** 0.5, rel=0.15)


def test_a_noisier_brightness_is_not_taken_for_motion():
    scene = np.kron([[[0.25], [0.7]]], np.ones((96, 96, 3)))
    frames = np.random.default_rng(0).normal(scene, 0.05 * scene - 0.005, (12, *scene.shape))
    fit = fit_noise(frames).measured
    assert fit.moving < 0.02
    assert fit.recording.sigma == pytest.approx((frames - scene).std(), rel=0.05)


def test_row_noise_is_modelled():
    sensor = SimulatedSensor(2000, read=60, row_noise=30)
    camera = fit_noise(sensor.record(CHART, 24)).model
    truth, found = sensor.unclipped(np.full((96, 96, 3), 0.5), 16), drawn(camera)
    assert (found @ LUMA).mean(2).std() == pytest.approx((truth @ LUMA).mean(2).std(), rel=0.1)
    assert found.std() == pytest.approx(truth.std(), rel=0.03)
    assert (camera.bands, camera.columns[0]) == pytest.approx((0, 0), abs=0.005)


def test_coarse_colour_noise_is_told_from_fine_brightness_noise():
    def noise(count):
        random = np.random.default_rng(count)
        colour = random.normal(0, 0.2, (count, 96, 128, 3))
        colour = np.stack([cv2.GaussianBlur(frame, (0, 0), 2.5) for frame in colour])
        luma = colour @ [[0.299], [0.587], [0.114]]
        return colour - luma + random.normal(0, 0.02, (count, 96, 128, 1))

    truth, found = noise(16), drawn(fit_noise(0.2 + 0.6 * CHART + noise(24)).model)
    for mix in ([0.299, 0.587, 0.114], [1, 0, -1]):
        expected, made = ((frames @ mix)[..., None].repeat(3, 3) for frames in (truth, found))
        assert made.std() == pytest.approx(expected.std(), rel=0.07)
        assert correlations(made)[3:] == pytest.approx(correlations(expected)[3:], abs=0.04)


def test_a_compressed_video_with_a_walker_and_repeated_frames(tmp_path):
    sensor = SimulatedSensor(blur=(0.5, 0.5))
    still = sensor.record(CHART, 30)
    walked = sensor.record(np.stack([visited(CHART, 4 * t) for t in range(30)]), 30)
    write_video(tmp_path / "still.mp4", read_frames(still))
    write_video(tmp_path / "walked.mp4", read_frames(walked))
    decoded = np.stack([frame.pixels for frame in read_frames(tmp_path / "still.mp4")]) / 255
    truth = decoded.var(0, ddof=1)[(CHART > 0.15) & (CHART < 0.85)].mean() ** 0.5
    assert fit_noise(tmp_path / "walked.mp4").model.on_grey.mean() == pytest.approx(truth, rel=0.1)
    assert fit_noise(walked.repeat(2, 0)).sigma == pytest.approx(fit_noise(walked).sigma, rel=0.02)


def test_less_light_is_predicted_from_one_recording():
    sensor = SimulatedSensor(4000, 12, gamma=2.2)
    dimmed = fit_noise(sensor.record(CHART, 24)).in_light(0.25)
    assert np.abs(spread_errors(dimmed.model, replace(sensor, photons=1000))[1:3]).max() < 0.05
    assert "Projected to 0.25" in dimmed.describe()


def landscape(seed):
    return cv2.resize(np.random.default_rng(seed).uniform(0.1, 0.9, (5, 6, 3)), (128, 96))


REFUSED = {
    "pan": (lambda t: moved(GRAVEL, 2 * t), "camera moves: the picture shifts"),
    "turn": (lambda t: moved(cv2.blur(GRAVEL, (2, 2)) * 2 - 0.5, degrees=1.5 * t), "camera moves"),
    "shake": (lambda t: moved(GRAVEL, 0.4 * np.sin(t)), "camera moves: the picture shakes"),
    "photos": (landscape, "not show one still scene"),
}


@pytest.mark.parametrize(("scene", "message"), REFUSED.values(), ids=REFUSED)
def test_what_cannot_be_measured_is_refused_by_its_cause(scene, message):
    with pytest.raises(InputError, match=message):
        fit_noise(
            SimulatedSensor(2000).record(np.stack([scene(t).clip(0, 1) for t in range(12)]), 12)
        )


def write_burst(folder, frames):
    for index, frame in enumerate(frames):
        write_pixels(folder / f"{index:02}.png", frame)
    return folder


def with_clock(frames):
    frozen = np.stack([frames[0]] * 8)
    frozen[:, 0, :2] = np.arange(8)[:, None, None]
    return frozen


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda frames: frames[:4], "Too few frames: there are 4"),
        (lambda frames: [*frames[:3], *frames[:3]], "there are 3, apart from 3 copies"),
        (lambda frames: [*frames, frames[0][:40]], r"mixed sizes.*08.png has 64 x 40"),
        (lambda frames: [*frames, frames[0] * np.uint16(257)], "08.png has .* 16 bits"),
        (lambda frames: [frames[0]] * 8, "no noise: all are identical"),
        (with_clock, "no noise: nearly all pixels never change"),
        (lambda frames: frames[:, :20], "too small"),
    ],
)
def test_a_refused_folder_writes_nothing(tmp_path, spoil, message):
    folder = write_burst(
        tmp_path / "burst", spoil(SimulatedSensor().record(patches(0.05, 48, 64), 8))
    )
    with pytest.raises(InputError, match=message):
        write_camera(folder, tmp_path / "camera.json")
    assert list(tmp_path.iterdir()) == [folder]


def test_the_command_replaces_only_its_own_files(tmp_path):
    frames = SENSORS["linear, 16 bits"].record(patches(0.05, 48, 64), 8)
    out = write_burst(tmp_path, frames) / "camera.json"
    text = write_camera(tmp_path, out, tmp_path / "noise.npz")
    assert "8 frames of 64 x 48" in text and "nearest of the paper's types is G-div" in text
    assert CameraNoise.load(out) == fit_noise(frames).model
    assert read_pixels(tmp_path / "camera.png").std() > 0
    assert write_camera(tmp_path, out, tmp_path / "noise.npz") == text
    (tmp_path / "labels.json").write_text("{}")
    for name, message in [("labels.json", "exists"), ("03.json", "exists"), ("03.png", "must end")]:
        with pytest.raises(InputError, match=message):
            write_camera(tmp_path, tmp_path / name)
    with pytest.raises(InputError, match="itself"):
        write_camera(out, out, light=0.5)
    assert (tmp_path / "labels.json").read_text() == "{}"
    assert (read_pixels(tmp_path / "03.png") == frames[3]).all()


def test_twelve_bits_in_sixteen(tmp_path, capsys):
    frames = 4095 * np.random.default_rng(0).normal(0.2 + 0.6 * CHART[..., 0], 0.03, (8, 96, 128))
    for index, frame in enumerate(frames := frames.round().astype(np.uint16)):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    command = ["fit-noise", str(tmp_path), "--out", str(tmp_path / "camera.json")]
    assert main(command) == 2 and "--bits 12" in capsys.readouterr().err
    assert main([*command, "--bits", "12"]) == 0
    assert CameraNoise.load(command[-1]).on_grey == pytest.approx([0.03] * 3, rel=0.03)
    assert fit_noise(frames, bits=12).sigma == pytest.approx(0.03, rel=0.03)


def test_a_data_sheet_or_frames_but_not_both(tmp_path):
    command = ["fit-noise", "--out", str(tmp_path / "camera.json"), "--full-well", "5000"]
    assert main(command) == main([*command, "--read-noise", "0", str(tmp_path)]) == 2
    assert main([*command, "--read-noise", "0", "--light", "0.25", "--mono"]) == 0
    camera = CameraNoise.load(tmp_path / "camera.json")
    assert (*camera.on_grey, camera.red_blue) == pytest.approx((0.02, 0.02, 0.02, 1), rel=0.01)


def test_the_result_is_a_noise_that_can_be_amplified(tmp_path):
    camera = noisepose.fit_noise(SimulatedSensor(10**4).record(CHART, 8))
    camera.save(tmp_path / "camera.json")
    camera.recording.save(tmp_path / "noise.npz")
    for noise in (camera, camera.recording, tmp_path / "camera.json", tmp_path / "noise.npz"):
        noisy = noisepose.add_noise(np.full((96, 96, 3), 0.5), 10, noise)
        assert noisy.std() == pytest.approx(10 * 0.5**0.5 / 100, rel=0.15)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n 12 8 8\nb 10\ni a.png", "Line 2 of"),
        ("b 10 20\ni a.png", "needs a line such as `n 12"),
        ("n 8 8 8\nb 10 20\ni a.png\ni a.png", "1 lit and 0 dark pairs"),
        ("n 8 8 8\n" + "b 1 2\ni a.png\ni a.png\n" * 3 + "d 1\ni a.png\ni b.png", "b.png.*missing"),
        ("n 8 8 8\n" + "b 1 2\ni a.png\ni a.png\n" * 3 + "d 1\ni a.png\ni a.png", "does not rise"),
    ],
)
def test_a_faulty_series_is_named(tmp_path, text, message):
    write_pixels(tmp_path / "a.png", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "series.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        fit_noise(tmp_path)


def test_a_real_emva_series(shared):
    sensor = fit_noise(shared / "real_noise/emva1288").measured
    assert (sensor.gain, sensor.dark_variance) == pytest.approx((0.280, 9.2), rel=0.03)


def test_a_real_burst_of_five_jpegs(shared):
    assert 255 * fit_noise(shared / "real_noise/burst").sigma == pytest.approx(3.0, rel=0.05)


def test_real_people_are_masked_as_well_as_by_their_labels(shared):
    """The reference is the step between frames, away from the labelled foreground."""
    frames, masks = (
        np.stack([frame.pixels for frame in read_frames(shared / "indoor" / name)]) / 255
        for name in ("ibm", "ibm_masks")
    )
    taken = np.stack([cv2.dilate(mask[..., 0], np.ones((15, 15))) > 0 for mask in masks])
    steps = np.diff(frames, axis=0)[~(taken[1:] | taken[:-1])]
    assert fit_noise(shared / "indoor/ibm").sigma == pytest.approx(steps.std() / 2**0.5, rel=0.15)
