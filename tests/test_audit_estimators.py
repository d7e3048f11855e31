"""Functions, ONNX files and denoisers as an audit takes them."""

import json

import numpy as np
import onnx
import pytest
import torch
from dots import JOINTS, brightest
from onnx import TensorProto, helper

from noisepose.audits.fine_tuning import adapted
from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.evaluation.onnx_files import export_onnx, load_onnx
from noisepose.models.hourglass import Hourglass
from noisepose.noise.draws import generator_for
from noisepose.pose.skeleton import MPII, Skeleton

USAGE = {"joints": JOINTS, "layout": "NCHW", "channels": "RGB", "white": 1, "output": "heatmaps"}


def write_onnx(folder, shape, usage, dtype=TensorProto.FLOAT, constant=None):
    """A network that returns its input, or else a constant."""
    node = helper.make_node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)
    if constant is not None:
        value = onnx.numpy_helper.from_array(np.float32(constant))
        node = helper.make_node("Constant", [], ["y"], value=value)
    ports = [helper.make_tensor_value_info("x", dtype, shape)]
    results = [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)]
    graph = helper.make_graph([node], "pose", ports, results)
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "pose.onnx")
    if usage is not None:
        (folder / "pose.json").write_text(json.dumps(USAGE | usage), encoding="utf-8-sig")
    return folder / "pose.onnx"


@pytest.mark.parametrize(
    ("shape", "usage", "dtype", "peak"),
    [
        ([1, 3, 16, 12], {"mean": [0.5] * 3, "std": [0.25] * 3}, TensorProto.FLOAT, 2),
        ([2, 16, 12, 3], {"layout": "NHWC", "white": 255}, TensorProto.UINT8, 255),
        (["N", 3, "H", "W"], {"width": 12, "height": 16}, TensorProto.FLOAT16, 1),
        ([1, 3, 16, 12], {"channels": "BGR"}, TensorProto.FLOAT, 1),
    ],
)
def test_an_onnx_file_is_fed_as_it_states(tmp_path, shape, usage, dtype, peak):
    crops = torch.rand(3, 3, 16, 12, generator=generator_for(0)) ** 9
    crops = (crops == crops.amax((2, 3), keepdim=True)).float()
    points, peaks = load_onnx(write_onnx(tmp_path, shape, usage, dtype))(crops)
    wanted = brightest(crops.flip(1) if "channels" in usage else crops)[..., :2]
    assert torch.allclose(points * 8 + torch.tensor([5.5, 7.5]), wanted, atol=1e-4)
    assert (peaks == peak).all()


@pytest.mark.parametrize(
    ("usage", "constant"),
    [
        ({"output": "pixels"}, [[[8.5, 3.5, 0.25]] * 3]),
        ({"output": "fractions", "order": "yx"}, [[[[0.25, 0.75, 0.25]] * 3]]),
    ],
)
def test_an_onnx_file_may_return_coordinates(tmp_path, usage, constant):
    estimator = load_onnx(write_onnx(tmp_path, [1, 3, 16, 12], usage, constant=constant))
    points, confidence = estimator(torch.zeros(2, 3, 16, 12))
    assert points.tolist() == [[[3 / 8, -4 / 8]] * 3] * 2
    assert (confidence == 0.25).all()


@pytest.mark.parametrize(
    ("shape", "usage", "message"),
    [
        ([1, 3, 8, 8], None, "State in .*pose.json: joints, layout, channels, white, output"),
        ([1, 3, 8, 8], {"layout": "NHWC"}, "unlike its stated layout"),
        ([1, 3, 8, 8], {"chanels": "RGB"}, "pose.json: chanels"),
        ([1, 3, 8, 8], {"output_name": "z"}, "Unknown output"),
        ([1, 3, 8, 8], {"output": "pixels"}, r"shape \(1, 3, 8, 8\), unlike pixels"),
        ([1, 3, "H", "W"], {}, "State `width` and `height`"),
        ([1, 192], {}, "one batch of images"),
    ],
)
def test_faults_of_an_onnx_file_are_named(tmp_path, shape, usage, message):
    with pytest.raises(InputError, match=message):
        load_onnx(write_onnx(tmp_path, shape, usage))(torch.zeros(1, 3, 8, 8))


@pytest.fixture(scope="module")
def ours():
    torch.manual_seed(0)
    network = Hourglass(channels=8, depth=1).eval()
    return Estimator(network, MPII, Reading(32, antialias=False, flip_test=True, refine=True))


def test_an_exported_model_finds_the_same_joints(tmp_path, ours):
    export_onnx(ours, tmp_path / "pose.onnx")
    exported, crops = load_onnx(tmp_path / "pose.onnx"), torch.rand(3, 3, 32, 32)
    assert (exported.skeleton.joints, exported.reading.cut) == (MPII.joints, ours.reading.cut)
    for found, wanted in zip(exported(crops), ours(crops), strict=True):
        assert torch.allclose(found, wanted, atol=1e-4)


def test_adapting_to_reordered_joints_only_reorders_the_heatmaps(ours):
    other, crops = adapted(ours, Skeleton("mine", MPII.joints[::-1])), torch.rand(1, 3, 32, 32)
    assert torch.allclose(other.network(crops)[-1].flip(1), ours.network(crops)[-1], atol=1e-5)


@pytest.mark.parametrize(
    ("grid", "cell_of"),
    [
        ("centred", lambda x, w: (x - 1.5) / 4),
        ("msra", lambda x, w: x / 4),
        ("udp", lambda x, w: x * (w / 4 - 1) / (w - 1)),
    ],
)
def test_perfect_heatmaps_give_perfect_joints_on_each_grid(tmp_path, grid, cell_of):
    x, y = 141.3, 60.8
    across, down = (
        np.exp(-((np.arange(w // 4) - cell_of(at, w)) ** 2) / 8) for at, w in [(x, 192), (y, 256)]
    )
    heatmaps = np.tile(np.outer(down, across), (1, 3, 1, 1))
    estimator = load_onnx(write_onnx(tmp_path, [1, 3, 256, 192], {"grid": grid}, constant=heatmaps))
    points, _ = estimator(torch.zeros(1, 3, 256, 192))
    assert (points[0, 0] * 128 + torch.tensor([95.5, 127.5])).tolist() == pytest.approx(
        [x, y], abs=0.01
    )

    unstated = load_onnx(write_onnx(tmp_path, [1, 3, 256, 192], {}, constant=heatmaps))
    with pytest.raises(InputError, match="state their `grid`"):
        unstated(torch.zeros(1, 3, 256, 192))


def test_an_export_from_before_grids_were_stated_is_centred(tmp_path, ours):
    export_onnx(ours, path := tmp_path / "pose.onnx")
    model = onnx.load(path)
    usage = json.loads(model.metadata_props[0].value)
    del usage["grid"]
    helper.set_model_props(model, {"noisepose": json.dumps(usage)})
    onnx.save(model, path)
    assert load_onnx(path).grid == "centred"


def test_external_weights_are_in_the_fingerprint(tmp_path):
    path = write_onnx(tmp_path, [1, 3, 16, 12], {}, constant=np.ones((1, 3, 16, 12)))
    outside = {"location": "weights.bin", "size_threshold": 0, "convert_attribute": True}
    onnx.save(onnx.load(path), path, save_as_external_data=True, **outside)
    before = load_onnx(path).fingerprint
    assert load_onnx(path).fingerprint == before
    (tmp_path / "weights.bin").write_bytes(np.zeros((3, 16, 12), np.float32).tobytes())
    assert load_onnx(path).fingerprint != before
