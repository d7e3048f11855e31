"""The `quality` preset against published figures and against the inventors' package."""

import os

import numpy as np
import pytest
import torch
from bm3d_checks import noisy_scene

from noisepose.denoisers import bm3d_pypi
from noisepose.denoisers.bm3d import BM3D
from noisepose.denoisers.bm3d_pypi import PyPIBM3D
from noisepose.errors import InputError
from noisepose.images import list_images, read_pixels
from noisepose.units import to_images


def psnr(result, clean):
    return -10 * (result - clean).square().mean().log10().item()


def cbsd68(shared, sigma, every=1):
    """Clean and noisy photos. Each has its own draw, whichever subset it is in."""
    for seed, path in list(enumerate(list_images(shared / "cbsd68")))[::every]:
        clean = to_images(read_pixels(path))
        noise = np.random.default_rng(seed).standard_normal(clean.shape, np.float32)
        yield clean, clean + sigma * torch.from_numpy(noise)


@pytest.fixture
def pypi():
    pytest.importorskip("bm3d")
    return PyPIBM3D()


@pytest.mark.skipif("NOISEPOSE_WHOLE_CBSD68" not in os.environ, reason="half a minute; on request")
@pytest.mark.parametrize(("levels", "published"), [(15, 33.52), (25, 30.71), (50, 27.38)])
def test_whole_cbsd68_is_near_the_published_figure(shared, levels, published):
    scores = []
    for clean, noisy in cbsd68(shared, levels / 255):
        result = BM3D("quality")(noisy, levels / 255)
        scores.append([psnr(result, clean), psnr(result.clamp(0, 1), clean)])
    means = np.mean(scores, axis=0)
    print(f"sigma {levels}: {means[0]:.2f} dB as returned, {means[1]:.2f} dB clipped")
    assert len(scores) == 68
    assert means == pytest.approx(published, abs=0.15)


def test_every_twelfth_photo_keeps_its_score(shared):
    """Our own figure for these six photos, from the run in which the whole set passed."""
    pairs = list(cbsd68(shared, 25 / 255, every=12))
    first, second = (
        np.mean([psnr(BM3D("quality", steps)(noisy, 25 / 255), clean) for clean, noisy in pairs])
        for steps in (1, 2)
    )
    assert second == pytest.approx(30.683, abs=0.01)
    assert second > first + 0.1


def test_crops_are_near_the_inventors_package(shared, pypi):
    shortfalls = []
    for pair in cbsd68(shared, 0.1, every=24):
        clean, noisy = (images[..., 120:200, 120:200] for images in pair)
        ours, theirs = BM3D("quality")(noisy, 0.1), pypi(noisy, 0.1)
        assert psnr(ours, theirs) > psnr(theirs, clean) + 6  # nearer each other than the truth
        shortfalls.append(psnr(theirs, clean) - psnr(ours, clean))
    assert abs(np.mean(shortfalls)) < 0.3


def test_wrapper_equals_the_package_in_colour(pypi):
    import bm3d

    _, noisy = noisy_scene(20, 24)
    expected = bm3d.bm3d_rgb(noisy[0].permute(1, 2, 0).numpy(), 0.1)
    assert np.abs(pypi(noisy, 0.1)[0].permute(1, 2, 0).numpy() - expected).mean() < 1e-4


def test_wrapper_takes_grey_flat_tiny_and_clean_images(pypi):
    clean, noisy = (images[:, :1].expand(1, 3, 5, 30) for images in noisy_scene(5, 30))
    assert psnr(pypi(noisy, 0.1), clean) > psnr(noisy, clean)
    assert torch.allclose(pypi(torch.full((2, 3, 1, 1), 0.3), 0.1), torch.tensor(0.3))
    assert torch.equal(pypi(noisy, 0), noisy)


def test_missing_package_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(bm3d_pypi, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install bm3d"):
        PyPIBM3D()
