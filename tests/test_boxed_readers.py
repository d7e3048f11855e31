"""COCO keypoints and YOLO pose, as their tools export them."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import coco_to_yolo, hrnet_records, invent, invent_coco, write_coco, write_json
from PIL import Image

from noisepose.data.load import load_people
from noisepose.data.splits import split
from noisepose.data.survey import survey
from noisepose.errors import InputError
from noisepose.pose.pckh import correct_joints
from noisepose.pose.skeleton import COCO

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=15)
TRAIN = "annotations/person_keypoints_train.json"
JUNK = st.sampled_from([None, "", "x", -1, 0, 1e30, 2.5, True, [], [1], [[1]], {}, {"a": 1}])


def assert_alike(found, expected, but=("area",)):
    for name, values in expected.people.columns.items():
        if values.dtype.kind == "f" and name not in but:
            np.testing.assert_allclose(found.people.columns[name], values, atol=2e-3, err_msg=name)
        elif name not in but:
            np.testing.assert_array_equal(found.people.columns[name], values, err_msg=name)
    assert found.people.skeleton.keys == expected.people.skeleton.keys
    assert found.people.normaliser == expected.people.normaliser
    if "frame" not in but:
        assert found.empty_frames == expected.empty_frames
        assert found.ignored.keys() == expected.ignored.keys()
        for name, boxes in expected.ignored.items():
            np.testing.assert_allclose(found.ignored[name], boxes, atol=2e-3)


def configure(folder, **changes):
    path = folder / "data.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | changes))


@pytest.fixture
def coco(tmp_path):
    write_coco(tmp_path / "coco", invent_coco())
    return tmp_path / "coco"


@pytest.fixture
def yolo(coco):
    return coco_to_yolo(coco, coco.with_name("yolo"))


@seeded
@given(frames=st.integers(2, 5), seed=st.integers(0, 2**32), joints=st.integers(1, 20))
def test_both_formats_give_the_same_people(tmp_path_factory, frames, seed, joints):
    folder = tmp_path_factory.mktemp("both")
    content = invent_coco(frames, seed, joints=[f"point {n}" for n in range(joints)])
    write_coco(folder / "coco", content)
    loaded = load_people(folder / "coco")
    records = [record for record in content["annotations"] if not record["iscrowd"]]
    points = np.reshape([record["keypoints"] for record in records], (-1, joints, 3))
    people, longer = loaded.people, [max(record["bbox"][2:]) for record in records]
    np.testing.assert_array_equal(people.labelled, points[..., 2] > 0)
    expected = points[people.labelled][:, :2] - 0.5
    np.testing.assert_allclose(people.joints[people.labelled], expected, atol=1e-4)
    np.testing.assert_allclose([people.head * 8, people.side / 1.25], [longer] * 2, rtol=1e-5)
    converted = load_people(coco_to_yolo(folder / "coco", folder / "yolo"))
    assert_alike(converted, loaded)
    np.testing.assert_allclose(converted.people.area, people.area, rtol=1e-4)


def test_real_coco_scores_the_same_as_yolo(shared, tmp_path):
    loaded = load_people(shared / "coco")
    people = loaded.people
    assert (len(people), len(loaded.empty_frames), people.skeleton) == (68, 3, COCO)
    assert loaded.skipped == {"a crowd's box": 1, "no labelled joint": 49}
    assert sum(map(len, loaded.ignored.values())) == 50
    assert np.float32(17376.91885) in people.area  # the first record's segment
    configure(coco_to_yolo(shared / "coco", tmp_path), kpt_names=None)
    converted = load_people(tmp_path)
    assert_alike(converted, loaded)
    guess = people.joints + np.random.default_rng(0).normal(0, 6, people.joints.shape)
    one, two = (correct_joints(guess, p.joints, p.head) for p in (people, converted.people))
    assert 0.2 < one.mean() < 0.9 and (one == two).all()


@pytest.mark.parametrize(
    ("labels", "frames"),
    [
        ("annotations/person_keypoints_{}2017.json", "{}2017"),
        ("annotations/person_keypoints_{}2017.json", "images/{}2017"),
        ("annotations/person_keypoints_{}.json", "images/{}"),
        ("annotations/{}.json", "images"),
        ("{}/_annotations.coco.json", "{}"),
    ],
)
def test_layouts_of_coco(tmp_path, labels, frames):
    for part in ("train", "valid"):
        write_coco(tmp_path, invent_coco(prefix=part), labels.format(part), frames.format(part))
    write_json(tmp_path / "annotations/instances_val2017.json", {})
    loaded = load_people(tmp_path)
    people = loaded.people
    assert people.test.tolist() == ["valid" in name for name in people.frame]
    assert (len(loaded.empty_frames), len(loaded.ignored), people.may_split) == (2, 2, False)
    assert loaded.ignored.keys() <= set(people.frame)
    surveyed = survey(people, others=loaded.empty_frames)
    assert not surveyed.faults and surveyed.sizes == people.sizes


def test_habits_of_cvat_and_roboflow(coco, tmp_path):
    content = invent_coco()
    content["categories"].insert(0, {"id": 0, "name": "person", "supercategory": "none"})
    content["categories"].append({"id": 2, "name": "robot", "keypoints": ["tool"]})
    for record in content["annotations"]:
        points = np.reshape(record["keypoints"], (-1, 3))
        points[points[:, 2] == 0, :2] = 7
        record.update(keypoints=list(map(str, points.ravel())), image_id=str(record["image_id"]))
    content["annotations"].append({"image_id": 3, "category_id": 2, "keypoints": [1, 1, 2]})
    write_coco(tmp_path, content, "annotations/person_keypoints_default.json", "images/default")
    loaded = load_people(tmp_path)
    assert_alike(loaded, load_people(coco), but=("test",))
    assert loaded.skipped["another class"] == 1 and not survey(loaded.people).faults


def test_a_part_with_nobody_adds_its_frames(coco):
    write_coco(coco, invent_coco(1), TRAIN, "train")
    assert load_people(coco).empty_frames == ("train/f0.png", "val/f3.png")
    with pytest.raises(InputError, match="nobody is labelled"):
        load_people(coco / TRAIN)


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        ("annotations", {"keypoints": [1, 2, 2]}, "record 1, 'keypoints' must have 9 values"),
        ("annotations", {"image_id": 99}, "record 1, the 'image_id' 99"),
        ("images", {"id": 1}, "two of its images"),
        ("images", {"file_name": ".."}, "not a file inside"),
        ("categories", {"keypoints": ["head", "l_hand", "LeftHand"]}, "the same joint"),
    ],
)
def test_faults_of_coco_are_named(tmp_path, table, change, message):
    content = invent_coco()
    content[table][0] |= change
    with pytest.raises(InputError, match=f"train.json.*{message}"):
        load_people(write_json(tmp_path / TRAIN, content))


def test_any_wrong_value_is_read_soundly_or_refused(yolo):
    def attempt(path):
        try:
            people = load_people(path).people
        except InputError:
            return
        assert all(np.isfinite(a).all() for a in people.columns.values() if a.dtype.kind == "f")

    @settings(seeded, max_examples=60)
    @given(st.data(), JUNK)
    def damage(data, junk):
        content = invent_coco(2)
        record = data.draw(st.sampled_from([content, *(rows[0] for rows in content.values())]))
        record[data.draw(st.sampled_from(sorted(record)))] = junk
        attempt(write_json(yolo / "apart.json", content))
        key = data.draw(st.sampled_from([*config, "path", "flip_idx"]))
        (yolo / "data.yaml").write_text(yaml.safe_dump(config | {key: junk}))
        attempt(yolo / "data.yaml")

    config = yaml.safe_load((yolo / "data.yaml").read_text())
    damage()


@pytest.mark.parametrize(
    ("nesting", "change"),
    [
        ("{kind}/{part}", {"path": "../datasets/gone"}),
        ("{kind}/{part}", {"val": "C:\\sets\\cell\\images\\val"}),
        ("{kind}/{part}", {"val": ["/content/cell/images/val"], "train": "images/val"}),
        ("{kind}/{part}", {"val": "val.txt"}),
        ("{part}/{kind}", {"val": "../val/images", "test": "../test/images"}),
        ("{part}/{kind}", {"val": "val"}),
        ("{part}", {}),
    ],
)
def test_layouts_of_yolo(coco, tmp_path, nesting, change):
    folder = coco_to_yolo(coco, tmp_path / "yolo", nesting)
    (folder / "val.txt").write_text("".join(f"data/images/val/f{n}.png\r\n\n" for n in range(4)))
    (folder / nesting.format(kind="labels", part="val") / "classes.txt").write_text("person")
    configure(folder, **change)
    loaded = load_people(folder)
    assert_alike(loaded, load_people(coco))
    assert ("no labelled frames in" in loaded.layout) == ("test" in change)


def test_yolo_without_flags_and_as_windows_saves_it(coco, yolo):
    for path in yolo.glob("labels/val/*.txt"):
        rows = np.delete(np.loadtxt(path, ndmin=2), [7, 10, 13], axis=1)
        lines = ["\t".join(map(str, row if row[5:].any() else row[:5])) for row in rows]
        path.write_bytes(("\ufeff" + " \r\n\r\n".join(lines)).encode())
    configure(yolo, kpt_shape=["3", "2"])
    assert_alike(load_people(yolo), load_people(coco))


@pytest.mark.parametrize(
    ("names", "twins", "mirror"),
    [(None, [1, 0, 2], [1, 0, 2]), (None, [0, 1, 2], None), (["a", "L b", "R b"], [], [0, 2, 1])],
)
def test_mirror_of_yolo(yolo, names, twins, mirror):
    configure(yolo, kpt_names=names, flip_idx=twins)
    assert load_people(yolo).people.skeleton.mirror == mirror


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 .5 .5 .2 .2 .1 .1 2", "has 8 values"),
        ("0 .5 .5 .2 0,2", "is not all numbers"),
        ("0 .5 .5 .2 nan", "is not all numbers"),
        ("0 30 30 10 20", "seems to be in pixels"),
    ],
)
def test_faults_of_yolo_are_named(yolo, line, message):
    (yolo / "labels/val/f1.txt").write_text(f"\n{line}")
    with pytest.raises(InputError, match=f"f1.txt: line 2 {message}"):
        load_people(yolo)


@pytest.mark.parametrize("listed", [False, True])
def test_a_lost_yolo_frame_is_listed(yolo, listed):
    if listed:
        (yolo / "val.txt").write_text("".join(f"data/images/val/f{n}.png\n" for n in range(4)))
        configure(yolo, val="val.txt")
    (yolo / "images/val/f1.png").unlink()
    loaded = load_people(yolo)
    assert loaded.guessed_sizes == ("f1.png",)
    assert survey(loaded.people).faults == {"f1.png": "it is missing"}


@pytest.mark.parametrize("ending", ["png", "jpg", "webp"])
def test_rotated_frames_have_their_upright_size(coco, yolo, tmp_path, ending):
    expected, exif = load_people(yolo).people, Image.Exif()
    exif[274] = 6
    with Image.open(coco / "val/f1.png") as image:
        turned = image.transpose(Image.Transpose.ROTATE_90)
    (yolo / "images/val/f1.png").unlink()
    turned.save(yolo / f"images/val/f1.{ending}", exif=exif)
    turned.save(coco / "val/f1.png", exif=exif)
    people, memo = load_people(yolo).people, tmp_path / "memo.json"
    np.testing.assert_array_equal(people.joints, expected.joints)
    assert survey(replace(people, upright=False), memo).faults
    assert not survey(people, memo).faults
    assert not survey(load_people(coco).people).faults


def test_unlike_sets_are_not_joined(coco, yolo, tmp_path):
    with pytest.raises(InputError, match=r"both hold a person|different conventions"):
        load_people(tmp_path)
    shutil.copy(yolo / "data.yaml", coco)
    with pytest.raises(InputError, match="not clear which labels"):
        load_people(coco)
    (coco / "data.yaml").unlink()
    write_coco(coco, invent_coco(joints=("Head", "Right Hand", "Left Hand")), TRAIN, "train")
    with pytest.raises(InputError, match="different skeletons"):
        load_people(coco)


def test_a_set_of_test_people_is_divided_unless_it_is_a_benchmark(tmp_path):
    write_coco(tmp_path / "coco", invent_coco(11))
    parts = split(load_people(tmp_path / "coco").people)
    frames = [set(part.frame) for part in (parts.train, parts.validation, parts.test)]
    assert all(frames) and sum(map(len, frames)) == len(set.union(*frames)) == 10
    assert "only test people" in parts.note
    mpii = write_json(tmp_path / "valid.json", hrnet_records(invent(20)))
    assert len(split(load_people(mpii).people).test) == 20
