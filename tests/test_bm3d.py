import numpy as np
import pytest
import torch
from bm3d_checks import check_denoiser, check_groups, check_kernels, noisy_scene

from noisepose.denoisers import bm3d_numba
from noisepose.denoisers.bm3d import BM3D
from noisepose.denoisers.bm3d_presets import GUIDE_RANGE
from noisepose.errors import InputError

both_presets = pytest.mark.parametrize("preset", ["paper", "quality"])


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_kernels_agree_with_the_plain_statement_at_every_size_of_group():
    assert check_kernels(bm3d_numba, 46, 51) == [{1, 2, 4, 8, 16}, {1, 2, 4, 8, 16, 32}]


@pytest.mark.parametrize("shape", [(8, 8), (9, 210), (210, 10)])
def test_kernels_agree_across_strips_and_areas(shape):
    check_kernels(bm3d_numba, *shape)


@pytest.mark.parametrize("kind", ["flat", "stripes", "extreme"])
def test_ties_and_extremes_give_the_plain_groups(kind):
    guide = {
        "flat": np.full((45, 47), 200),
        "stripes": np.tile(np.arange(47) % 8 * 30, (45, 1)),
        "extreme": np.random.default_rng(0).choice(GUIDE_RANGE, (45, 47)),
    }[kind]
    check_groups(bm3d_numba, torch.from_numpy(guide)[None].short(), 32, np.inf)


@both_presets
@pytest.mark.parametrize("steps", [1, 2])
def test_denoiser_agrees_with_the_plain_statement(preset, steps):
    check_denoiser(BM3D(preset, steps), 33, 44)


@both_presets
def test_noise_is_removed(preset):
    clean, noisy = noisy_scene(64, 64)
    assert (BM3D(preset)(noisy, 0.1) - clean).std() < 0.04


def test_quality_takes_strong_unclipped_noise():
    clean, noisy = noisy_scene(64, 64, sigma=0.7)
    assert (BM3D("quality")(noisy, 0.7) - clean).std() < 0.15
    assert torch.allclose(BM3D("quality")(torch.full((1, 3, 9, 9), 1.5), 0.01), torch.tensor(1.5))


@both_presets
def test_threads_do_not_change_a_bit(preset, set_threads):
    _, noisy = noisy_scene(40, 400, count=2)
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(BM3D(preset)(noisy, 0.1))
    assert all(torch.equal(result, results[0]) for result in results)


@both_presets
def test_tiles_do_not_change_a_bit(preset):
    _, noisy = noisy_scene(301, 395)
    assert torch.equal(BM3D(preset, tile=96)(noisy, 0.1), BM3D(preset)(noisy, 0.1))


@both_presets
def test_batches_and_shared_matching_do_not_change_a_bit(preset, set_threads):
    set_threads(1)
    _, noisy = noisy_scene(96, 96, count=16)  # more than go through at once
    sigmas = [0.3, 0, 0.1]
    for sigma, result in zip(sigmas, BM3D(preset).at_each(noisy, sigmas), strict=True):
        for index in (0, 15):
            assert torch.equal(result[index], BM3D(preset)(noisy[[index]], sigma)[0])


@both_presets
def test_memory_layout_is_free_and_the_input_is_untouched(preset):
    _, noisy = noisy_scene(20, 23, count=2)
    before, expected = noisy.clone(), BM3D(preset)(noisy, 0.1)
    assert torch.equal(noisy, before)
    for layout in (
        noisy.contiguous(memory_format=torch.channels_last),
        noisy.mT.contiguous().mT,
        noisy.repeat_interleave(2, 3)[..., ::2],
        noisy.clone().requires_grad_(),
    ):
        assert torch.equal(BM3D(preset)(layout, 0.1), expected)


@both_presets
@pytest.mark.parametrize("shape", [(1, 3, 1, 1), (2, 3, 1, 30), (1, 3, 30, 7), (0, 3, 9, 9)])
@pytest.mark.parametrize("level", [0.0, 0.5, 1.0])
def test_flat_images_of_any_size_stay_flat(preset, shape, level):
    flat = torch.full(shape, level)
    result = BM3D(preset)(flat, 0.02)
    assert result.shape == shape
    assert torch.allclose(result, flat, atol=2 / 255)


@both_presets
@pytest.mark.parametrize("sigma", [1e-7, 0.1, 2.0])
def test_grey_images_stay_grey(preset, sigma):
    grey = noisy_scene(24, 24)[1][:, :1].expand(1, 3, 24, 24)
    assert BM3D(preset)(grey, sigma).diff(dim=1).abs().max() < 0.1 * sigma + 1e-5


@pytest.mark.parametrize(("preset", "sigma"), [("paper", 0), ("paper", 0.004), ("quality", 0)])
def test_no_noise_returns_a_copy(preset, sigma):
    _, noisy = noisy_scene(10, 10)
    result = BM3D(preset)(noisy, sigma)
    assert torch.equal(result, noisy)
    assert result.data_ptr() != noisy.data_ptr()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "papr"}, "Did you mean paper"),
        ({"kernels": "cuda"}, "numba, triton"),
        ({"steps": 3}, "1 or 2 steps"),
        ({"tile": 100}, "multiple of 96"),
    ],
)
def test_wrong_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        BM3D(**settings)


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="25 of 255"):
        BM3D()(torch.zeros(1, 3, 8, 8), 25)
    with pytest.raises(InputError, match="finite"):
        BM3D()(torch.full((1, 3, 8, 8), torch.nan), 0.1)
