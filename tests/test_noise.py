import numpy as np
import pytest
import torch

from noisepose.errors import InputError
from noisepose.noise.draws import add_noise, generator_for, seed_for
from noisepose.noise.gaussian import GDiv, GId
from noisepose.units import to_images

GREY = torch.full((2, 3, 128, 128), 0.5)
both = pytest.mark.parametrize("noise", [GDiv(), GId()])


@pytest.mark.parametrize(("noise", "correlation"), [(GDiv(), 0), (GId(), 1)])
def test_mean_spread_and_correlation(noise, correlation):
    added = noise(GREY, 0.1, generator_for(0)) - GREY
    assert added.mean().item() == pytest.approx(0, abs=0.002)
    assert added.std().item() == pytest.approx(0.1, rel=0.02)
    channels = added.transpose(0, 1).flatten(1).corrcoef()
    assert channels[0, 1:].tolist() == pytest.approx([correlation] * 2, abs=0.02)
    neighbours = torch.stack([added[..., 1:].flatten(), added[..., :-1].flatten()]).corrcoef()
    assert abs(neighbours[0, 1]) < 0.02
    assert not added[0].equal(added[1])


@both
def test_clipped_share_is_the_normal_tail(noise):
    noisy = noise(GREY, 0.5, generator_for(0))
    assert (noisy.min(), noisy.max()) == (0, 1)
    assert (noisy == 1).float().mean().item() == pytest.approx(0.1587, abs=0.01)


@both
def test_draw_ignores_memory_layout_and_leaves_the_input(noise):
    images = torch.rand(1, 3, 9, 7)
    before, other = images.clone(), images.contiguous(memory_format=torch.channels_last)
    difference = noise(images, 0.3, generator_for(1)) - noise(other, 0.3, generator_for(1))
    assert difference.abs().max() < 1e-6
    assert images.equal(before)
    assert noise(images, 0, generator_for(1)).equal(images)


@pytest.mark.parametrize(
    ("images", "sigma", "cause"),
    [
        (GREY, 25, "of 255"),
        (GREY, -0.1, "outside 0 to"),
        (GREY, float("nan"), "outside 0 to"),
        (GREY * 255, 0.1, "scale 0..1"),
        (GREY * float("nan"), 0.1, "finite"),
        (GREY.byte(), 0.1, "float32"),
        (GREY[0], 0.1, "shape"),
        (GREY.numpy(), 0.1, "torch tensor"),
    ],
)
def test_other_units_are_refused(images, sigma, cause):
    with pytest.raises(InputError, match=cause):
        GDiv()(images, sigma, generator_for(0))


def test_a_noise_that_works_in_place_spoils_nothing():
    images = GREY.clone()
    noisy = add_noise(lambda x, sigma, _: x.add_(sigma), images, 0.25, generator_for(0))
    assert images.equal(GREY) and (noisy == 0.75).all()


def test_a_label_from_an_array_names_the_same_draw():
    assert (
        seed_for(0, np.str_("a.jpg"), np.int64(7)) == seed_for(0, "a.jpg", 7) == 6543314420851232139
    )


@pytest.mark.parametrize(
    "pixels", [np.full((4, 5, 3), 200), np.ones((4, 5, 3)), np.ones((4, 3), np.uint8)]
)
def test_pixels_of_another_type_are_refused_and_never_turn_black(pixels):
    with pytest.raises(InputError, match="uint8 or uint16"):
        to_images(pixels)
