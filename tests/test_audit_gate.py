"""A pass means that the named setup is good on all that was labelled."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from label_files import write_json
from scipy.stats import binomtest

from noisepose.audits import data as audit_data
from noisepose.audits.audit import audit
from noisepose.audits.decision import Evidence, recommend
from noisepose.audits.groups import group_frames
from noisepose.data.load import load_people
from noisepose.data.survey import survey
from noisepose.errors import InputError
from noisepose.evaluation.own import CropEstimator, FrameEstimator
from noisepose.evaluation.scores import Bootstrap, Score
from noisepose.images import write_pixels
from noisepose.noise.camera import CameraNoise

WRISTS = ["left_wrist", "right_wrist"]  # a red and a green dot
POSES = np.random.default_rng(0).integers([[12, 6], [12, 34]], [[78, 30], [78, 58]], (40, 2, 2))


def picture(pose, scene=0, grain=0):
    """A dim, blotchy scene with the two dots."""
    blotches = np.random.default_rng(scene).integers(0, 100, (4, 6, 3), np.uint8)
    pixels = cv2.resize(blotches, (128, 64))
    if grain:
        pixels += np.random.default_rng(grain).integers(0, 12, pixels.shape, np.uint8)
    for (x, y), colour in zip(pose, [(255, 0, 0), (0, 255, 0)], strict=False):
        pixels[y, x] = colour
    return pixels


def write_set(folder, poses=POSES, pictures=None, others=()):
    """One person a frame, and nobody in the pictures past the last pose."""
    pictures = pictures or [picture(pose, n) for n, pose in enumerate(poses)]
    for n, pixels in enumerate(pictures):
        write_pixels(folder / f"images/{n:03}.png", pixels)
    images = [{"id": n, "file_name": f"{n:03}.png"} for n in range(len(pictures))]
    people = [
        {
            "image_id": n,
            "bbox": [10, 4, 70, 56],
            "keypoints": np.c_[p + 0.5, [2, 2]].ravel().tolist(),
        }
        for n, p in enumerate(poses)
    ]
    notes = [note | {"id": n, "category_id": 1} for n, note in enumerate([*people, *others])]
    categories = [{"id": 1, "name": "person", "keypoints": WRISTS}]
    write_json(
        folder / "labels.json", {"images": images, "annotations": notes, "categories": categories}
    )
    return folder


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    return write_set(tmp_path_factory.mktemp("scenes"))


def detect(frame):
    peak, at = frame[:2].flatten(1).max(1)
    found = torch.stack([at % frame.shape[2], at // frame.shape[2]], 1)[None].float()
    return found if peak.min() > 0.9 else found[:0]


def also(*detections):
    """Faultless, but for these in every frame."""
    more = torch.tensor(detections).float()
    return FrameEstimator(lambda frame: torch.cat([detect(frame), more]), WRISTS)


DOTS = FrameEstimator(detect, WRISTS)
ONE_WRIST = FrameEstimator(lambda frame: detect(frame)[:, :1], WRISTS[:1])
BYSTANDER = [[120, 10], [120, 50]]  # right of every person


def gate(data, model=DOTS, require=85, **options):
    return audit(data, model, **{"sigmas": 0, "denoisers": []} | options, require=require)


def test_a_faultless_estimator_passes(scenes):
    verdict = gate(scenes).verdict
    assert (verdict.answer, verdict.setup, verdict.recommended) == ("passes", "plain", "plain")
    assert verdict.ok and not verdict.cautions and not verdict.next_steps


def test_a_joint_that_the_estimator_lacks_stops_a_pass(scenes):
    verdict = gate(scenes, ONE_WRIST).verdict
    assert (verdict.answer, verdict.ok) == ("incomplete", False)
    assert "right_wrist" in verdict.text and "--joints left_wrist." in verdict.next_steps[0]
    assert gate(scenes, ONE_WRIST, joints="Left Wrist").verdict.ok
    both = gate(scenes, ONE_WRIST, require=30, joints=WRISTS)
    assert both.scores.score[0] == 50 and not both.verdict.ok


def test_another_estimators_joints_do_not_change_the_score(scenes):
    found = gate(scenes, {"both": DOTS, "one": ONE_WRIST})
    assert found.scores.score.tolist() == [100, 50] and found.verdict.ok
    assert not gate(scenes, {"both": DOTS, "one": ONE_WRIST}, 30, setup="one").verdict.ok


def test_only_frames_with_a_scored_joint_are_evidence(tmp_path):
    labels = json.loads((write_set(tmp_path) / "labels.json").read_text())
    for person in labels["annotations"][5:]:
        person["keypoints"][:3] = 0, 0, 0
    write_json(tmp_path / "labels.json", labels)
    assert gate(tmp_path, joints="left_wrist").verdict.answer == "too few frames to tell"


@pytest.fixture(params=[True, False], ids=["everybody labelled", "some labelled"])
def exhaustive(request, monkeypatch):
    def load(*given, **how):
        return replace(load_people(*given, **how), exhaustive=request.param)

    monkeypatch.setattr(audit_data, "load_people", load)
    return request.param


@pytest.mark.parametrize("step", [1.5, 6, 12])  # at 6 pixels, one guess is just near enough
def test_blind_guesses_fail(scenes, exhaustive, step):
    grid = torch.cartesian_prod(torch.arange(0.0, 128, step), torch.arange(0.0, 64, step))[:, None]
    found = gate(scenes, FrameEstimator(lambda frame: grid, WRISTS[:1]), 50, joints=WRISTS[0])
    assert found.verdict.answer == "none passes" and found.scores.score[0] < 30


def test_a_detection_of_nobody_costs_unless_people_may_lack_labels(scenes, exhaustive):
    found = gate(scenes, also(BYSTANDER))
    assert found.scores.score[0] == (50 if exhaustive else 100)
    assert found.verdict.ok != exhaustive


def test_a_crowd_excuses_a_bystander_but_no_second_guess(tmp_path):
    crowds = [{"image_id": n, "bbox": [0, 0, 128, 64], "iscrowd": 1} for n in range(40)]
    write_set(tmp_path, others=crowds)
    assert gate(tmp_path, also(BYSTANDER)).verdict.ok
    twice = FrameEstimator(lambda frame: detect(frame).repeat(2, 1, 1), WRISTS)
    assert gate(tmp_path, twice).scores.score[0] == 50


def test_detections_in_empty_frames_cost_and_those_frames_are_no_evidence(tmp_path):
    def haunted(frame):
        return found if len(found := detect(frame)) else [BYSTANDER]

    pictures = [picture(pose, n) for n, pose in enumerate([*POSES, *[[]] * 40])]
    found = gate(write_set(tmp_path / "a", POSES, pictures), FrameEstimator(haunted, WRISTS))
    assert (found.scores.score[0], found.scores.found_in_empty_frames[0]) == (50, 40)
    assert gate(tmp_path / "a").verdict.ok
    few = gate(write_set(tmp_path / "b", POSES[:3], pictures[:3] + pictures[40:]))
    assert (few.data.independent, few.verdict.ok) == (3, False)


@pytest.mark.parametrize("group", ["", r"\d+"])
def test_one_scene_counts_once(tmp_path, group):
    poses = POSES[0] + np.random.default_rng(0).integers(-1, 2, (40, 2, 2))
    dimming = [np.uint8(picture(p, grain=n + 1) * (1 - n / 500)) for n, p in enumerate(poses)]
    found = gate(write_set(tmp_path, poses, dimming), group=group)
    assert (found.data.independent, found.verdict.answer) == (1, "too few frames to tell")
    assert "about 22 more independent frames" in found.verdict.next_steps[0]


def test_neither_a_shared_background_nor_a_shared_pose_makes_frames_the_same(tmp_path):
    fixed = gate(write_set(tmp_path / "a", POSES, [picture(pose) for pose in POSES]))
    assert fixed.data.independent >= 38 and fixed.verdict.ok
    assert gate(write_set(tmp_path / "b", [POSES[0]] * 40)).data.independent == 40


def test_one_photo_counts_once_wherever_it_is_cropped(tmp_path):
    photo = np.pad(picture(POSES[0]), [(16, 16), (16, 16), (0, 0)], "reflect")
    moves = np.random.default_rng(0).integers(0, 33, (40, 2))
    crops = [np.pad(photo, [(y, 32 - y), (x, 32 - x), (0, 0)], "edge") for x, y in moves]
    write_set(tmp_path, POSES[0] + 16 + moves[:, None], crops)
    labels = json.loads((tmp_path / "labels.json").read_text())
    for note, move in zip(labels["annotations"], moves, strict=True):
        note["bbox"][:2] = (note["bbox"][:2] + move + 16).tolist()
    people = load_people(write_json(tmp_path / "labels.json", labels)).people
    assert len(set(group_frames(people, survey(people)).values())) == 1


def test_a_verdict_is_true_only_if_it_is_a_pass(scenes):
    assert gate(scenes, require="85%").verdict and not gate(scenes, ONE_WRIST).verdict


@pytest.mark.parametrize("how", ["module", "closure", "method"])
def test_a_network_in_training_mode_is_measured_as_it_is_deployed_and_learns_nothing(scenes, how):
    network = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Dropout(0.9))
    network.register_forward_hook(lambda _, __, output: output[:, :2])
    function = {"module": network, "closure": lambda x: network(x), "method": network.__call__}[how]
    smoother = torch.nn.BatchNorm2d(3)
    denoisers = [lambda images, sigma: smoother(images)]
    found = gate(scenes, CropEstimator(function, WRISTS, 88, 88), denoisers=denoisers)
    assert found.scores.score.min() > 90
    for layer in (network[0], smoother):
        assert layer.training and layer.num_batches_tracked == 0


def test_frames_of_one_video_count_once(scenes):
    found = gate(scenes, group=r"\d\d")
    assert (found.data.independent, found.verdict.answer) == (4, "too few frames to tell")


def test_repeats_of_easy_frames_do_not_drown_the_hard_ones(tmp_path):
    easy = [(POSES[n % 6], picture(POSES[n % 6], n % 6, grain=n + 1)) for n in range(240)]
    hard = [(pose, picture([], n)) for n, pose in enumerate(POSES[6:24], 6)]
    found = gate(write_set(tmp_path, *zip(*easy, *hard, strict=True)), require=60)
    assert found.scores.low[0] > 60 and not found.verdict.ok
    assert "25.0% with each group counted once" in found.verdict.text


def test_real_frames_are_grouped_only_where_they_repeat(shared):
    people = load_people(shared / "mpii").people
    people = people[people.test][:80]
    frames = list(people.by_frame())
    assert len(set(group_frames(people, survey(people)).values())) > 0.9 * len(frames)


def test_a_real_video_is_few_groups_until_its_people_have_moved(shared, tmp_path):
    poses, video = (
        np.load(shared / "campus/poses.npz"),
        cv2.VideoCapture(shared / "campus/cam0.mp4"),
    )
    joints, numbers = poses["joints_px"][:, 0], poses["frame"]
    inside = ((joints > 0) & (joints < [360, 288])).all((1, 2))
    for number in range(numbers.max() + 1):
        pixels = video.read()[1]
        if number in numbers[inside]:
            cv2.imwrite(tmp_path / f"{number}.bmp", pixels)

    def groups(step):
        rows = np.flatnonzero(inside & (numbers % step == 0))
        notes = [
            {"id": int(row), "image_id": int(numbers[row]), "category_id": 1}
            | {"keypoints": np.c_[joints[row], np.full(14, 2)].ravel().tolist()}
            for row in rows
        ]
        images = [{"id": int(n), "file_name": f"{n}.bmp"} for n in np.unique(numbers[rows])]
        kinds = [{"id": 1, "name": "person", "keypoints": poses["joint_names"].tolist()}]
        write_json(
            tmp_path / "a.json", {"images": images, "annotations": notes, "categories": kinds}
        )
        people = load_people(tmp_path / "a.json").people
        return len(set(group_frames(people, survey(people)).values())) / len(images)

    assert groups(1) < 0.02 and groups(25) > 0.5


def test_what_is_not_audited_counts_against_a_pass(scenes, tmp_path):
    limited = gate(scenes, limit=30).verdict
    assert limited.answer == "incomplete" and "--limit" in limited.next_steps[0]
    assert gate(scenes, limit=40).verdict.ok
    copy = shutil.copytree(scenes, tmp_path / "copy")
    for n in range(10):
        (copy / f"images/{n:03}.png").unlink()
    assert gate(copy, skip_bad_frames=True).verdict.answer == "incomplete"
    assert gate(copy, require=60, skip_bad_frames=True).verdict.ok  # were those ten all wrong


def test_records_that_cannot_be_scored_count_against_a_pass(tmp_path):
    boxless = [{"image_id": n, "keypoints": [120, 9, 2, 0, 0, 0]} for n in range(20)]
    assert gate(write_set(tmp_path, others=boxless)).verdict.answer == "incomplete"


def test_only_the_named_setup_passes(scenes):
    def dark(images, sigma, generator):
        return images * (1 - sigma)

    def brighten(images, sigma):
        return images / images.max()

    options = {"noise": dark, "sigmas": [0, 0.05, 0.4, 0.8], "denoisers": [brighten]}
    verdict = gate(scenes, **options).verdict
    assert (verdict.answer, verdict.setup, verdict.recommended) == ("fails", "plain", "brighten")
    assert not verdict.ok and "--setup brighten" in verdict.next_steps[0]
    assert "misses 85% at sigma 0.4 and 0.8 of the noise dark" in verdict.text
    assert verdict.setups["plain"] == (
        "It meets 85% at sigma 0 (100.0%) and 0.05 (100.0%); misses it at sigma 0.4 (0.0%) and "
        "0.8 (0.0%). Its score falls below 85% at about sigma 0.1."
    )
    assert gate(scenes, setup="brighten", **options).verdict.ok
    assert gate(scenes, up_to=0.05, **options).verdict.ok
    blind = FrameEstimator(lambda frame: [], WRISTS)
    assert not gate(scenes, [blind, DOTS]).verdict.ok


@pytest.mark.parametrize("options", [{"up_to": 0.1, "sigmas": None}, {"sigmas": "0,0.1,0.2"}])
def test_a_camera_must_be_met_at_its_measured_noise(scenes, tmp_path, options):
    camera = CameraNoise(*[((0, 0.01), (1, 0.02))] * 3, 0.5, 0.5, 0.5, (0.2,), (0.2,), 0, 1)
    camera.save(tmp_path / "camera.json")
    for noise in (tmp_path / "camera.json", camera):
        with pytest.raises(InputError, match="sigma 1 is the noise as it was measured"):
            gate(scenes, noise=noise, **options)


OWN_CODE = """
import json, os, pathlib
from noisepose.evaluation.own import CropEstimator

SHIFT = json.loads(pathlib.Path(__file__).with_name("settings.json").read_text())
def moved(images, part):  # only under noise, so that a try on clean frames shows nothing
    shift = SHIFT + int(os.environ["SHIFT"]) if images.diff().abs().median() > 0.01 else 0
    return images.roll(shift * (os.environ["PART"] == part), 3)

model = CropEstimator(lambda crops: moved(crops, "model")[:, :2], {}, 88, 88)
def denoisers(images, sigma):
    return moved(images, "denoisers")
def noise(images, sigma, generator):
    return moved(images + sigma * images.clone().normal_(generator=generator), "noise")
"""


@pytest.mark.parametrize("part", ["model", "denoisers", "noise"])
def test_no_verdict_rests_on_stale_predictions(scenes, tmp_path, monkeypatch, part):
    (tmp_path / "mine.py").write_text(OWN_CODE.format(WRISTS))
    monkeypatch.setattr(  # an estimator that is known by its hash, as a checkpoint is
        "noisepose.audits.candidates.is_own_code",
        lambda given: isinstance(given, str) and ".py:" in given,
    )
    stored = CropEstimator(lambda crops: crops[:, :2], WRISTS, 88, 88)
    options = {"model": stored, "sigmas": 0.05, "limit": 8} | {part: f"{tmp_path}/mine.py:{part}"}
    monkeypatch.setenv("PART", part)
    scores = []
    for in_file, in_variable in [(0, 0), (20, 0), (0, 0), (0, 20)]:
        (tmp_path / "settings.json").write_text(str(in_file))
        monkeypatch.setenv("SHIFT", str(in_variable))
        scores.append(gate(scenes, out=tmp_path / "out", **options).scores.score.iloc[-1])
    assert min(scores[::2]) > 80 and max(scores[1::2]) < 20


def evidence(right, required):
    score = Bootstrap(np.arange(len(right))).percent(right, np.ones(len(right)))
    return Evidence({0: [score]}, required, len(right))


@pytest.mark.parametrize(
    ("frames", "share", "required", "answer"),
    [
        (400, 1, 99, "passes"),
        (100, 1, 99, "too few frames to tell"),  # though every joint is right
        (19, 1, 10, "too few frames to tell"),
        (19, 0, 90, "too few frames to tell"),
        (400, 0.5, 60, "fails"),
    ],
)
def test_answers(frames, share, required, answer):
    assert evidence(np.arange(frames) < share * frames, required).answer([0]) == answer


@pytest.mark.parametrize(("frames", "wrong"), [(40, 0), (40, 1), (80, 10), (200, 100)])
def test_bounds_are_close_to_clopper_and_pearsons(frames, wrong):
    exact = binomtest(frames - wrong, frames).proportion_ci()
    bounds = evidence(np.arange(frames) >= wrong, 50).bounds(0)
    assert bounds == pytest.approx((100 * exact.low, 100 * exact.high), abs=1.5)


def test_a_setup_at_the_edge_is_seldom_recommended_however_many_are_tried():
    random = np.random.default_rng(0)
    trials = [{n: evidence(random.random(80) < 0.8, 80) for n in range(8)} for _ in range(40)]
    assert sum(recommend(trial, 0, [0]) is not None for trial in trials) <= 4


@pytest.mark.parametrize(("share", "required"), [(1, 99), (0.9, 85), (0.7, 75)])
def test_the_frames_that_are_asked_for_settle_it(share, required):
    def on(frames):
        return evidence(np.arange(frames) < share * frames, required)

    needed = on(50).groups_needed(0)
    assert on(needed // 2).standing(0) == "in doubt" != on(int(1.3 * needed)).standing(0)


def test_where_a_score_crosses():
    values = {0: 95, 0.1: 82, 0.2: 72, 0.3: 90}
    scores = {sigma: [Score(value + np.array([0.0, -5, 5]))] for sigma, value in values.items()}
    assert Evidence(scores, 80, 500).crossing == pytest.approx(0.12)
    assert Evidence(scores, 99, 500).crossing is Evidence(scores, 50, 500).crossing is None
