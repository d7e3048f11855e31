"""A network on a GPU gives what it gives on a CPU."""

from copy import deepcopy

import pytest
import torch

from noisepose.denoisers.ffdnet import FFDNet
from noisepose.denoisers.interface import denoise
from noisepose.evaluation.estimator import Estimator
from noisepose.models.hourglass import Hourglass
from noisepose.runtime.inference import for_inference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_heatmaps_agree_in_warm_up_and_replay_at_changing_batch_sizes():
    here, there = Estimator.shipped(), Estimator.shipped("cuda")
    size = here.reading.crop_size
    for count in [1, 3] * 6:
        crops = torch.nn.functional.interpolate(torch.rand(count, 3, 8, 8), size, mode="bilinear")
        assert (there.heatmaps(crops).cpu() - here.heatmaps(crops)).abs().max() < 0.01


def test_values_beyond_float16_are_still_right():
    network, crops = Hourglass(channels=8, depth=1).eval(), torch.rand(2, 3, 32, 32)
    network.stem[0].weight.data *= 1e7
    found = for_inference(deepcopy(network).cuda(), 32)(crops)[-1].cpu()
    wanted = network(crops)[-1]
    assert (found - wanted).abs().max() < 0.02 * wanted.abs().max()


def test_a_denoiser_fetches_its_images_and_returns_them():
    network, images = FFDNet(8, 3).eval(), torch.rand(2, 3, 17, 20)
    found = denoise(deepcopy(network).cuda(), images, [0.2])[0]
    assert torch.allclose(found, denoise(network, images, [0.2])[0], atol=1e-3)
