"""Uncertainty, its calibration into regions, and when the answer is "don't know"."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from matplotlib.path import Path as MplPath
from safetensors.torch import save_file

from noisepose.data.figures import draw_figure
from noisepose.data.load import load_people
from noisepose.errors import InputError
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.evaluation.locate import locate
from noisepose.models.hourglass import Hourglass
from noisepose.noise.gaussian import GDiv, GId
from noisepose.pose.heatmaps import encode
from noisepose.pose.samples import sample_cells
from noisepose.pose.skeleton import MPII
from noisepose.recipes.cut_offs import edge_table
from noisepose.recipes.variations import Variation, observe
from noisepose.uncertainty.calibration import Calibration
from noisepose.uncertainty.conformal import conformal_bound
from noisepose.uncertainty.coverage import ause, cross_fitted, error_when_answering
from noisepose.uncertainty.cues import heatmap_cues, sample_spread, width
from noisepose.uncertainty.observations import Observations
from noisepose.uncertainty.regions import DIRECTIONS, Regions, reach_of
from noisepose.units import to_images


def simulated(count, sigma=0.0, seed=0, side=256.0):
    """Joints whose labels are at the origin. The third is thrice as bad, and does not say so."""
    random, each = np.random.default_rng(seed), np.ones(count)
    confidence = random.uniform(0.1, 1, (count, 3))
    scale = (side / 256 + 20 * sigma) * np.array([1, 1, 3]) / confidence
    joints = random.standard_t(3, (count, 3, 2)) * scale[..., None]
    return Observations(joints, {"confidence": confidence}, side * each, sigma * each, 0 * each)


def fitted(seen, **options):
    return Calibration.fit(seen, np.zeros_like(seen.joints), np.arange(len(seen)), **options)


@pytest.fixture(scope="module")
def calibration():
    return fitted(Observations.joined([simulated(3000), simulated(3000, 0.2, 1)]), bands=2)


def test_samples_follow_the_heights_and_survive_empty_heatmaps():
    heatmaps = torch.zeros(1, 3, 2, 4)
    heatmaps[0, 0, 0, 3], heatmaps[0, 0, 1, 1], heatmaps[0, 0, 0, 0] = 0.6, 0.2, -5
    heatmaps[0, 2] = torch.nan
    points, heights = sample_cells(heatmaps, 4000, torch.Generator().manual_seed(0))
    places, counts = points[0, 0].unique(dim=0, return_counts=True)
    assert places.tolist() == [[-0.25, 0.5], [0.75, -0.5]]
    assert counts[1] / 4000 == pytest.approx(0.75, abs=0.02)
    assert not heights[0, 1:].any() and len(points[0, 1].unique(dim=0)) == 8


def test_the_cues_of_a_gaussian_are_known_and_ignore_other_people():
    points = torch.tensor([[[0.3, -0.2]], [[-0.1, 0.4]]])
    heatmaps = encode(points, torch.ones(2, 1), 48, sigma=2, snap=False)
    deviation = 2 * 2 / 48
    assert np.allclose(sample_spread(heatmaps, points, 4000), 2**0.5 * deviation, rtol=0.04)
    assert np.allclose(width(heatmaps, points), deviation, rtol=1e-3)
    alone, together = heatmap_cues(heatmaps[1:]), heatmap_cues(heatmaps)
    assert all(np.allclose(alone[name], together[name][1:]) for name in alone)


@pytest.mark.parametrize("value", [0, 0.4, -1, torch.nan, torch.inf])
def test_a_flat_heatmap_has_no_cues_and_spoils_no_other(value):
    heatmaps = encode(torch.zeros(1, 2, 2), torch.ones(1, 2), 16)
    heatmaps[0, 1] = value
    assert all(
        np.isnan(cue[0]).tolist() == [False, True] for cue in heatmap_cues(heatmaps).values()
    )


def test_ause_by_hand():
    errors = np.array([3.0, np.nan, 4.0])
    assert error_when_answering(errors, -errors)[[0, 49, 50]] == pytest.approx(
        [12.5**0.5] * 2 + [4]
    )
    assert ause(errors, errors) == 0
    assert ause(errors, -errors) == pytest.approx(0.495 / 12.5**0.5)


def test_copies_of_a_score_add_no_confidence():
    scores = np.arange(9.0)
    for copies in (1, 7):
        repeated = scores.repeat(copies)
        assert conformal_bound(repeated, repeated, [90, 91]).tolist() == [8, np.inf]
    assert conformal_bound(np.r_[scores[:8], np.nan], scores, 90) == np.inf


@pytest.mark.parametrize("coverage", [70, 90])
@pytest.mark.parametrize(("sigma", "side"), [(0, 256), (0.2, 256), (0, 900)])
def test_every_joint_and_the_body_are_covered_as_asked(calibration, coverage, sigma, side):
    regions = calibration.regions(simulated(4000, sigma, 2, side), coverage)
    truth = np.zeros_like(regions.joints)
    assert 100 * regions.hold(truth).mean(0) == pytest.approx([coverage] * 3, abs=3)
    assert 100 * regions.hold_body(truth).mean() > coverage - 1


@pytest.mark.parametrize("body_bound", [0, 1000])
def test_the_outline_holds_the_discs_and_the_body_s_own_bound(calibration, body_bound):
    bounds = calibration.bounds.copy()
    bounds[:, -1] = body_bound
    regions = replace(calibration, bounds=bounds).regions(simulated(20))
    angles = np.linspace(0, 2 * np.pi, 50)
    for person, (joints, radii) in enumerate(zip(regions.joints, regions.radii, strict=True)):
        rims = joints[:, None] + radii[:, None, None] * np.c_[np.cos(angles), np.sin(angles)]
        outline = MplPath(regions.outline(person))
        assert outline.contains_points(
            joints.repeat(50, 0) * 1e-6 + rims.reshape(-1, 2) * (1 - 1e-6)
        ).all()
        assert outline.contains_point(joints[0] + 20 * radii.max()) == bool(body_bound)


@pytest.mark.parametrize(
    ("change", "ratio"), [(lambda c: c, 4), (lambda c: -1000 * np.log(c), 4), (np.ones_like, 1)]
)
def test_a_score_on_any_scale_sizes_the_regions(change, ratio):
    seen = simulated(3000)
    confidence = seen.cues["confidence"]
    scored = replace(seen, cues={"confidence": change(confidence)})
    radii = fitted(scored).regions(scored).radii
    unsure, sure = (np.median(radii[abs(confidence - c) < 0.02]) for c in (0.2, 0.8))
    assert unsure / sure == pytest.approx(ratio, rel=0.3)


def test_a_faint_body_is_answered_only_where_noise_explains_it():
    clean, noisy = simulated(300), simulated(300, 0.2)
    clean.cues["confidence"][:] += 1
    assert fitted(Observations.joined([clean, noisy]), bands=2).regions(noisy[:9]).answered.all()
    regions = fitted(Observations.joined([clean, noisy]), bands=2).regions(simulated(9))
    assert not regions.answered.any() and "fainter" in regions.doubts[0]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"sigma": 0.3}, "noise is stronger"),
        ({"sigma": 0.3, "side": 2000.0}, "noise is stronger"),
        ({"sigma": np.nan}, "could not be estimated"),
        ({"side": 100.0}, "smaller"),
    ],
)
def test_beyond_the_calibrated_range_nothing_is_known(calibration, change, why):
    regions = calibration.regions(simulated(2, **change))
    assert np.isposinf(regions.radii).all() and np.isposinf(regions.reach).all()
    assert why in regions.doubts[0] and regions.outline(0) is None


@pytest.mark.parametrize("confidence", [0, 0.01, np.nan])
def test_one_lost_joint_leaves_the_others_but_not_the_body(calibration, confidence):
    seen = simulated(2)
    seen.cues["confidence"][:] = [[0.9, confidence, 0.9], [0.9] * 3]
    regions = calibration.regions(seen)
    assert regions.answered.tolist() == [[True, False, True], [True] * 3]
    assert regions.body_answered.tolist() == [False, True]
    assert "not found" in regions.doubts[0] and not regions.doubts[1]


def test_few_people_promise_little_and_perfect_ones_no_empty_region():
    seen = simulated(30)
    few = fitted(replace(seen, joints=0 * seen.joints))
    assert (few.regions(seen, 90).radii > 0.1).all() and few.regions(seen, 90).answered.all()
    assert not few.regions(seen, 99).answered.any()
    assert "too few" in few.regions(seen, 99).doubts[0]


def test_a_joint_without_labels_is_said_to_be_left_out():
    seen = simulated(600)
    truth = np.zeros_like(seen.joints)
    truth[:, 2] = np.nan
    regions = Calibration.fit(seen, truth, np.arange(600), bands=1).regions(seen)
    assert regions.answered[0].tolist() == [True, True, False] and regions.body_answered[0]
    assert "had no labels" in regions.doubts[0]


def test_nobody_is_scored_on_their_own_labels():
    seen, groups = simulated(120), np.arange(120) // 2
    truth, moved = np.zeros((2, 120, 3, 2))
    moved[:2] = 500
    before, after = (cross_fitted(seen, labels, groups, bands=1) for labels in (truth, moved))
    assert (before.radii[:2] == after.radii[:2]).all() and (before.radii != after.radii).any()


def test_the_outline_is_the_region_that_is_scored():
    joints = simulated(1).joints
    radii = np.array([[1.0, 5, 2]])
    regions = Regions(90, joints, radii, reach_of(joints, radii), np.array([""]))
    assert np.allclose((regions.outline(0) @ DIRECTIONS).max(0), regions.reach[0])


def test_a_file_serves_its_own_estimator_alone(calibration, tmp_path):
    estimator = Estimator(Hourglass(channels=8, depth=1), MPII, Reading(32))
    estimator.save(tmp_path / "model")
    calibration.save(file := tmp_path / "Zoë's.safetensors", estimator)
    seen, loaded = simulated(9, 0.1), Calibration.load(file, Estimator.load(tmp_path / "model"))
    assert np.array_equal(loaded.regions(seen).radii, calibration.regions(seen).radii)

    retrained = replace(estimator, network=Hourglass(channels=8, depth=1))
    for other in (retrained, replace(estimator, reading=Reading(64)), "an outside hash"):
        with pytest.raises(InputError, match="another estimator"):
            Calibration.load(file, other)
    with pytest.raises(InputError, match="does not hold a noisepose calibration"):
        Calibration.load(tmp_path / "model", estimator)
    save_file({}, file, {"noisepose": json.dumps({"kind": "calibration", "format": 99})})
    with pytest.raises(InputError, match="format 99"):
        Calibration.load(file, estimator)


@pytest.fixture(scope="module")
def shipped():
    return Estimator.shipped()


@pytest.mark.parametrize(("grey", "sigma"), [(0, 0), (0.5, 0), (1, 0), (0.05, 0.02)])
def test_behind_a_covered_lens_the_shipped_model_does_not_know(shipped, grey, sigma):
    blank = torch.full((1, 3, 200, 200), float(grey))
    [image] = GDiv()(blank, sigma, torch.Generator().manual_seed(0))
    seen = Observations.of(locate(shipped, image, [[20, 20, 180, 180]]), image)
    assert not Calibration.shipped(shipped).regions(replace(seen, at_edge=False)).answered.any()


def test_the_shipped_regions_hold_real_joints_and_grow_with_noise(shipped, shared):
    everyone, estimator = load_people(shared / "lsp").people, shipped
    people, variations = (
        everyone[everyone.test][::25],
        [Variation(GDiv(), 0), Variation(GId(), 0.6)],
    )
    seen, truth = zip(
        *(observe(estimator, people[[n]], variations) for n in range(40)), strict=True
    )
    seen, truth = replace(Observations.joined(seen), at_edge=False), np.vstack(truth)
    regions = Calibration.shipped(estimator).regions(seen)
    for rows in (slice(0, None, 2), slice(1, None, 2)):
        assert 0.82 < regions[rows].hold(truth[rows]).sum() / (40 * 14) < 0.97
    assert np.median(regions.radii[1::2]) > 1.2 * np.median(regions.radii[::2])


@pytest.mark.parametrize("edge", range(4))
@pytest.mark.parametrize(
    ("box_gap", "joint_gap", "stops"),
    [(9, 15, False), (0, 40, True), (1, 40, True), (-30, 40, True), (20, 6, True), (20, -6, True)],
)
def test_a_box_or_a_joint_at_any_edge_means_dont_know(calibration, edge, box_gap, joint_gap, stops):
    size, end, axis = np.array([700, 500]), edge // 2, edge % 2
    box, joints = np.array([[200.0, 150], [400, 350]]), np.full((1, 3, 2), 250.0)
    for point, gap in [(box[end], box_gap), (joints[0, 1], joint_gap)]:
        point[axis] = size[axis] - 0.5 - gap if end else gap - 0.5
    frame, cues = torch.zeros(3, 500, 700), {"confidence": np.full((1, 3), 0.9)}
    seen = Observations.in_frame(frame, joints, cues, np.array([256]), box.reshape(1, 4))
    regions = calibration.regions(Observations.joined([simulated(1), seen])[1:])
    assert regions.answered.any() == regions.body_answered[0] == (not stops)
    assert ("frame's edge" in regions.doubts[0]) == stops


def test_real_people_who_are_cut_off_are_stopped_for(shipped, shared):
    everyone = load_people(shared / "lsp").people
    table = edge_table(shipped, Calibration.shipped(shipped), everyone[everyone.test][::100])
    table = table.set_index("box")
    assert table.stopped["clipped"] == table.stopped["past"] == 100
    assert table.stopped["visible"] >= 75 and table.stopped["whole"] <= 30
    assert (table.missed_without.drop("whole") > 30).all()


def test_the_shipped_calibration_s_outline_holds_its_discs(shipped):
    pixels, joints, *_ = draw_figure(0, 23)
    image, joints = to_images(pixels.repeat(2, 0).repeat(2, 1))[0], 2 * joints + 0.5
    located = locate(shipped, image, [[*(joints.min(0) - 4), *(joints.max(0) + 4)]])
    regions = Calibration.shipped(shipped).regions(Observations.of(located, image))
    assert regions.body_answered[0]
    assert (reach_of(regions.joints, regions.radii) <= regions.reach).all()
