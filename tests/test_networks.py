import pickle

import pytest
import torch
from torch import nn

from noisepose.denoisers.blur import Blur
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.images import read_pixels
from noisepose.models.hourglass import Hourglass
from noisepose.models.hrnet import HRNet
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv
from noisepose.pose.heatmaps import stacks_of
from noisepose.pose.skeleton import MPII
from noisepose.units import to_images


@pytest.mark.parametrize(
    ("build", "count"), [(Hourglass, 6_570_400), (HRNet, 28_536_080), (FFDNet, 852_108)]
)
def test_parameter_counts(build, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in build().parameters()) == count


small = pytest.mark.parametrize(
    "network", [Hourglass(16, 16, 3, 2), HRNet(16, 4, 2, (1, 2, 2))], ids=["hourglass", "hrnet"]
)


@small
def test_every_parameter_is_trained(network):
    stacks = stacks_of(network.train()(torch.rand(2, 3, 64, 64)), 2, 16)
    assert all(stack.shape == (2, 16, 16, 16) for stack in stacks)
    sum(stack.square().sum() for stack in stacks).backward()
    assert [name for name, value in network.named_parameters() if value.grad is None] == []


@small
def test_a_saved_estimator_predicts_as_plain_torch(tmp_path, network):
    crops = torch.rand(20, 3, 64, 64)
    Estimator(network, MPII, Reading(64)).save(tmp_path / "model.safetensors")
    fast = Estimator.load(tmp_path / "model.safetensors").heatmaps(crops)
    plain = stacks_of(network.eval()(crops), 20, 16)[-1]
    assert (fast - plain).abs().max() < 1e-4 * plain.abs().max()


def test_ffdnet_reaches_its_known_psnr(shared):
    denoiser, scores = FFDNet.load(shared / "ffdnet/ffdnet_color.pth"), []
    for file in sorted((shared / "cbsd68").glob("*.png")):
        clean = to_images(read_pixels(file))
        noisy = GDiv(clip=False)(clean, 25 / 255, generator_for(file.name))
        scores.append(-10 * (denoiser(noisy, 25 / 255).clamp(0, 1) - clean).square().mean().log10())
    assert len(scores) == 68
    assert torch.stack(scores).mean().item() == pytest.approx(31.20, abs=0.03)


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (33, 16)])
@pytest.mark.parametrize("denoiser", [FFDNet(8, 3).eval(), Blur()], ids=["ffdnet", "blur"])
def test_denoisers_take_any_size(denoiser, size):
    result = denoiser(torch.full((2, 3, *size), 0.5), 0.7)
    assert result.shape == (2, 3, *size) and result.isfinite().all()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("load", [FFDNet.load, Estimator.load])
def test_loading_weights_runs_no_code(tmp_path, load):
    (tmp_path / "weights.pth").write_bytes(pickle.dumps(Touches(tmp_path / "ran")))
    with pytest.raises(InputError, match=r"weights\.pth"):
        load(tmp_path / "weights.pth")
    assert not (tmp_path / "ran").exists()


def test_wrong_weight_files_are_named(tmp_path):
    path = tmp_path / "model.safetensors"
    FFDNet(4, 2).save(path)
    with pytest.raises(InputError, match="does not hold a noisepose estimator"):
        Estimator.load(path)
    path.write_bytes(path.read_bytes()[:-5])
    with pytest.raises(InputError, match="Cannot read the weights"):
        FFDNet.load(path)
    with pytest.raises(InputError, match="No such file"):
        FFDNet.load(tmp_path / "absent.pth")

    Estimator(nn.Conv2d(3, 16, 4, 4), MPII, Reading(32)).save(path)
    with pytest.raises(InputError, match="network of your own"):
        Estimator.load(path)
    own = Estimator.load(path, build=lambda joints: nn.Conv2d(3, joints, 4, 4))
    assert own(torch.rand(1, 3, 32, 32))[0].shape == (1, 16, 2)
