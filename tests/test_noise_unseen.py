"""The noise types beyond the paper's, against their formulas."""

import math

import pytest
import torch

from noisepose.errors import InputError
from noisepose.noise.draws import generator_for
from noisepose.noise.family import Realistic
from noisepose.noise.gaussian import GDiv
from noisepose.noise.unseen import Correlated, Impulse, Jpeg, Mixed, Shot

every_noise = pytest.mark.parametrize(
    "noise", [Mixed(), Shot(), Impulse(), Correlated(), Jpeg(), Realistic()], ids=repr
)


def added(noise, sigma, level=0.5, shape=(1, 3, 256, 256)):
    return noise(torch.full(shape, level), sigma, generator_for(0)) - level


@every_noise
def test_the_image_is_kept_and_the_seed_decides(noise):
    images = torch.rand(2, 3, 9, 13, generator=generator_for(0))
    before = images.clone()
    first, again, other = (noise(images, 0.3, generator_for(seed)) for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other)
    assert (first.shape, first.dtype) == (images.shape, torch.float32)
    assert first.min() >= 0 and first.max() <= 1
    assert noise(images, 0, generator_for(1)).equal(images)
    assert noise(images[:0], 0.3, generator_for(1)).shape == (0, 3, 9, 13)
    assert images.equal(before)


@every_noise
def test_other_units_are_refused(noise):
    with pytest.raises(InputError, match="For 25 of 255"):
        added(noise, 25)
    with pytest.raises(InputError, match="on the scale"):
        added(noise, 0.1, level=128.0)


@pytest.mark.parametrize("correlation", [0, 0.3, 1])
def test_mixed_has_the_given_correlation(correlation):
    noise = added(Mixed(correlation), 0.1).reshape(3, -1)
    assert noise.std() == pytest.approx(0.1, rel=0.02)
    assert noise.corrcoef()[0, 2] == pytest.approx(correlation, abs=0.02)


def test_mixed_draws_a_correlation_for_each_image():
    noise = added(Mixed(), 0.1, shape=(1200, 3, 16, 16)).flatten(2)
    found = torch.cosine_similarity(noise[:, 0], noise[:, 1])
    assert (noise[:, 0] == noise[:, 1]).all(1).float().mean() == pytest.approx(1 / 6, abs=0.04)
    assert (found < 0.25).float().mean() == pytest.approx(1 / 3, abs=0.04)
    with pytest.raises(InputError, match="from 0 to 1"):
        Mixed(1.5)


@pytest.mark.parametrize("level", [0.0, 0.125, 0.5])
def test_shot_variance_is_proportional_to_brightness(level):
    noise = added(Shot(), 0.1, level)
    assert noise.std() == pytest.approx(0.1 * math.sqrt(2 * level), rel=0.02)
    assert abs(noise.mean()) < 0.001
    assert added(Shot(), 1e-12, level).abs().max() == 0


@pytest.mark.parametrize(("sigma", "rate"), [(0.1, 0.04), (0.5, 1), (0.8, 1)])
def test_impulse_replaces_whole_pixels(sigma, rate):
    noise = added(Impulse(), sigma)[0]
    assert noise[0].equal(noise[1]) and noise[0].equal(noise[2])
    for value in (-0.5, 0.5):
        assert (noise == value).float().mean() == pytest.approx(rate / 2, rel=0.08)


def test_correlated_has_the_grain_of_a_blur_of_one_pixel():
    noise = added(Correlated(), 0.1)
    assert noise.std() == pytest.approx(0.1, rel=0.02)
    for distance in (1, 2, 3, 6):
        for dim in (2, 3):
            found = (noise * noise.roll(distance, dim)).mean() / noise.var()
            assert found == pytest.approx(math.exp(-(distance**2) / 4), abs=0.02)


def test_jpeg_keeps_the_colour_and_the_brightness_noise_of_g_div():
    red = torch.tensor([0.7, 0.5, 0.3]).view(1, 3, 1, 1).expand(1, 3, 64, 64)
    plain, compressed = (noise(red, 0.1, generator_for(0)) - red for noise in (GDiv(), Jpeg()))
    assert compressed.mean((0, 2, 3)).abs().max() < 0.01
    assert compressed.std() < 0.8 * plain.std()
    assert torch.cosine_similarity(plain.mean(1).flatten(), compressed.mean(1).flatten(), 0) > 0.5
