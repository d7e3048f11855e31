import numpy as np
import pytest
import torch
from matplotlib.cbook import get_sample_data
from torch.nn import functional

from noisepose.errors import InputError
from noisepose.images import list_images, read_pixels
from noisepose.noise.draws import generator_for
from noisepose.noise.estimate import NoiseLevel, estimate_noise
from noisepose.noise.gaussian import GDiv, GId
from noisepose.units import to_images

TYPES = [(GDiv(), 0), (GId(), 1)]


@pytest.fixture(scope="module")
def photo():
    return to_images(read_pixels(get_sample_data("grace_hopper.jpg", asfileobj=False))[:300])


def draw(*shape):
    return torch.randn(shape, generator=generator_for(0))


@pytest.mark.parametrize(("noise", "correlation"), TYPES)
@pytest.mark.parametrize("sigma", [0.1, 0.3, 0.8])
def test_reads_strength_and_type_through_clipping(photo, noise, correlation, sigma):
    [level] = estimate_noise(noise(photo, sigma, generator_for(0)))
    twin = noise(photo, sigma, generator_for(1)) - noise(photo, sigma, generator_for(2))
    assert level.sigma == pytest.approx(sigma, rel=0.06)
    assert level.visible == pytest.approx(twin.std().item() / 2**0.5, rel=0.06)
    assert level.correlation == pytest.approx(correlation, abs=0.05)


@pytest.mark.parametrize("grey", [0.0, 1.0])
def test_noise_on_black_or_white_is_still_noise(grey):
    noisy = GId()(torch.full((1, 3, 128, 128), grey), 0.2, generator_for(0))
    assert estimate_noise(noisy)[0].sigma == pytest.approx(0.2, rel=0.08)


def test_noise_that_was_not_clipped(photo):
    [level] = estimate_noise(GDiv(clip=False)(photo, 0.5, generator_for(0)))
    assert level.sigma == level.visible == pytest.approx(0.5, rel=0.03)


def test_partly_correlated_channels():
    noise = 0.1 * (draw(1, 4, 128, 128) * 0.5**0.5)
    [level] = estimate_noise(0.5 + noise[:, :3] + noise[:, 3:])
    assert level.correlation == pytest.approx(0.5, abs=0.04)
    assert (level.luma, level.chroma) == pytest.approx((0.1414, 0.0707), rel=0.05)


@pytest.mark.parametrize("padding", [0.0, 1.0])
def test_padding_and_burnt_out_areas_are_ignored(photo, padding):
    noisy = GDiv()(photo[..., 100:201, 200:301], 0.3, generator_for(0))
    [level] = estimate_noise(functional.pad(noisy, (77, 50, 13, 42), value=padding))
    assert level.sigma == pytest.approx(0.3, rel=0.06)


def test_clean_images_read_near_zero(photo):
    assert estimate_noise(photo)[0].sigma < 0.015
    for grey in (0.0, 0.4, 1.0):
        assert estimate_noise(torch.full((1, 3, 8, 8), grey)) == [NoiseLevel(0, 0, 0)]


def test_noise_that_grows_with_brightness_reads_as_a_typical_part():
    ramp = torch.linspace(0.1, 0.8, 256).expand(1, 3, 256, 256)
    [level] = estimate_noise(ramp + 0.05 * ramp.sqrt() * draw(1, 3, 256, 256))
    assert level.sigma == pytest.approx(0.05 * 0.45**0.5, rel=0.15)


def test_noise_that_neighbours_share_reads_somewhat_low():
    taps = torch.tensor([0.25, 1, 0.25])
    kernel = torch.outer(taps, taps)[None, None] / taps.square().sum()
    noise = functional.conv2d(draw(3, 1, 130, 130), kernel).transpose(0, 1)
    assert 0.075 < estimate_noise(0.5 + 0.1 * noise)[0].sigma < 0.1


def test_images_of_a_batch_do_not_affect_each_other(photo):
    images = [photo, GId()(photo, 0.2, generator_for(0))]
    assert estimate_noise(torch.cat(images)) == [estimate_noise(image)[0] for image in images]
    assert estimate_noise(photo[:0]) == []


def test_bad_images_are_refused():
    with pytest.raises(InputError, match="not 20 x 7"):
        estimate_noise(torch.zeros(1, 3, 7, 20))
    with pytest.raises(InputError, match="finite"):
        estimate_noise(torch.full((1, 3, 8, 8), torch.nan))


def test_small_crops_of_real_photos(shared):
    paths = list_images(shared / "cbsd68")[::4]
    crops = to_images(np.stack([read_pixels(path)[128:192, 128:192] for path in paths]))
    for noise, _ in TYPES:
        for sigma, bound in [(0, 0.04), (0.15, 0.015), (0.8, 0.04)]:
            levels = estimate_noise(noise(crops, sigma, generator_for(0)))
            error = np.median([abs(level.sigma - sigma) for level in levels])
            assert error < bound
