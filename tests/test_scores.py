import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
from scipy.io import savemat
from simulated import simulated_people

from noisepose.data.load import load_people
from noisepose.errors import InputError
from noisepose.evaluation.outside import describe_score, read_predictions, score_file
from noisepose.evaluation.predictions import Predictions
from noisepose.evaluation.scores import Scorer, hits, joint_groups, median_pose, pckh


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e300])
def test_a_wild_prediction_is_wrong_and_still_counted(bad, recwarn):
    people = simulated_people(4)
    predicted = people.joints.astype(np.float64)
    predicted[0] = bad
    assert pckh(predicted, people) == 75
    assert not recwarn


def test_only_labelled_joints_outside_the_torso_count_and_they_are_pooled():
    people = simulated_people(2)
    people.labelled[1, 1:] = False
    predicted = people.joints.copy()
    predicted[:, 6:8] += 100
    predicted[1] += 100
    assert pckh(predicted, people) == pytest.approx(100 * 14 / 15)


def test_no_labels_and_wrong_shapes_are_refused():
    people = simulated_people(2)
    with pytest.raises(InputError, match=r"\(1, 16, 2\)"):
        pckh(people.joints[:1], people)
    with pytest.raises(InputError, match="Nothing to score"):
        pckh(people.joints, replace(people, labelled=~people.labelled))


@pytest.mark.parametrize("per_frame", [1, 4])
def test_the_interval_is_binomial_in_frames_not_in_people_or_joints(per_frame):
    people = simulated_people(400, per_frame)
    predicted = people.joints.copy()
    predicted[:200] += 100
    score = Scorer(people)(predicted)
    assert score.value == 50
    half_width = 1.96 * 50 / np.sqrt(400 / per_frame)
    assert (score.high - score.low) / 2 == pytest.approx(half_width, rel=0.1)
    assert Scorer(people)(predicted).interval == score.interval
    assert (score - Scorer(people)(predicted)).interval == (0, 0)


def test_a_joint_labelled_once_has_a_score_and_one_never_labelled_has_none():
    people = simulated_people(30)
    people.labelled[1:, 0] = people.labelled[:, 1] = False
    [scores] = Scorer(people).grouped(hits(people.joints, people)[None], joint_groups(people))
    assert scores["right_ankle"].interval == (100, 100)
    assert "right_knee" not in scores


def test_the_floor_follows_the_crop_and_ignores_unlabelled_joints():
    train, test = simulated_people(5), simulated_people(1)
    train.joints[:] = 0
    train.joints[:2] = 150, 100
    train.labelled[2:] = train.labelled[:, 3] = False
    floor = median_pose(train, replace(test, centre=test.centre + 10, side=test.side * 2))
    assert floor[0, 0].tolist() == [210, 110]
    assert floor[0, 3].tolist() == [110, 110]


def save(path, joints):
    match path.suffix.lower():
        case ".mat":
            savemat(path, {"preds": joints + 1}, appendmat=False)
        case ".h5":
            with h5py.File(path, "w") as file:
                file["preds"] = joints + 1
        case ".npy":
            np.save(path, joints)
        case ".json":
            path.write_text(json.dumps(joints.tolist()), encoding="utf-8-sig")
        case ".safetensors":
            Predictions(joints, joints[..., 0]).save(path.parent)
    return path


ENDINGS = [".mat", ".MAT", ".h5", ".npy", ".json", ".safetensors"]


@pytest.mark.parametrize("count", [1, 3, 16])
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_format_gives_the_same_pixels(tmp_path, ending, count):
    people, path = simulated_people(count), tmp_path / f"predictions{ending}"
    layouts = [people.joints, np.dstack([people.joints, people.labelled])]
    if ending in (".mat", ".h5"):
        layouts.append(people.joints.T)
    for joints in layouts:
        assert read_predictions(save(path, joints), people)[0] == pytest.approx(people.joints, 1e-5)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_wrong_file_is_named_with_its_cause(tmp_path, ending):
    people, path = simulated_people(5), tmp_path / f"predictions{ending}"
    with pytest.raises(InputError, match="No such file"):
        score_file(path, people)
    with pytest.raises(InputError, match="holds 4 people, but the labels 5 test people"):
        score_file(save(path, people.joints[:4]), people)
    with pytest.raises(InputError, match=r"\(5, 14, 2\), but the labels need \(5, 16, 2\)"):
        score_file(save(path, people.joints[:, :14]), people)
    whole = save(path, people.joints).read_bytes()
    for length in (0, 20, len(whole) - 40):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match=f"Cannot read .*predictions{ending}"):
            score_file(path, people)


def test_other_content_is_refused(tmp_path):
    people = simulated_people(2)
    savemat(tmp_path / "other.mat", {"joints": people.joints})
    np.save(tmp_path / "objects.npy", np.array([{}]))
    (tmp_path / "object.json").write_text('{"preds": []}')
    (tmp_path / "table.csv").write_text("1,2")
    save(tmp_path / "two.h5", people.joints)
    for name, cause in {
        "other.mat": "no array 'preds'; it holds joints",
        "objects.npy": "array of numbers",
        "object.json": "array of numbers",
        "table.csv": "must be a .mat",
        "two.h5": "order of its axes is unclear",
    }.items():
        with pytest.raises(InputError, match=cause):
            score_file(tmp_path / name, people)


def test_test_people_are_scored_or_else_everyone(tmp_path):
    people, path = simulated_people(5), tmp_path / "some.json"
    people.test[:2] = False
    joints = people.joints[2:].tolist()
    joints[0][0] = [None, None]
    path.write_text(json.dumps(joints))
    score = score_file(path, people)
    assert [score[key] for key in ("people", "correct", "scored", "missed")] == [3, 41, 42, 1]
    assert json.loads(json.dumps(score, allow_nan=False)) == score
    assert "41 of 42" in describe_score(score) and "too narrow" in describe_score(score)
    people.test[:] = False
    assert score_file(save(path, people.joints), people)["people"] == 5


@pytest.mark.parametrize("layout", ["newell", "hrnet", "bearpaw"])
def test_known_answers_on_mpii(shared, layout):
    people = load_people(shared / "mpii_labels" / layout).people
    known = {"tompson.h5": 31642, "bearpaw-hg_s8_b1.mat": 34238, "bearpaw-hg_s2_b1.mat": 33549}
    for name, correct in known.items():
        score = score_file(shared / "mpii_predictions" / name, people)
        assert abs(score["correct"] - correct) <= 8 and abs(score["scored"] - 38430) <= 8
    assert score["parts"]["wrist"]["pckh"] == pytest.approx(83.31, abs=0.1)
    assert (score["high"] - score["low"]) / 2 == pytest.approx(0.67, abs=0.08)


def test_the_unweighted_mean_is_the_one_that_its_author_published(shared):
    people = load_people(shared / "mpii_labels/hrnet/valid.json").people
    predicted, _ = read_predictions(shared / "mpii_predictions/bearpaw-hg_s2_b1.mat", people)
    assert Scorer(people, mean="unweighted")(predicted).value == pytest.approx(86.76, abs=0.03)


def test_sides_make_one_part_however_they_are_spelt():
    people = simulated_people(2)
    names = list(people.skeleton.joints)
    names[10], names[15], names[11], names[14] = "Right Wrist", "Left Wrist", "RElbow", "elbow.L"
    people = replace(people, skeleton=replace(people.skeleton, joints=tuple(names)))
    parts = joint_groups(people, sides=False)
    assert (parts["wrist"], parts["elbow"], parts["head_top"]) == ([10, 15], [11, 14], [9])
    assert joint_groups(people)["Left Wrist"] == [15]
