"""Geometry is tested in pixels, since PCKh cannot see half of one."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from noisepose.data.people import People
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.images import write_pixels
from noisepose.pose.crops import cropper, to_box, to_frame
from noisepose.pose.heatmaps import decode, encode
from noisepose.pose.skeleton import Skeleton
from noisepose.training.batches import Batches
from noisepose.training.patches import Patches, write_patches
from noisepose.training.settings import Augmentation
from noisepose.units import to_pixels

seeded = settings(derandomize=True, deadline=None, max_examples=30, database=None)
HANDS = Skeleton("hands", ("left_hand", "right_hand", "head"))


def spots(joints, spread):
    """A 320 x 240 frame with a spot at each of three joints, one in each channel."""
    y, x = torch.meshgrid(torch.arange(240.0), torch.arange(320.0), indexing="ij")
    return torch.stack(
        [torch.exp(-((x - a) ** 2 + (y - b) ** 2) / 2 / spread**2) for a, b in joints]
    )


def centroids(crop):
    """Each channel's centre of mass, in box coordinates."""
    steps = (torch.arange(crop.shape[-1]) + 0.5) * 2 / crop.shape[-1] - 1
    moments = torch.stack([crop.sum(1) @ steps, crop.sum(2) @ steps], 1)
    return (moments / crop.sum((1, 2))[:, None]).numpy()


def person(folder, centre, side, skeleton=HANDS):
    joints = np.float32(centre) + np.float32([[0.12, 0.05], [-0.1, 0.08], [0.02, -0.13]]) * side
    write_pixels(folder / "spots.png", to_pixels(spots(joints, side / 32)))
    columns = ["spots.png"], [joints], [[True] * 3], np.float32([centre]), np.float32([side])
    return People(skeleton, folder, *map(np.array, columns), np.ones(1), np.zeros(1, bool))


@seeded
@given(st.floats(100, 220), st.floats(90, 150), st.floats(40, 260), st.booleans())
def test_a_crop_shows_a_point_where_to_box_says(x, y, side, antialias):
    centre, sides = np.array([[x, y]]), np.array([side])
    joints = centre + np.array([[0.12, 0.05], [-0.1, 0.08], [0.02, -0.13]]) * side
    crop = cropper((320, 240), centre[0], side, 64, antialias)(spots(joints, side / 32))
    found = to_frame(centroids(crop)[None], centre, sides)
    assert abs(found - joints).max() < 0.1
    assert abs(to_box(found, centre, sides) - centroids(crop)).max() < 1e-5


def test_a_crop_at_the_frames_scale_is_a_copy_padded_with_black():
    frame = torch.rand(3, 20, 30)
    crop = cropper((30, 20), np.array([3.5, 3.5]), 16, 16)(frame)
    assert crop[:, 4:, 4:].equal(frame[:, :12, :12])
    assert not crop[:, :4].any() and not crop[:, :, :4].any()


@seeded
@given(st.floats(-0.85, 0.85), st.floats(-0.85, 0.85), st.sampled_from([16, 32, 64]))
def test_heatmaps_round_trip(x, y, cells):
    points, labelled = torch.tensor([[[x, y]]]), torch.ones(1, 1, dtype=torch.bool)
    plain, peak = decode(encode(points, labelled, cells))
    refined, _ = decode(encode(points, labelled, cells, snap=False), refine=True)
    assert peak == 1
    assert (plain - points).abs().max() * cells / 2 <= 0.5001
    assert (refined - points).abs().max() * cells / 2 < 0.001


@pytest.mark.parametrize("refine", [False, True])
def test_flat_and_broken_heatmaps(refine):
    heatmaps = torch.zeros(1, 2, 8, 8)
    heatmaps[0, 1, 3, 3] = torch.nan
    points, peaks = decode(heatmaps, refine)
    assert points[0, 0].isfinite().all() and peaks[0, 0] == 0
    assert points[0, 1].isnan().all()


@seeded
@given(st.floats(110, 210), st.floats(100, 140), st.floats(40, 230), st.integers(0, 99))
def test_augmented_joints_stay_on_their_pixels(tmp_path_factory, x, y, side, seed):
    folder, augmentation = tmp_path_factory.mktemp("spots"), Augmentation(shift=0.05)
    people = person(folder, (x, y), side)
    write_patches(folder, people, 64, augmentation.reach)
    batch = Batches(Patches(people, [folder]), 64, 8, augmentation, seed=seed)(0)
    for image, points in zip(batch.images, batch.points.numpy(), strict=True):
        found = centroids(image)
        flipped = found[0, 0] < found[1, 0]
        # In a mirror the spot of the left hand is a right hand.
        assert abs(found[[1, 0, 2] if flipped else [0, 1, 2]] - points).max() * 32 < 0.1


@pytest.mark.parametrize(("joints", "flips"), [(HANDS.joints, True), (("left_a", "b", "c"), False)])
def test_only_a_skeleton_with_pairs_is_flipped(tmp_path, joints, flips):
    people = person(tmp_path, (160, 120), 100, replace(HANDS, joints=joints))
    write_patches(tmp_path, people, 32, 1.8)
    images = Batches(Patches(people, [tmp_path]), 32, 16, Augmentation())(0).images
    assert any(centroids(image)[0, 0] < centroids(image)[1, 0] for image in images) == flips


@pytest.mark.parametrize("side", [50, 150.7, 400])
def test_a_plain_training_crop_is_the_test_crop(tmp_path, side):
    people, frame = person(tmp_path, (140.3, 101.6), side), torch.rand(3, 240, 320)
    write_pixels(tmp_path / "spots.png", to_pixels(frame))
    write_patches(tmp_path, people, 64, 1.7)
    trained = Batches(Patches(people, [tmp_path]), 64, 1, Augmentation(0, 0, False))(0).images[0]
    tested = cropper((320, 240), people.centre[0], side, 64)(frame)
    levels = 1.1 if cv2.getVersionMajor() > 4 else 4  # OpenCV 4 warps in steps of 1/32 pixel
    assert (trained - tested).abs().max() < levels / 255


def test_the_flip_test_moves_no_joint():
    class FindsSpots(nn.Module):
        def forward(self, crops):  # as a real network, it calls the hand on the right the left one
            heatmaps = nn.functional.avg_pool2d(crops, 4)
            return heatmaps[:, [1, 0, 2]] if centroids(crops[0])[0, 0] < 0 else heatmaps

    joints = np.array([[172.3, 125.1], [150.8, 128.4], [162, 107.7]])
    crop = cropper((320, 240), np.array([160, 120]), 100, 64)(spots(joints, 6))[None]
    points, _ = Estimator(FindsSpots(), HANDS, Reading(64, flip_test=True, refine=True))(crop)
    found = to_frame(points.numpy(), np.array([[160, 120]]), np.array([100]))
    assert abs(found - joints).max() < 0.1
