"""What the CPU's and the GPU's kernels must both satisfy."""

import numpy as np
import torch

from noisepose.denoisers.bm3d import PRESETS
from noisepose.denoisers.bm3d_plain import filter_plane, find_groups, plain_bm3d
from noisepose.denoisers.bm3d_presets import (
    CODE_ROW,
    GROUP_SIZES,
    RADIUS,
    distance_key,
    reference_positions,
)


def noisy_scene(height, width, sigma=0.1, count=1):
    """Coloured waves and a chequerboard, clean and with unclipped noise."""
    y, x = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    waves = torch.stack([torch.sin(x / 5 + y / period) for period in (3, 7, -9)])
    clean = (0.4 + 0.2 * waves + 0.2 * ((x // 11 + y // 13) % 2)).repeat(count, 1, 1, 1)
    noise = torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    return clean, clean + sigma * noise


def as_positions(codes, counts, shape):
    """One image's groups in the form of the plain statement."""
    ys, xs = map(reference_positions, shape)
    groups = []
    for (row, column), count in np.ndenumerate(counts.cpu().numpy()):
        down, across = np.divmod(codes[row, column, :count].cpu().numpy(), CODE_ROW)
        groups.append((ys[row] + down - RADIUS, xs[column] + across - RADIUS))
    return groups


def check_groups(kernels, guide, size, limit):
    """The groups must be exactly those of the plain statement, in the same order."""
    codes, counts = kernels.match(guide, size, distance_key(limit))
    for index, plane in enumerate(guide.cpu().numpy()):
        found = as_positions(codes[index], counts[index], plane.shape)
        for ours, plain in zip(found, find_groups(plane, size, limit), strict=True):
            np.testing.assert_array_equal(ours, plain)
    return codes, counts


def check_kernels(kernels, height, width, device="cpu"):
    """Both steps on two images. Returns the sizes of group that each step met."""
    pilot, noisy = (255 * images for images in noisy_scene(height, width, count=2))
    # Noise that grows from left to right makes groups shrink from full to one patch.
    noisy = pilot + (noisy - pilot) * torch.linspace(0, 1.6, width)
    noise = np.float32([900, 400, 2500])
    sizes = []
    for size, guess in zip(GROUP_SIZES, [None, pilot.to(device)], strict=True):
        codes, counts = check_groups(kernels, noisy[:, 0].short().to(device), size, 2**17)
        result = kernels.collaborate(noisy.to(device), guess, (codes, counts), noise).cpu()
        for image, plane in np.ndindex(2, 3):
            expected = filter_plane(
                noisy[image, plane].numpy(),
                None if guess is None else pilot[image, plane].numpy(),
                as_positions(codes[image], counts[image], (height, width)),
                noise[plane],
            )
            assert_nearly_equal(result[image, plane].numpy(), expected, 0.002)
        sizes.append(set(counts.unique().tolist()))
    return sizes


def check_denoiser(denoiser, height, width, device="cpu"):
    _, noisy = noisy_scene(height, width)
    result = denoiser(noisy.to(device), 0.1)
    assert result.device.type == device
    expected = plain_bm3d(noisy[0].numpy(), 0.1, PRESETS[denoiser.preset], denoiser.steps)
    assert_nearly_equal(255 * result[0].cpu().numpy(), 255 * expected, 0.02)


def assert_nearly_equal(ours, plain, mean_error):
    """In levels of 255. Rounding may tip a rare value over a threshold, so the worst is loose."""
    errors = np.abs(ours - plain)
    assert errors.mean() < mean_error
    assert errors.max() < 2.5
