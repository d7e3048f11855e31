import pandas as pd
import pytest
import torch
from skimage import data

from noisepose.denoisers.blur import Blur
from noisepose.denoisers.bm3d import BM3D, MARGIN
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.denoisers.self_tuning import SelfTuning
from noisepose.images import write_pixels
from noisepose.noise.draws import generator_for
from noisepose.noise.estimate import estimate_noise
from noisepose.noise.gaussian import GDiv, GId
from noisepose.noise.unseen import Correlated, Shot
from noisepose.recipes import denoising_table
from noisepose.units import to_images, to_pixels

QUALITY = BM3D("quality")


@pytest.fixture(scope="module")
def photo():
    return to_images(data.astronaut()[:192, 128:320])


def psnr(images, clean):
    return -10 * (images.clamp(0, 1) - clean).square().mean().log10().item()


def lead_over_white(denoiser, clean, noisy):
    told = denoiser(noisy, estimate_noise(noisy)[0].luma)
    return psnr(SelfTuning(denoiser)(noisy), clean) - psnr(told, clean)


def test_a_denoiser_is_told_each_images_own_noise():
    grey, told = torch.full((1, 3, 64, 64), 0.5), []
    images = torch.cat([GDiv()(grey, sigma, generator_for(0)) for sigma in (0.05, 0.0003, 0.15)])
    result = SelfTuning(lambda image, sigma: told.append(sigma) or image * 0)(images, 0.7)
    assert told == pytest.approx([0.05, 0.15], rel=0.1)
    assert result[1].equal(images[1]) and result[[0, 2]].abs().max() < 1e-5


@pytest.mark.parametrize(
    ("noise", "sigma", "lead"),
    [
        (GDiv(), 0.05, -0.05),
        (GDiv(), 0.4, 1),
        (GId(), 0.1, 0),
        (Shot(), 0.1, 0.2),
        (Correlated(), 0.05, 3),
    ],
)
def test_the_spectrum_beats_the_white_estimate(photo, noise, sigma, lead):
    assert lead_over_white(QUALITY, photo, noise(photo, sigma, generator_for(0))) > lead


def test_a_function_that_says_nothing_sees_the_picture_as_it_is(photo):
    noisy, seen = Correlated()(photo, 0.05, generator_for(0)), []
    SelfTuning(lambda image, sigma: seen.append((image, sigma)) or image)(noisy)
    [(image, sigma)] = seen
    assert image.equal(noisy) and sigma == pytest.approx(0.05, rel=0.2)


def for_white_noise(function):
    function.assumes_white = True
    return function


@for_white_noise
def in_eight_bits(images, sigma):
    assert images.min() >= 0 and images.max() <= 1
    return QUALITY(to_images(to_pixels(images[0])), sigma)


@pytest.mark.parametrize("denoiser", [Blur(), BM3D("paper"), in_eight_bits])
def test_other_denoisers_gain_too(photo, denoiser):
    assert lead_over_white(denoiser, photo, Correlated()(photo, 0.15, generator_for(0))) > 1


def test_a_trained_denoiser_gains_too(photo, shared):
    network = FFDNet.load(shared / "ffdnet/ffdnet_color.pth")
    assert lead_over_white(network, photo, Correlated()(photo, 0.05, generator_for(0))) > 3


@pytest.mark.parametrize("noise", [GDiv(), GId(), Shot(), Correlated()])
def test_what_a_denoiser_leaves_alone_stays(photo, noise):
    noisy, idle = noise(photo, 0.1, generator_for(0)), for_white_noise(lambda images, sigma: images)
    assert torch.allclose(SelfTuning(idle)(noisy), noisy, atol=1e-3)


@pytest.mark.parametrize("noise", [GDiv(), Correlated()])
@pytest.mark.parametrize(("denoiser", "margin"), [(QUALITY, MARGIN), (Blur(), 32)])
def test_denoising_a_window_changes_nothing_within_its_bounds(denoiser, margin, noise):
    noisy = noise(torch.full((1, 3, 40, 480), 0.5), 0.2, generator_for(0))
    whole = SelfTuning(denoiser)(noisy)
    part = SelfTuning(denoiser, margin=margin, bounds=([224.5, -9], [280, 99]))(noisy)
    assert torch.allclose(part[..., 224:281], whole[..., 224:281], rtol=0, atol=1e-5)
    assert part[..., :96].equal(noisy[..., :96]) and part[..., 410:].equal(noisy[..., 410:])


@pytest.mark.parametrize("skips_clean", [True, False])
@pytest.mark.parametrize("level", [0.0, 0.4, 1.0])
def test_a_flat_picture_stays(level, skips_clean):
    flat = torch.full((1, 3, 40, 40), level)
    assert torch.allclose(SelfTuning(QUALITY, skips_clean)(flat), flat, atol=1e-4)


def test_a_clean_photo_is_hardly_changed(photo):
    assert psnr(SelfTuning(QUALITY)(photo), photo) > 40


@pytest.mark.parametrize("noise", [GDiv(), Correlated()])
def test_a_dim_picture_of_many_bits_is_denoised_too(photo, noise):
    noisy, clean = noise(photo, 0.05, generator_for(0)) / 32, photo / 32
    assert psnr(SelfTuning(QUALITY)(noisy), clean) > psnr(noisy, clean) + 4


def test_grey_stays_grey_and_is_denoised_in_full(photo):
    clean = photo.mean(1, keepdim=True).expand_as(photo)
    noisy = GId()(clean, 0.1, generator_for(0))
    for result in (SelfTuning(QUALITY)(noisy), SelfTuning(QUALITY).told(noisy, 0.1)):
        assert result.equal(result[:, :1].expand_as(result))
        assert psnr(result, clean) > psnr(QUALITY(noisy, 0.1), clean) + 2


def test_a_given_sigma_reaches_colour_pictures_and_the_papers_preset_as_it_is(photo):
    colour = GDiv()(photo[..., :40, :40], 0.1, generator_for(0))
    grey = colour[:, :1].repeat(1, 3, 1, 1)
    for denoiser, noisy in [(QUALITY, colour), (BM3D("paper"), colour), (BM3D("paper"), grey)]:
        assert torch.allclose(
            SelfTuning(denoiser).told(noisy, 0.1), denoiser(noisy, 0.1), atol=1e-6
        )


def test_the_table_has_a_line_for_each_pair_and_each_noise(photo, tmp_path):
    clean = photo[..., :48, :48]
    noisy = GDiv()(clean, 0.05, generator_for(0))
    for name, images in {"pairs/a_real": noisy, "pairs/a_mean": clean, "photos/b": clean}.items():
        write_pixels(tmp_path / f"{name}.png", to_pixels(images[0]))
    denoising_table.main([str(tmp_path / name) for name in ("pairs", "photos", "table.csv")])
    table = pd.read_csv(tmp_path / "table.csv")
    [pair] = table[table.noise == "PNG pairs"].itertuples()
    assert pair.noisy == pytest.approx(0.05, rel=0.1) and pair.hindsight < 0.6 * pair.noisy
    assert len(table) == 1 + sum(len(sigmas) for _, sigmas in denoising_table.NOISES.values())
