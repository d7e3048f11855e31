"""How the detector is made, on drawn pictures."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data

from noisepose.errors import InputError
from noisepose.models.box_code import decode, grid, overlap
from noisepose.models.person_net import PersonNet
from noisepose.recipes import detector, detector_export, detector_scores
from noisepose.recipes.detector_counts import Case
from noisepose.recipes.detector_labels import BoxedPhoto, read_photos, write_labels
from noisepose.recipes.detector_scenes import Composer, Scenes, pasted, view
from noisepose.recipes.detector_sources import Original, lsp, no_boxes, pennfudan
from noisepose.tracking.detector import Detections, Detector
from noisepose.units import to_images


def drawn():
    """A white ellipse stands for a person."""
    pixels = np.zeros((300, 400, 3), np.uint8)
    cv2.ellipse(pixels, (100, 150), (25, 60), 0, 0, 360, (255, 255, 255), -1)
    return BoxedPhoto(pixels, np.float32([[74.5, 89.5, 125.5, 210.5]]), no_boxes(), no_boxes())


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder, pixels = tmp_path_factory.mktemp("sources"), drawn().pixels
    files = {f"PennFudanPed/PNGImages/{i}.png": pixels for i in range(8)}
    files |= {f"PennFudanPed/PedMasks/{i}_mask.png": pixels[..., 0] // 255 for i in range(8)}
    files |= {f"stamps/animals/{i}.png": np.full((20, 30, 4), 200, np.uint8) for i in range(8)}
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(content).save(folder / name)
    write_labels(pennfudan(folder), lambda _: np.zeros((0, 6)), folder / "photos/pennfudan")
    return folder


def test_labels_follow_a_reduced_photo_and_are_made_once(tmp_path):
    boxes, asked = np.float32([[99.5, 199.5, 299.5, 599.5]]), []
    originals = [Original("a", np.zeros((720, 1280, 3), np.uint8), False, boxes)]

    def teacher(pixels):
        asked.append(pixels.shape)
        return np.float32([[400, 0, 450, 90, 0.99, 0], [500, 0, 600, 90, 0, 0.9]])

    for _ in range(2):
        write_labels(originals, teacher, tmp_path / "mpii")
    (photo,) = read_photos(tmp_path, held_out=False)["mpii"]
    assert asked == [(360, 640, 3)] == [photo.pixels.shape]
    assert photo.people.tolist() == [[400, 0, 450, 90], [49.5, 99.5, 149.5, 299.5]]
    assert photo.things.tolist() == [[500, 0, 600, 90]]
    with pytest.raises(InputError, match="no photos"):
        read_photos(tmp_path, held_out=True)


def test_lsps_test_half_is_left_out(shared):
    held_out = {original.name: original.held_out for original in lsp(shared)}
    assert max(held_out) == "im1000" and sum(held_out.values()) == 125


def test_a_views_box_follows_its_person():
    random, fits = np.random.default_rng(0), []
    for _ in range(100):
        seen = view(drawn(), 96, 80, random)
        white = np.argwhere(seen.pixels[..., 0] > 127)[:, ::-1]
        if len(seen.people):
            outline = np.hstack([white.min(0) - 0.5, white.max(0) + 0.5])
            fits.append(overlap(torch.tensor(outline), torch.tensor(seen.people[0])))
        else:
            assert len(seen.unsure) or not len(white)
    assert len(fits) > 50 and np.median(fits) > 0.93 and min(fits) > 0.7


def test_a_thing_gets_no_box_and_can_hide_a_person():
    thing, random = np.full((9, 9, 4), 255, np.uint8), np.random.default_rng(0)
    legs = pasted(drawn(), thing, np.float32([60, 170, 140, 230]), False, random)
    whole = pasted(drawn(), thing, np.float32([60, 80, 140, 230]), False, random)
    assert legs.people.tolist() == whole.unsure.tolist() == drawn().people.tolist()
    assert len(legs.unsure) == len(whole.people) == 0


def test_a_batch_depends_on_its_step_alone(sources):
    scenes = replace(detector.composer(sources, sources / "photos", False), side=64)
    first, other, again = scenes(3), scenes(4), scenes(3)
    torch.testing.assert_close(first, again, equal_nan=True, rtol=0, atol=0)
    assert len(scenes) == 7 and not torch.equal(first.images, other.images)


def test_an_unsure_person_is_neither_rewarded_nor_punished():
    cells, box = grid(32, 32), torch.tensor([[[4.0, 2, 16, 30]]])
    found = torch.cat([box.expand(1, 10, 4), (box + 20).expand(1, 11, 4)], 1)
    batch = Scenes(torch.zeros(1, 3, 32, 32), torch.nan * box, box)
    _, wanted, counts = detector.targets(found, torch.ones(1, 21), batch, cells)
    assert wanted.sum() == 0 and counts.tolist() == [[0] * 10 + [1] * 11]


def test_the_loss_teaches_where_a_person_is():
    cells, box = grid(64, 64), torch.tensor([[[10.0, 8, 30, 58]]])
    answers = torch.tensor([0, 0, 1, 1.7, -4.6]).repeat(1, len(cells), 1).requires_grad_()
    batch = Scenes(torch.zeros(1, 3, 64, 64), box, torch.nan * box)
    optimiser = torch.optim.Adam([answers], 0.05)
    for _ in range(200):
        optimiser.zero_grad()
        detector.FindPeople([]).loss(lambda _: answers, batch).backward()
        optimiser.step()
    found = decode(answers[0, :, :4], cells)[answers[0, :, 4] > 0]
    assert len(found) and overlap(found, box[0]).min() > 0.8


def test_the_commands_make_a_detector(sources, tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(detector, "pretrained", lambda _: PersonNet())
    monkeypatch.setattr(detector, "Composer", lambda *parts: Composer(*parts, size=2, side=64))
    monkeypatch.setattr(detector, "SCHEDULE", replace(detector.SCHEDULE, validations=1))
    inputs, file = [str(sources), str(sources / "photos")], tmp_path / "detector.safetensors"
    detector.main([*inputs, "backbone", str(tmp_path), "--steps", "2"])
    detector_export.main(
        [*inputs, str(tmp_path / "trained.safetensors"), str(file), "--pictures=2"]
    )
    assert file.stat().st_size < 2.5e6
    assert len(Detector.load(file)(to_images(drawn().pixels)[0], threshold=0).boxes)


def test_the_threshold_lets_two_pictures_in_a_hundred_through():
    empty = [Case("", np.full((64, 64, 3), level, np.uint8)) for level in range(100, 200)]

    def brightness(frame, threshold):
        return Detections(no_boxes(), frame.median()[None].numpy())

    threshold = detector_export.lowest_threshold(brightness, empty)
    assert 197 / 255 < threshold < 0.81


def test_the_peer_is_read_rightly(shared):
    boxes, _ = detector_scores.yolox(shared / "peers/yolox_nano.onnx")(
        to_images(data.astronaut())[0]
    )
    assert overlap(torch.from_numpy(boxes[0]), torch.tensor([20.0, 15, 365, 511])) > 0.85
