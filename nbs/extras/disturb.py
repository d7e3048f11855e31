"""What the shipped model's training crops go through. It runs on the device, a batch at a time."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample

MAX_SIGMA = 0.7
FINEST = 1.5  # frame pixels to a crop pixel; the coarsest is a third of that


def uniform(images: Tensor, low: float = 0, high: float = 1, channels: int = 1) -> Tensor:
    """A number for each image."""
    return low + (high - low) * torch.rand(len(images), channels, 1, 1, device=images.device)


def centres(count: int, device: torch.device) -> Tensor:
    """Of a row of pixels, from -1 to 1."""
    return (2 * torch.arange(count, device=device) + 1) / count - 1


def varied(images: Tensor) -> Tensor:
    """Other colours and contrast, and in half the crops a piece of another photo in front."""
    along = centres(images.shape[3], images.device)
    across, down = (
        (line - uniform(images, -0.7, 0.7)).abs() < uniform(images, 0.05, 0.3)
        for line in (along, along[:, None])
    )
    inside = images.amax(1, keepdim=True) > 0  # the rest is padding, and stays black
    images = torch.where(across & down & (uniform(images) < 0.5), images.roll(1, 0), images)
    images = 0.5 + (images - 0.5) * uniform(images, 0.6, 1.2)
    images = images * uniform(images, 0.8, 1.15) * uniform(images, 0.88, 1.12, channels=3)
    return images.clamp(1e-3, 1) * inside  # a shadow must not pass for padding


def zoomed(images: Tensor, size: int, reach: Tensor) -> Tensor:
    """The middle of each image, out to its share `reach`, on `size` pixels a side."""
    along = centres(size, images.device)
    grid = torch.stack(torch.meshgrid(along, along, indexing="xy"), 2)
    return grid_sample(images, grid * reach, padding_mode="border", align_corners=False)


def noisy(images: Tensor, share: float) -> Tensor:
    """Clipped Gaussian noise of any strength and channel correlation, on the frame or the crop.

    Cropping resamples a frame's noise. So for three crops in four, the noise is added at another
    resolution and spares the padding.
    """
    size, on_crop = images.shape[3], uniform(images) < 0.25
    reach = torch.where(on_crop, FINEST, 3 ** uniform(images))
    frame = zoomed(images, round(FINEST * size), reach)
    correlation = uniform(images, -0.25, 1.25).clamp(0, 1)  # G-div and G-id a sixth each
    grey, coloured = torch.randn_like(frame[:, :1]), torch.randn_like(frame)
    draws = correlation.sqrt() * grey + (1 - correlation).sqrt() * coloured
    sigma = uniform(images, 0, MAX_SIGMA) * (uniform(images) < share)
    change = zoomed((frame + sigma * draws).clamp(0, 1) - frame, size, 1 / reach)
    return (images + change * (on_crop | (images.amax(1, keepdim=True) > 0))).clamp(0, 1)
