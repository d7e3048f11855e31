"""Losses that show a network each person twice, with noise and without."""

import torch
from torch import Tensor, nn

from noisepose.training.batches import Batch
from noisepose.training.objectives import FindJoints


def both_views(objective: FindJoints, network: nn.Module, batch: Batch, weight: float) -> Tensor:
    """The usual error of both views, and `weight` times the noisy heatmaps' from the clean ones."""
    count, images = len(batch.images), torch.cat([batch.images, batch.clean / 255])
    stacks = objective.heatmaps(network, batch._replace(images=images))
    noisy, clean = [stack[:count] for stack in stacks], [stack[count:] for stack in stacks]
    apart = sum((a - b.detach()).square().mean() for a, b in zip(noisy, clean, strict=True))
    return (objective.error(noisy, batch) + objective.error(clean, batch) + weight * apart) / 2


def paired(objective: FindJoints, network: nn.Module, batch: Batch) -> Tensor:
    """The control: both views, and nothing that ties them."""
    return both_views(objective, network, batch, 0)


def consistent(objective: FindJoints, network: nn.Module, batch: Batch) -> Tensor:
    return both_views(objective, network, batch, 1)
