"""From recorded poses and simulated heatmaps to a keep-out zone."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from noisepose.data.figures import draw_figure, write_figures
from noisepose.data.formats.mocap import read_mocap
from noisepose.data.load import load_people
from noisepose.errors import InputError
from noisepose.evaluation.conditions import Condition
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.models.diffpose import DiffPose, Regressor, Size
from noisepose.noise.draws import generator_for
from noisepose.noise.gaussian import GDiv
from noisepose.pose.heatmaps import encode
from noisepose.pose.skeleton import COCO, MPII
from noisepose.pose.views import TREE, mirrored, vary, view, with_midpoints
from noisepose.safety.keep_out import THICKNESS, Margins, margin_needed
from noisepose.safety.lifter import SHIPPED, Lifter
from noisepose.safety.lifter_scores import aligned_mpjpe, calibrate, measure, over_clips
from noisepose.safety.lifter_training import LiftPoses, ViewBatches, Views, swap_and_turn
from noisepose.safety.simulation import HeatmapLibrary, collect_heatmaps
from noisepose.uncertainty.calibration import Range
from noisepose.units import to_images

TINY = Size(width=8, layers=1, condition=16, hidden=16)
POSES = with_midpoints(0.3 * torch.randn(40, 16, 3, generator=generator_for("poses")))


class Brightness(torch.nn.Conv2d):
    """Every joint's heatmap is the crop's brightness, times `gain`."""

    def __init__(self, gain=1.0):
        super().__init__(3, 16, 1, bias=False)
        torch.nn.init.constant_(self.weight, gain / 3)


def estimator(gain=1.0, skeleton=MPII, size=16):
    return Estimator(Brightness(gain), skeleton, Reading(size))


@pytest.fixture(scope="module")
def lifter():
    return Lifter(DiffPose(TINY).eval(), Margins((0.1, 0.3), (0.05, 0.15)), count=3)


@pytest.fixture(scope="module")
def shipped():
    return Estimator.shipped()


def test_the_recordings_are_read_in_metres_and_split_by_clip(shared):
    path = shared / "cmu_mocap" / "cmu_mocap_20hz.npz"
    validation, test = read_mocap(path, "val"), read_mocap(path, "test")
    assert (len(validation.poses), len(test.poses)) == (4298, 6643)
    assert not {*validation.clip} & {*test.clip}
    thighs = np.linalg.norm(test.poses[:, 2] - test.poses[:, 1], axis=1)
    assert 0.37 < thighs.min() < thighs.max() < 0.49
    with pytest.raises(InputError, match="Unknown split 'valid'"):
        read_mocap(path, "valid")


@pytest.mark.parametrize("content", [None, b"", b"text", b"PK\x03\x04 cut short"])
def test_a_file_that_is_no_recording_is_named(tmp_path, content):
    if content is not None:
        (tmp_path / "walk.npz").write_bytes(content)
    with pytest.raises(InputError, match=r"walk\.npz"):
        read_mocap(tmp_path / "walk.npz", "train")


def test_a_recording_must_be_in_millimetres(tmp_path):
    file, rest = tmp_path / "walk.npz", {"clip": [0], "clip_split": [b"train"]}
    joints = np.linspace(0, 1700, 48).reshape(1, 16, 3)
    np.savez(file, joints_mm=joints, mpii_from_joints=np.eye(16), **rest)
    assert read_mocap(file, "train").poses.max() == pytest.approx(1.7)
    np.savez(file, joints_mm=joints / 1000, mpii_from_joints=np.eye(16), **rest)
    with pytest.raises(InputError, match="millimetres"):
        read_mocap(file, "train")


def test_a_view_is_the_pose_or_its_mirror_image_with_sides_swapped():
    seen, _ = view(POSES, generator_for(0), 1.4, roll=4.0)
    same, swapped = (aligned_mpjpe(seen, poses) < 1e-4 for poses in (POSES, mirrored(POSES)))
    assert (same ^ swapped).all() and same.any() and swapped.any()
    assert not seen[:, 6].any()


def test_the_camera_is_upright_and_looks_down():
    standing = torch.zeros(40, 16, 3)
    standing[:, 9, 1], standing[:, 0, 1] = 0.8, -0.8
    seen, points = view(standing, generator_for(0), 1.4)
    assert torch.allclose(points[:, 9, 1], torch.tensor(-1 / 1.4))  # the head is at the top
    assert (seen[:, 9, 2] <= 0).all()  # and nearer than the pelvis
    assert (points[:, 6, 1] > 0).all()  # so that the upper half looks longer


def test_varied_limbs_change_alike_on_both_sides():
    varied = vary(POSES, generator_for(0))
    ratios = {
        child: (varied[:, child] - varied[:, parent]).norm(dim=1)
        / (POSES[:, child] - POSES[:, parent]).norm(dim=1)
        for child, parent in TREE
    }
    assert torch.allclose(ratios[10], ratios[15], atol=1e-4)
    assert 0.88 <= ratios[10].min() < 0.95 < 1.05 < ratios[10].max() <= 1.12


def test_a_batch_depends_on_the_step_alone():
    batches = ViewBatches(POSES, 4)
    assert torch.equal(batches(3).points, ViewBatches(POSES, 4)(3).points)
    assert not torch.equal(batches(3).points, batches(4).points)


def test_simulated_heatmaps_keep_the_nearest_person_s_errors():
    labels, errors = torch.randn(3, 16, 2), torch.randn(3, 2, 2, 16, 5, 2) / 10
    places = labels[:, None, None, :, None] + errors
    pools = torch.cat([places, torch.rand(3, 2, 2, 16, 5, 1)], 5)
    library = HeatmapLibrary(labels, pools, torch.arange(6.0).view(3, 2)).with_mirrors()
    points = torch.cat([labels[[2]], mirrored(labels[[1]])]) + 0.05
    found, levels = library.simulate(
        points, torch.tensor([1, 0]), torch.tensor([0, 1]), generator_for(0)
    )
    wanted = torch.cat([errors[[2], 1, 0], mirrored(errors[[1], 0, 1])])
    assert torch.allclose(found[..., :2] - points[:, :, None], wanted, atol=1e-5)
    assert torch.equal(found[0, ..., 2], pools[2, 1, 0, ..., 2]) and levels.tolist() == [4, 3]


def test_augmenting_turns_heatmaps_about_their_joints_and_swaps_a_quarter():
    torch.manual_seed(0)
    points = torch.rand(500, 16, 2)
    own, other = (torch.cat([points + gap, torch.ones(500, 16, 1)], 2) for gap in (0.0, 1.0))
    offsets = swap_and_turn(own[:, :, None], other[:, :, None], points)[:, :, 0, :2] - points
    swapped = offsets.norm(dim=2) > 1e-5
    assert abs(swapped.float().mean() - 0.25) < 0.03 and offsets[swapped].std() > 0.5
    assert torch.allclose(offsets[swapped].norm(dim=1), torch.tensor(2**0.5), atol=1e-5)


def test_a_library_keeps_people_estimators_and_conditions_apart(tmp_path):
    write_figures(tmp_path, train=2, test=1)
    people, both = load_people(tmp_path).people, [estimator(), estimator(0.0, size=24)]
    conditions = [Condition(GDiv(), 0.0), Condition(GDiv(), 0.3)]
    library, alone = (collect_heatmaps(both, some, conditions) for some in (people, people[[1]]))
    peaks = library.pools[..., 0, 2]
    assert peaks.shape == (3, 2, 2, 16) and peaks[:, 0].all() and not peaks[:, 1].any()
    assert torch.equal(peaks[1], alone.pools[0, ..., 0, 2])
    assert (library.levels[:, 0] < 0.1).all() and ((library.levels[:, 1] - 0.3).abs() < 0.05).all()
    with pytest.raises(InputError, match="label for every joint"):
        collect_heatmaps(both, replace(people, labelled=~people.labelled), conditions)


@pytest.mark.parametrize("build", [DiffPose, Regressor])
def test_the_loss_never_reads_a_value_or_leaves_its_device(build):
    shapes = (9, 16, 2), (9, 2, 3, 16, 8, 3), (9, 3)
    library = HeatmapLibrary(*(torch.empty(shape, device="meta") for shape in shapes))
    batch = Views(*(part.to("meta") for part in ViewBatches(POSES, 4)(0)))
    assert LiftPoses(library, library, batch).loss(build(TINY).to("meta"), batch).is_meta


def test_a_margin_must_hold_the_bones_between_the_joints():
    truth, hypotheses = torch.zeros(1, 16, 3), torch.zeros(1, 2, 16, 3)
    truth[0, 10:12] = torch.tensor([[0.0, 1, 0], [1, 0, 0]])  # a forearm between two rays
    hypotheses[0, 0, 9], hypotheses[0, 1, 9] = truth[0, 10], truth[0, 11]
    assert margin_needed(hypotheses, truth) == pytest.approx(0.5)


def test_the_margin_is_the_conformal_rank_of_the_worst_kind_of_noise():
    needed = torch.cat([torch.arange(1.0, 21), torch.arange(1.0, 21) / 2])
    margins = Margins.fit((0.1, 0.2), torch.zeros(40), needed, torch.arange(40) // 20)
    assert margins.metres == (19, math.inf)  # ceil(21 x 0.9), and a band without frames
    assert Margins.fit((0.1,), torch.zeros(8), needed[:8], torch.zeros(8)).at(0) == math.inf
    assert margins.at(0.1) == 19 and margins.at(math.nan) == Margins().at(0) == math.inf


def test_a_zone_holds_its_hypotheses_and_grows_with_the_noise(lifter):
    heatmaps = encode(torch.zeros(1, 16, 2), torch.ones(1, 16), 24)[0]
    calm, noisy = (lifter.zone(heatmaps, sigma) for sigma in (0.05, 0.2))
    assert (calm.radius, noisy.radius) == (0.05 + THICKNESS, 0.15 + THICKNESS)
    assert torch.allclose(calm.clearance(calm.poses), torch.tensor(-calm.radius), atol=1e-5)
    assert calm.widened(0.5).volume(512) > calm.volume(512) > 0
    for bad in (-0.1, math.nan):
        with pytest.raises(InputError, match="widened"):
            calm.widened(bad)
    with pytest.raises(InputError, match="finite"):
        calm.clearance(torch.tensor([0, math.nan, 0]))


@pytest.mark.parametrize(
    ("gain", "sigma", "boxes", "reason"),
    [
        (1, 0, [], "Nobody"),
        (1, 0, None, "Nobody"),
        (1, 0, np.zeros((0, 4)), "Nobody"),
        (0, 0, [[8, 8, 56, 56]], "empty"),
        (math.nan, 0, [[8, 8, 56, 56]], "not finite"),
        (1, 0.6, [[8, 8, 56, 56]], "no calibration"),
    ],
)
def test_without_an_answer_the_zone_is_everywhere(lifter, gain, sigma, boxes, reason):
    image = GDiv()(torch.full((1, 3, 64, 64), 0.5), sigma, generator_for(0))[0]
    (zone,) = lifter.zones(estimator(gain), image, boxes, within=Range())
    assert zone.must_stop and reason in zone.reason and zone.volume() == math.inf
    assert zone.widened(1).clearance(torch.tensor([1e6, 0, 0])) < 0


def test_each_box_gets_a_zone_and_other_estimators_are_refused(lifter):
    image, boxes = torch.full((3, 99, 99), 0.5), [[28, 28, 50, 76], [50, 28, 76, 76]]
    image[:, 44:56, 44:56] = 0.9
    zones = lifter.zones(estimator(), image, boxes, within=Range())
    assert [zone.must_stop for zone in zones] == [False] * 2
    with pytest.raises(InputError, match="An audit of this one"):
        lifter.zones(estimator(), image, boxes)
    with pytest.raises(InputError, match="four numbers"):
        lifter.zones(estimator(), image, [[1, 2], [3]], within=Range())
    calibrated = replace(lifter, estimator=estimator().fingerprint)
    assert len(calibrated.zones(estimator(), image, boxes, within=Range())) == 2
    with pytest.raises(InputError, match="another estimator"):
        calibrated.zones(estimator(0.5), image, boxes)
    with pytest.raises(InputError, match="COCO"):
        lifter.zones(estimator(skeleton=COCO), image, boxes)
    with pytest.raises(InputError, match=r"\(1, 17, 8, 8\)"):
        lifter(torch.rand(1, 17, 8, 8))


@pytest.mark.parametrize("network", [DiffPose(TINY), DiffPose(TINY, "noise"), Regressor(TINY)])
def test_a_saved_lifter_draws_the_same_poses(tmp_path, network):
    saved = Lifter(network.half().float(), Margins((0.1, 0.2), (0.3, math.inf), 80), count=2)
    saved.save(tmp_path / "lifter.safetensors")
    loaded, heatmaps = Lifter.load(tmp_path / "lifter.safetensors"), torch.rand(1, 16, 8, 8)
    assert loaded.margins == saved.margins
    assert torch.equal(loaded(heatmaps, generator_for(0)), saved(heatmaps, generator_for(0)))


def test_a_stop_counts_neither_in_calibration_nor_as_covered():
    pools, truth = torch.rand(40, 16, 2, 3) + 0.1, POSES.clone()
    pools[:10, 3, :, 2], truth[:10] = 0, 99
    levels = (torch.arange(40) >= 35).float()
    lifter = Lifter(Regressor(replace(TINY, samples=1)).eval(), count=1)
    lifter = calibrate(lifter, pools, levels, truth, torch.zeros(40), (0.5,))
    frames = measure(lifter, pools, levels, truth)
    assert frames["stops"].sum() == 100 * 15 and np.isnan(frames["coverage"]).sum() == 15
    assert np.nansum(frames["coverage"]) == 100 * 24  # ceil(26 x 0.9) of the 25 that were answered


def test_frames_of_one_clip_do_not_narrow_the_interval():
    values = np.random.default_rng(0).normal(size=20)
    few, many = (over_clips(values.repeat(n), np.arange(20).repeat(n)) for n in (1, 50))
    assert many.value == pytest.approx(values.mean())
    assert many.interval == pytest.approx(few.interval) and many.high - many.low > 0.5


def test_the_shipped_lifter_is_small_and_finds_depth_less_sure_than_the_picture(shipped):
    pixels, joints, *_ = draw_figure(0, 23)
    pixels, joints = pixels.repeat(2, 0).repeat(2, 1), 2 * joints + 0.5  # a calibrated size
    box = [*(joints.min(0) - 4), *(joints.max(0) + 4)]
    image = to_images(pixels)[0]
    (zone,) = Lifter.shipped().zones(shipped, image, [box], generator_for(0))
    assert SHIPPED.stat().st_size <= 5e6 and zone.poses.shape == (200, 16, 3)
    across, down, deep = zone.poses.std(0).mean(0)
    assert deep > max(across, down)
    seen = zone.poses.mean(0)[:, :2].flatten().numpy()
    assert np.corrcoef(seen, (joints - joints[6]).flatten())[0, 1] > 0.97


def test_a_camera_that_sees_nothing_means_stop(shipped):
    lifter = replace(Lifter.shipped(), count=2)
    grey = torch.full((1, 3, 200, 200), 0.5)
    for image in (0 * grey, grey, 2 * grey, GDiv()(grey, 0.3, generator_for(0))):
        (zone,) = lifter.zones(shipped, image[0], [[50, 20, 150, 180]])
        assert zone.must_stop


@pytest.mark.parametrize("clipped", [True, False])
@pytest.mark.parametrize("window", [np.s_[:130], np.s_[60:], np.s_[:, :110], np.s_[:, 85:]])
def test_a_person_who_is_cut_off_means_stop_and_is_not_lifted(window, clipped, shipped):
    pixels, joints, *_ = draw_figure(0, 23)
    pixels = pixels.repeat(2, 0).repeat(2, 1)[window]
    corner = np.dstack(np.meshgrid(range(192), range(192)))[window][0, 0]
    box = np.sort(2 * joints - corner, axis=0)[[0, -1]] + [[-4], [4]]
    box = box.clip(0, pixels.shape[1::-1]) if clipped else box
    unusable = replace(Lifter.shipped(), network=None)
    (zone,) = unusable.zones(shipped, to_images(pixels)[0], [box.ravel()])
    assert zone.must_stop and "frame's edge" in zone.reason
