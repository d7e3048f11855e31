"""The person detector: its geometry, its file, and what the shipped one finds."""

from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from skimage import data
from torchvision.ops import box_iou

from noisepose.errors import InputError
from noisepose.models.box_code import assign, decode, encode, grid, overlap
from noisepose.models.person_net import PersonNet
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv
from noisepose.tracking.detector import Detector, reduced
from noisepose.units import to_images

PHOTOGRAPHER = torch.tensor([[0.0, 60, 330, 511]])


@pytest.fixture(scope="module")
def shipped():
    return Detector.shipped()


def test_overlap_is_torchvisions():
    corners = torch.rand(20, 2, generator=generator_for(0))
    boxes = 100 * torch.cat([corners, corners + corners.flip(0)], 1)
    torch.testing.assert_close(overlap(boxes[:, None], boxes), box_iou(boxes, boxes))


def test_people_who_overlap_get_cells_of_their_own():
    cells, people = (
        grid(96, 96),
        torch.tensor([[20.0, 10, 50, 90], [30, 12, 60, 92], [70, 5, 74, 19]]),
    )
    guesses = decode(torch.tensor([0, 0, 1, 1.7]), cells)
    boxes, wanted = assign(guesses, torch.full((len(cells),), 0.01), people, cells)
    assert boxes[wanted > 0].unique(dim=0).tolist() == people.tolist()
    assert 3 <= (wanted > 0).sum() <= 30 and wanted.max() <= 1


def test_onnx_runtime_gives_the_networks_answers_at_any_size():
    network = PersonNet().eval()
    session = Detector.of(network)._session
    for size in [(32, 96), (128, 64)]:
        frames = torch.rand(1, 3, *size)
        (answers,) = session.run(None, {"crops": frames.numpy()})
        np.testing.assert_allclose(answers, network(frames).detach(), atol=1e-4)


@pytest.mark.parametrize("size", [(720, 1280), (1081, 607), (288, 360), (50, 41)])
def test_a_box_comes_back_in_the_frames_pixels(size):
    def run(_, feeds):
        rows, columns = feeds["crops"].shape[2:]
        quarter, cells = (
            torch.tensor([columns / 2, rows / 2, columns, rows]) - 0.5,
            grid(rows, columns),
        )
        return [torch.column_stack([encode(quarter, cells), torch.ones(len(cells))])[None].numpy()]

    detector = Detector(b"")
    vars(detector)["_session"] = SimpleNamespace(run=run)
    (box,) = detector(torch.zeros(3, *size)).boxes
    np.testing.assert_allclose(box + 0.5, np.tile(size[::-1], 2) * [0.5, 0.5, 1, 1], atol=0.01)


def test_reducing_averages_noise_away_in_either_memory_layout():
    frame = GDiv()(torch.full((1, 3, 720, 1280), 0.5), 0.1, generator_for(0))[0]
    planar = reduced(frame.contiguous(), 100_000)
    interleaved = reduced(frame.permute(1, 2, 0).contiguous().permute(2, 0, 1), 100_000)
    torch.testing.assert_close(planar, interleaved)
    assert planar.std() < 0.1 / 2.5


@pytest.mark.parametrize(("sigma", "light"), [(0, 1), (0.3, 1), (0.05, 0.06)])
def test_the_shipped_detector_finds_the_photographer(shipped, sigma, light):
    frame = light * GDiv()(to_images(np.dstack([data.camera()] * 3)), sigma, generator_for(0))[0]
    boxes, scores = shipped(frame)
    assert len(boxes) == 1 and overlap(torch.from_numpy(boxes), PHOTOGRAPHER) > 0.7
    assert shipped.threshold <= scores[0] <= 1


@pytest.mark.parametrize("sigma", [0, 0.1, 0.4])
def test_walls_and_noise_hold_nobody(shipped, sigma):
    brick = to_images(cv2.cvtColor(data.brick(), cv2.COLOR_GRAY2RGB))
    for frame in (brick, 0 * brick, 0 * brick + 1):
        boxes, scores = shipped(GDiv()(frame, sigma, generator_for(0))[0])
        assert boxes.shape == (0, 4) and scores.shape == (0,)


@pytest.mark.parametrize("size", [(1, 1), (3, 2000), (2000, 3), (33, 47)])
def test_boxes_stay_inside_a_frame_of_any_size(shipped, size):
    boxes, scores = shipped(torch.rand(3, *size, generator=generator_for(0)), threshold=0)
    assert len(boxes) and (np.diff(scores) <= 0).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    assert (boxes[:, :2] >= -0.5).all() and (boxes[:, 2:] <= np.array(size[::-1]) - 0.5).all()


def test_a_saved_detector_keeps_its_settings_and_its_answers(shipped, tmp_path):
    changed, frame = replace(shipped, threshold=0.1, pixels=50_000), to_images(data.astronaut())[0]
    changed.save(tmp_path / "detector.safetensors")
    loaded = Detector.load(tmp_path / "detector.safetensors")
    assert repr(loaded) == "Detector(threshold=0.1, pixels=50000)"
    np.testing.assert_array_equal(loaded(frame).boxes, changed(frame).boxes)


@pytest.mark.parametrize(
    ("frame", "threshold", "message"),
    [
        (torch.zeros(40, 40, 3), None, r"\(3, H, W\)"),
        (np.zeros((3, 40, 40)), None, "not ndarray"),
        (torch.zeros(3, 0, 40), None, r"\(3, 0, 40\)"),
        (torch.zeros(3, 40, 40, dtype=torch.uint8), None, "float32"),
        (torch.full((3, 40, 40), 255.0), None, "scale 0..1"),
        (torch.full((3, 40, 40), torch.nan), None, "finite"),
        (torch.zeros(3, 40, 40), 50, "threshold"),
    ],
)
def test_bad_input_is_refused(shipped, frame, threshold, message):
    with pytest.raises(InputError, match=message):
        shipped(frame, threshold)
