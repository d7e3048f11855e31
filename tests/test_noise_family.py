"""The family of training noise: each trait against its formula."""

import math

import numpy as np
import pytest
import torch

from noisepose.noise.draws import generator_for
from noisepose.noise.family import Realistic, Traits, photograph


def added(level=0.5, sigma=0.05, **traits):
    image = np.full((256, 256, 3), level, np.float32)
    return photograph(image, sigma, Traits(**traits), np.random.default_rng(0)) - image


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_channels_and_neighbours_share_what_the_traits_say():
    noise = added(grey=0.4, grain=(0, 1), colour_grain=2)
    assert noise.std() == pytest.approx(0.05, rel=0.03)
    assert correlation(noise[..., 0], noise[..., 2]) == pytest.approx(0.4, abs=0.04)
    coarse = 0.6 * math.exp(-1 / 16)
    assert correlation(noise[1:], noise[:-1]) == pytest.approx(coarse, abs=0.03)
    across = coarse + 0.4 * math.exp(-1 / 4)
    assert correlation(noise[:, 1:], noise[:, :-1]) == pytest.approx(across, abs=0.03)


def test_the_spread_follows_brightness_and_channel():
    spread = added(0.05, 0.01, power=-0.5, weights=(1, 0.5, 1.3)).std((0, 1))
    assert spread == pytest.approx([0.02, 0.01, 0.026], rel=0.03)


def test_stripes_run_along_rows():
    noise = added(stripes=(0.16, 0))
    assert noise.mean((1, 2)).std() == pytest.approx(0.02, rel=0.15)
    assert noise.mean((0, 2)).std() < 0.003


def test_compression_takes_fine_colour_noise_away():
    noise = added(quality=50)
    assert correlation(noise[..., 0], noise[..., 1]) > 0.6


def test_targets_are_as_dark_as_the_noisy_images():
    images = torch.tensor([0.7, 0.5, 0.3]).view(1, 3, 1, 1).expand(20, 3, 32, 32)
    noisy, targets = Realistic(dim=1).with_targets(images, 0.01, generator_for(0))
    assert (noisy - targets).mean((2, 3)).abs().max() < 0.02
    assert targets[:, 1].min() < 0.1


def test_each_image_may_have_its_own_sigma():
    images = torch.full((3, 3, 128, 128), 0.5)
    noisy = Realistic(0, 0)(images, torch.tensor([0.1, 0, 0.02]), generator_for(0))
    assert noisy.std((1, 2, 3)).tolist() == pytest.approx([0.1, 0, 0.02], rel=0.1)
