"""The row that trains the shipped model. It is an ordinary file of a user's own parts."""

import math

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Generator, Tensor

from noisepose.models.mobile import MobilePose
from noisepose.study.rows import Row


def any_gaussian(images: Tensor, sigma: float, generator: Generator) -> Tensor:
    """Gaussian noise whose channel correlation is drawn: G-div, G-id, or anything between."""
    correlation = min(max(1.5 * torch.rand(1, generator=generator).item() - 0.25, 0), 1)
    count, _, height, width = images.shape
    draws = torch.randn(count, 4, height, width, generator=generator).to(images.device)
    mixed = math.sqrt(correlation) * draws[:, :1] + math.sqrt(1 - correlation) * draws[:, 1:]
    return (images + sigma * mixed).clamp(0, 1)


def pretrained(joints: int) -> MobilePose:
    """MobilePose with timm's ImageNet weights (Apache-2.0) in its backbone."""
    weights = load_file(hf_hub_download("timm/mobilenetv3_large_100.ra_in1k", "model.safetensors"))
    network = MobilePose(joints)
    # timm and torchvision build the same layers in the same order, under other names.
    blocks = sorted({name[:10] for name in weights if name.startswith("blocks.")})
    parts = ["conv_stem", "bn1", *(f"{b}.{p}" for b in blocks for p in BLOCK_PARTS.get(b, USUAL))]
    theirs = [weights[n] for part in parts for end in ENDS if (n := f"{part}.{end}") in weights]
    ours = network.backbone.state_dict()
    network.backbone.load_state_dict(dict(zip(ours, theirs[: len(ours)], strict=True)))
    return network


USUAL = ("conv_pw", "bn1", "conv_dw", "bn2", "se.conv_reduce", "se.conv_expand", "conv_pwl", "bn3")
BLOCK_PARTS = {"blocks.0.0": ("conv_dw", "bn1", "conv_pw", "bn2")}
ENDS = ("weight", "bias", "running_mean", "running_var", "num_batches_tracked")

ROW = Row(
    "blind",
    network="blind.py:pretrained",
    train_noise="blind.py:any_gaussian",
    noisy_share=0.5,
    placement="frame",
)
