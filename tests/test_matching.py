"""OKS, and the matching of joints and of people."""

import numpy as np
import pytest
from pycocotools.coco import COCO as Index
from pycocotools.cocoeval import COCOeval

from noisepose.data.load import load_people
from noisepose.errors import InputError
from noisepose.pose.matching import MISSED, match_joints, match_people
from noisepose.pose.oks import DEFAULT_SPREAD, oks, spreads
from noisepose.pose.skeleton import COCO, MPII, Skeleton, joint_key

POSE = np.array([[0.0, 0], [0, 20], [0, 40], [0, 80]])


def test_oks_equals_pycocotools(shared):
    path = shared / "coco/annotations/person_keypoints_val2017.json"
    people = load_people(path).people
    jitter = np.random.default_rng(0).normal(0, 0.5, people.joints.shape)
    guess = people.joints + jitter * people.head[:, None, None]
    ours = oks(guess, people.joints, people.labelled, people.oks_area, people.skeleton)
    truth = Index(path)
    ids = {image["file_name"]: key for key, image in truth.imgs.items()}
    results = [
        {"image_id": ids[name], "category_id": 1, "score": -row, "keypoints": points.tolist()}
        for row, name in enumerate(people.frame)
        for points in [np.c_[guess[row] + 0.5, np.ones(17)].ravel()]
    ]
    judge = COCOeval(truth, truth.loadRes(results), "keypoints")
    judge.evaluate()
    for name, rows in people.by_frame().items():
        jointed = [record["num_keypoints"] > 0 for record in truth.imgToAnns[ids[name]]]
        theirs = judge.ious[ids[name], 1][:, jointed].diagonal()
        np.testing.assert_allclose(ours[rows], theirs, atol=1e-6)
    assert 0.3 < ours.mean() < 0.9


def test_oks_by_name_with_lost_and_unscored_joints():
    skeleton = Skeleton("own", ("L Wrist", "tool", "cable"), unscored=("cable",))
    assert spreads(skeleton).tolist() == [0.062, DEFAULT_SPREAD, DEFAULT_SPREAD]
    guess = np.array([[[0, 0], [np.nan, 0], [99, 99]]] * 2)
    labelled = np.array([[True, True, True], [False, False, True]])
    found = oks(guess, np.zeros((2, 3, 2)), labelled, np.ones(2), skeleton)
    np.testing.assert_array_equal(found, [0.5, np.nan])


@pytest.mark.parametrize(
    "name",
    ["Left Shoulder", "left-shoulder", "leftShoulder", "l_shoulder", "LShoulder", "LEFTSHOULDER"],
)
def test_spellings(name):
    assert joint_key(name) == "left_shoulder"
    assert Skeleton("own", (name, "Rücken", "shoulder (R)")).mirror == [2, 1, 0]


def test_joints_match_by_name():
    match = match_joints(COCO, MPII)
    assert all(COCO.joints[one] == MPII.joints[two] for one, two in match.pairs)
    assert match.only_labels == ("pelvis", "thorax", "neck", "head_top")
    assert (len(match.scored), len(match.only_estimator), sum(match.skeleton.scored)) == (12, 5, 12)
    ordered = match.to_labels(np.arange(17), axis=-1)
    np.testing.assert_array_equal(ordered[:7], [16, 14, 12, 11, 13, 15, np.nan])
    assert len(match_joints(MPII, MPII).scored) == 14
    with pytest.raises(InputError, match=r"has nose, .* have tool, cable"):
        match_joints(COCO, Skeleton("own", ("tool", "cable")))


def match(found, places):
    joints = np.reshape([POSE + np.array([x, 0]) for x in places], (-1, 4, 2))
    found = np.reshape(found, (-1, 4, 2))
    return match_people(found, joints, np.ones((len(joints), 4), bool), np.full(len(joints), 10))


@pytest.mark.parametrize("seed", range(10))
def test_shuffled_detections_find_their_people(seed):
    random = np.random.default_rng(seed)
    places, seen = 15 * np.arange(6), random.permutation(6)[: random.integers(7)].tolist()
    found = [POSE + np.array([places[row], 0]) + random.normal(0, 1, (4, 2)) for row in seen]
    expected = [seen.index(row) if row in seen else MISSED for row in range(6)]
    assert match(found, places).tolist() == expected


def test_the_gate_and_partial_detections():
    wild, sparse = POSE.copy(), np.full((4, 2), np.nan)
    wild[0], sparse[0] = 1e6, POSE[0]
    assert match([POSE + np.array([39, 0])], [0]).tolist() == [0]
    assert match([POSE + np.array([41, 0]), POSE * np.nan], [0]).tolist() == [MISSED]
    assert match([sparse, wild], [0]).tolist() == [1]
    assert match([sparse], [0]).tolist() == [0]
    assert match([POSE], []).tolist() == []
