"""The parts that train the shipped model. It is an ordinary file of a user's own parts."""

from consistency import consistent
from disturb import noisy, varied
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from noisepose.models.mobile import MobilePose
from noisepose.study.rows import Row
from noisepose.training.batches import Batch
from noisepose.training.objectives import FindJoints


def pretrained(joints: int) -> MobilePose:
    """MobilePose with timm's ImageNet weights (Apache-2.0) in its backbone."""
    weights = load_file(hf_hub_download("timm/mobilenetv3_large_100.ra_in1k", "model.safetensors"))
    network = MobilePose(joints, width=48)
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


def plain(objective: FindJoints, network: nn.Module, batch: Batch) -> Tensor:
    seen = batch._replace(images=varied(batch.images))
    return objective.error(objective.heatmaps(network, seen), batch)


def mixed(objective: FindJoints, network: nn.Module, batch: Batch) -> Tensor:
    seen = batch._replace(images=noisy(varied(batch.images), share=0.75))
    return objective.error(objective.heatmaps(network, seen), batch)


def taught(objective: FindJoints, network: nn.Module, batch: Batch) -> Tensor:
    clean = varied(batch.images)
    return consistent(objective, network, batch._replace(images=noisy(clean, 1), clean=255 * clean))


ROWS = [
    Row(name, network="blind.py:pretrained", loss=f"blind.py:{name}", placement="frame")
    for name in ("plain", "mixed", "taught")
]
