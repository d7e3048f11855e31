"""People who are three coloured dots, and estimators that find them by colour."""

import numpy as np
import torch
from label_files import write_json

from noisepose.evaluation.own import CropEstimator, FrameEstimator
from noisepose.images import write_pixels

JOINTS = ["left_hand", "right_hand", "head"]  # red, green and blue
WIDTH, HEIGHT = 96, 64


def write_dots(folder, frames=44, empty=2, joints=JOINTS, name="video{video}_{number:02}.png"):
    """A COCO set with one person a frame, and four frames a video."""
    random, images, annotations = np.random.default_rng(0), [], []
    grid = np.dstack(np.meshgrid(np.arange(WIDTH), np.arange(HEIGHT)))[:, :, None]
    for number in range(frames + empty):
        corner = random.integers(8, [WIDTH - 48, HEIGHT - 48])
        points = corner + random.uniform(2, 38, (3, 2))
        dots = np.exp(-((grid - points) ** 2).sum(3) / 18) * (number < frames)
        file = name.format(video=number // 4, number=number)
        write_pixels(folder / "val" / file, np.uint8(60 + number + 140 * dots))
        images.append({"id": number, "file_name": file, "width": WIDTH, "height": HEIGHT})
        person = {"id": number, "image_id": number, "category_id": 1}
        person |= {"bbox": [*corner.tolist(), 40, 40]}
        person |= {"keypoints": np.c_[points + 0.5, [2] * 3].ravel().tolist()}
        annotations += [person] * (number < frames)
    categories = [{"id": 1, "name": "person", "keypoints": list(joints)}]
    content = {"images": images, "annotations": annotations, "categories": categories}
    write_json(folder / "annotations/person_keypoints_val.json", content)
    return folder


def brightest(images):
    """x, y and brightness of each channel's brightest pixel."""
    peak, index = images.flatten(-2).max(-1)
    return torch.stack([index % images.shape[-1], index // images.shape[-1], peak], -1)


def detect(frame):
    found = brightest(frame)
    return found[None] if found[:, 2].min() > 0.6 else []


def around_dots(frame):
    return [[*(dots.amin(0)[:2] - 8), *(dots.amax(0)[:2] + 8)] for dots in detect(frame)]


heatmaps = CropEstimator(lambda crops: crops, JOINTS, 48, 48)
oblong = CropEstimator(lambda crops: brightest(crops).numpy(), JOINTS, width=36, height=72)
reordered = CropEstimator(lambda crops: crops[:, [2, 0]], ["Head", "LeftHand"], 48, 48)
swapped = CropEstimator(lambda crops: crops[:, [1, 0, 2]], JOINTS, 48, 48)
whole = FrameEstimator(detect, JOINTS)
blind = FrameEstimator(lambda frame: [], JOINTS)
fragile = CropEstimator(lambda crops: crops / (crops.amax() < 0.95), JOINTS, 48, 48)

not_a_number = CropEstimator(lambda crops: crops * torch.nan, JOINTS, 48, 48)
too_few = CropEstimator(lambda crops: crops[:, :2], JOINTS, 48, 48)
transposed = CropEstimator(lambda crops: crops.mT, JOINTS, width=36, height=72)
wordy = CropEstimator(lambda crops: {"keypoints": crops}, JOINTS, 48, 48)
animal = CropEstimator(lambda crops: crops, ["paw", "tail", "snout"], 48, 48)
flat = FrameEstimator(brightest, JOINTS)
ghost = FrameEstimator(lambda frame: np.full((1, 3, 3), np.nan), JOINTS)
