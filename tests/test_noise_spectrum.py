import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from skimage import data
from torch.nn import functional

from noisepose.errors import InputError
from noisepose.images import list_images, read_pixels
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv, GId
from noisepose.noise.spectrum import NEGLIGIBLE, estimate_spectrum, measure_spectrum
from noisepose.noise.unseen import Correlated, Shot
from noisepose.pose.crops import Resampler
from noisepose.recipes import spectrum_network
from noisepose.units import to_images

GREY = torch.full((1, 3, 256, 256), 0.5)


@pytest.fixture(scope="module")
def photo():
    return to_images(data.astronaut()[:320, 96:416])


def estimate(images):
    [spectrum] = estimate_spectrum(images)
    return spectrum


def shrunk(images, factor):
    side = int(images.shape[-1] / factor) - 2
    return Resampler(images.shape[2:], np.full(2, factor), factor, (side, side))(images[0])


def known(noise):
    drawn = noise(GREY, 0.05, generator_for(0)) - GREY
    return drawn, measure_spectrum(GREY[0], drawn[0])


@pytest.mark.parametrize(
    ("noise", "grain", "correlation"), [(GDiv(), 0, 0), (GId(), 0, 1), (Correlated(), 0.78, 0)]
)
def test_known_noise_gives_its_known_figures(noise, grain, correlation):
    drawn, spectrum = known(noise)
    assert spectrum.visible == pytest.approx(drawn.std().item(), rel=0.005)
    assert (spectrum.grain, spectrum.correlation) == pytest.approx((grain, correlation), abs=0.04)
    assert spectrum.is_white == (grain == 0) and spectrum.is_even
    for factor in (2, 2.5, 4, 8):
        left = shrunk(drawn, factor).std().item()
        assert spectrum.after_shrinking(factor) == pytest.approx(left, rel=0.08)


def test_shrinking_by_any_factor():
    _, spectrum = known(GDiv())
    spreads = [spectrum.after_shrinking(factor) for factor in (0.5, 1, 16, 40)]
    assert spreads == pytest.approx([0.05, 0.05, 0.05 / 24, 0.05 / 60], rel=0.06)
    for factor in (0, -1, float("nan")):
        with pytest.raises(InputError, match="above 0"):
            spectrum.after_shrinking(factor)


@pytest.mark.parametrize(
    "noise", [GDiv(), GId(), Correlated(), Shot()], ids=lambda n: type(n).__name__
)
@pytest.mark.parametrize("sigma", [0.04, 0.15])
def test_the_estimate_is_near_the_truth_at_every_scale(photo, noise, sigma):
    noisy, other = (noise(photo, sigma, generator_for(seed)) for seed in (0, 1))
    found = estimate(noisy)
    for factor in (1, 3):
        true = shrunk(noisy - other, factor).std().item() / 2**0.5
        assert found.after_shrinking(factor) == pytest.approx(true, rel=0.15)
    assert found.correlation == pytest.approx(float(isinstance(noise, GId)), abs=0.2)


@pytest.mark.parametrize("clip", [True, False])
def test_sigma_is_that_before_clipping(photo, clip):
    found = estimate(GDiv(clip)(photo, 0.4, generator_for(0)))
    assert found.sigma == pytest.approx(0.4, rel=0.08)
    assert found.is_white and found.is_even


def test_noise_that_grows_with_brightness():
    ramp = torch.linspace(0.05, 0.85, 256).expand(1, 3, 256, 256)
    found = estimate(Shot()(ramp, 0.05, generator_for(0)))
    for brightness in (0.15, 0.7):
        true = 0.05 * (brightness / 0.5) ** 0.5
        assert found.at_brightness(brightness) == pytest.approx(true, rel=0.15)
    assert not found.is_even and "in the dark" in str(found)


@pytest.mark.parametrize("padding", [0.0, 114 / 255, 1.0])
def test_a_letterbox_does_not_hide_noise(photo, padding):
    noisy = Correlated()(photo, 0.05, generator_for(0))
    padded = functional.pad(noisy, (0, 0, 45, 45), value=padding)
    assert estimate(padded).visible == pytest.approx(estimate(noisy).visible, rel=0.12)


@pytest.mark.parametrize("size", [8, 31, 32, 100])
@pytest.mark.parametrize("level", [0.0, 0.4, 1.0])
def test_a_flat_picture_has_no_noise(size, level):
    found = estimate(torch.full((1, 3, size, size), level))
    assert found.sigma < 1e-4 and str(found) == "next to no noise" and "nan" not in repr(found)


@pytest.mark.parametrize("shape", [(20, 200), (32, 32), (33, 900)])
def test_small_and_narrow_pictures(shape):
    noisy = GDiv()(torch.full((1, 3, *shape), 0.5), 0.1, generator_for(0))
    assert estimate(noisy).sigma == pytest.approx(0.1, rel=0.12)


@pytest.mark.parametrize("dimming", [8, 50])
def test_noise_in_a_dim_picture_of_many_bits(photo, dimming):
    noisy = Correlated()(photo, 0.05, generator_for(0))
    found = estimate(noisy / dimming)
    assert found.visible * dimming == pytest.approx((noisy - photo).std().item(), rel=0.15)
    assert not found.is_negligible


def test_an_estimate_depends_on_nothing_else_and_draws_no_numbers(photo):
    noisy, state = GId()(photo, 0.1, generator_for(0)), torch.get_rng_state()
    assert estimate_spectrum(torch.cat([photo, noisy]))[1].spreads.equal(estimate(noisy).spreads)
    assert estimate_spectrum(photo[:0]) == [] and torch.get_rng_state().equal(state)


def test_texture_is_not_taken_for_noise(shared):
    paths = list_images(shared / "cbsd68")[::4]
    found = [estimate(to_images(read_pixels(path))).visible for path in paths]
    assert np.median(found) < NEGLIGIBLE and max(found) < 0.015


def test_the_recipe_gives_the_same_weights_each_time(tmp_path, monkeypatch):
    monkeypatch.setattr(spectrum_network, "read_photos", lambda *_: [data.astronaut()])
    out = tmp_path / "spectrum.safetensors"
    spectrum_network.main(["a", str(out), "--examples", "4", "--steps", "2"])
    first = out.read_bytes()
    spectrum_network.main(["a", str(out), "--examples", "4", "--steps", "2"])
    assert out.read_bytes() == first and len(first) > 100_000


def test_print_and_ramps_are_no_noise():
    sheet = Image.new("RGB", (300, 120), "white")
    for y in range(2, 120, 14):
        ImageDraw.Draw(sheet).text((2, y), "The quick brown fox jumps", (20,) * 3, font_size=12)
    page = np.array(sheet)
    ramp = np.broadcast_to(np.linspace(0, 255, 200).astype(np.uint8)[:, None], (80, 200, 3))
    for drawing in map(to_images, (page, 255 - page, ramp.copy())):
        assert estimate(drawing).is_negligible
        assert estimate(GId()(drawing, 0.1, generator_for(0))).sigma > 0.05
