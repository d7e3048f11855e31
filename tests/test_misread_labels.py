"""Ordinary label files give their right value, and contradictory ones name the cause."""

import json

import numpy as np
import pytest
from label_files import hrnet_records, invent, write_json, write_newell
from PIL import Image, ImageOps

from noisepose.audits.data import AuditData
from noisepose.audits.request import Request
from noisepose.cli.check import check_data
from noisepose.cli.main import main
from noisepose.data.load import load_people
from noisepose.data.survey import survey
from noisepose.errors import InputError
from noisepose.evaluation.outside import score_file
from noisepose.images import write_pixels
from noisepose.pose.skeleton import COCO

WRISTS = ["left_wrist", "right_wrist"]
POINTS = np.array([[20, 12], [30, 44]])
RIGHT = POINTS + np.array([48, 0])
PIXELS = np.random.default_rng(0).integers(0, 256, (64, 96, 3), dtype=np.uint8)
BOX, LEFT_WRIST, RIGHT_WRIST = "0 0.25 0.4375 0.25 0.625", "0.21354 0.19531", "0.31771 0.69531"
LINE = f"{BOX} {LEFT_WRIST} 2 {RIGHT_WRIST} 2"
OTHER_LINE = "0 0.75 0.4375 0.25 0.625 0.7 0.2 2 0.8 0.7 2"


def flat(points, flag=2):
    return [value for x, y in np.asarray(points).tolist() for value in (x + 0.5, y + 0.5, flag)]


def person(points=POINTS, frame=1, **changes):
    corner = np.min(points, axis=0) - 4
    box = [*corner.tolist(), *(np.ptp(points, axis=0) + 8).tolist()]
    return {"image_id": frame, "category_id": 1, "bbox": box, "keypoints": flat(points)} | changes


def coco(folder, people, frames=("a.png",), joints=WRISTS, others=(), size=(96, 64)):
    """A COCO set with its frames. `others` are the names of more categories."""
    stated = dict(zip(("width", "height"), size, strict=False))
    images = [{"id": n, "file_name": name, **stated} for n, name in enumerate(frames, 1)]
    categories = [{"id": 1, "name": "person", "keypoints": joints}]
    categories += [{"id": n, "name": name} for n, name in enumerate(others, 2)]
    for name in frames:
        write_pixels(folder / "images" / name.split("/")[-1], PIXELS)
    content = {"images": images, "annotations": people, "categories": categories}
    return write_json(folder / "labels.json", content)


def yolo(folder, lines, file="labels/a.txt", config=f"kpt_shape: [2, 3]\nkpt_names: {WRISTS}"):
    write_pixels(folder / "images/a.png", PIXELS)
    (folder / file).parent.mkdir(exist_ok=True)
    (folder / file).write_text("\n".join(lines))
    (folder / "data.yaml").write_text(f"val: images\nnames: [person, pedestrian, car]\n{config}\n")
    return folder / "data.yaml"


def score(predictions, labels, **options):
    path = write_json(labels.parent / "out" / "predictions.json", predictions)
    return score_file(path, load_people(labels).people, **options)


def faults(labels, **options):
    return survey(load_people(labels, **options).people).faults


def store_turned(path, orientation):
    """Store `PIXELS` so that this EXIF orientation shows them upright. Returns the stored ones."""
    image = Image.fromarray(PIXELS)
    image.getexif()[274] = {6: 8, 8: 6}.get(orientation, orientation)
    stored, exif = np.array(ImageOps.exif_transpose(image)), Image.Exif()
    exif[274] = orientation
    Image.fromarray(stored).save(path, exif=exif)
    return stored


@pytest.mark.parametrize("size", [(96, 64), ()])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_turned_frame_is_read_as_labelled_or_asked_about(tmp_path, orientation, size):
    labels = coco(tmp_path, [person()], size=size)
    store_turned(tmp_path / "images/a.png", orientation)
    if size and orientation > 4:  # the stated size tells
        assert not faults(labels)
        assert (load_people(labels).people.read_frame("a.png") == PIXELS).all()
    else:
        assert "EXIF" in faults(labels)["a.png"] and "--exif upright" in faults(labels)["a.png"]
    assert not faults(labels, exif="upright")
    assert (load_people(labels, exif="upright").people.read_frame("a.png") == PIXELS).all()


@pytest.mark.parametrize(("orientation", "exif"), [(6, None), (3, "stored")])
def test_labels_of_the_stored_picture(tmp_path, orientation, exif):
    labels = coco(tmp_path, [person()], size=(64, 96) if orientation == 6 else (96, 64))
    stored = store_turned(tmp_path / "images/a.png", orientation)
    people = load_people(labels, exif=exif).people
    assert (people.read_frame("a.png") == stored).all()
    assert survey(people).sizes == people.sizes and not survey(people).faults
    if orientation == 6:
        assert "EXIF turns it" in faults(labels, exif="upright")["a.png"]


def test_a_set_of_twelve_bits_needs_its_depth_which_enters_the_fingerprint(tmp_path, capsys):
    labels = coco(tmp_path, [person()])
    write_pixels(tmp_path / "images/a.png", np.round(PIXELS * (4095 / 255)).astype(np.uint16))
    command = ["check", str(labels), "--sheet", str(tmp_path / "sheet.png")]
    assert main(command) == 1 and "--bits 12" in capsys.readouterr().out
    assert main([*command, "--bits", "12"]) == 0
    twelve, dark = (load_people(labels, bits=bits).people for bits in (12, 16))
    np.testing.assert_allclose(twelve.read_frame("a.png") / 257, PIXELS, atol=0.04)
    memo = tmp_path / "memo.json"
    assert survey(twelve, memo).fingerprint(twelve) != survey(dark, memo).fingerprint(dark)
    assert survey(load_people(labels).people, memo).faults


def test_a_study_and_an_audit_take_the_depth_and_the_rotation(tmp_path, capsys):
    frames = [f"{number}.png" for number in range(10)]
    labels = coco(tmp_path / "set", [person(frame=n) for n in range(1, 11)], frames)
    write_pixels(tmp_path / "set/images/0.png", PIXELS.astype(np.uint16) * 16 + 1)
    store_turned(tmp_path / "set/images/1.png", 3)
    command = [
        "run",
        "--data",
        str(labels),
        "--rows",
        "1",
        "--dry-run",
        "--out",
        str(tmp_path / "o"),
    ]
    assert main(command) == 2
    refusal = capsys.readouterr().err
    assert "--bits 12" in refusal and "--exif upright" in refusal
    assert main([*command, "--bits", "12", "--exif", "upright"]) == 0
    people = AuditData.open(Request.of(data=labels, bits=12, exif="upright")).people
    assert people.read_frame("0.png").max() > 65000
    assert (people.read_frame("1.png") == PIXELS).all()


@pytest.fixture
def unsorted(tmp_path):
    return coco(tmp_path, [person(), person(RIGHT, 2)], ["frame_9.png", "frame_10.png"])


def test_predictions_come_in_the_order_of_the_file_or_of_a_study(unsorted):
    listed, stored = (
        score(np.array(p).tolist(), unsorted) for p in ([POINTS, RIGHT], [RIGHT, POINTS])
    )
    assert (listed["pckh"], listed["order"]) == (100, "the order of the labels")
    assert (stored["pckh"], stored["order"]) == (100, "the order of their frames' names")
    assert score([POINTS.tolist()] * 2, unsorted)["pckh"] == 50


def test_real_coco_in_the_order_of_its_file_and_as_results(shared, tmp_path):
    [labels] = shared.glob("coco/annotations/*.json")
    records = [r for r in json.loads(labels.read_text())["annotations"] if r["num_keypoints"]]
    points = np.reshape([record["keypoints"] for record in records], (-1, 17, 3))[..., :2] - 0.5
    for predictions in (points.tolist(), records[::-1]):
        path = write_json(tmp_path / "predictions.json", predictions)
        assert score_file(path, load_people(shared / "coco").people)["pckh"] == 100


def test_coco_results(unsorted):
    results = [person(RIGHT, 2, score=0.9), person(score=0.9)]
    assert score(results, unsorted)["pckh"] == 100
    assert [score(results[:1], unsorted)[key] for key in ("pckh", "missed")] == [50, 2]
    guesses = [person(POINTS + [[0, 0], [4, 0]], score=1), *results]  # noqa: RUF005
    assert score(guesses, unsorted)["pckh"] == 75  # the surest counts, and not the luckiest
    with pytest.raises(InputError, match="'image_id' 7 does not name one frame"):
        score([person(frame=7)], unsorted)
    with pytest.raises(InputError, match="fractions of the frame"):
        score((np.array([POINTS, RIGHT]) / 96).tolist(), unsorted)


def test_results_for_yolo_name_their_frames(tmp_path):
    assert score([person(frame="a")], yolo(tmp_path, [LINE]))["pckh"] == 100


@pytest.mark.parametrize("joint", ["0 0 0.08", "0 0 2", "-1 -1 1", "0.9 0.9 0.3"])
def test_an_unsure_or_unplaced_joint_has_no_label(tmp_path, joint):
    labels = yolo(tmp_path / "yolo", [f"{BOX} {LEFT_WRIST} 0.97 {joint}"])
    assert [score([POINTS.tolist()], labels)[key] for key in ("pckh", "scored")] == [100, 1]
    record = person(keypoints=[20.5, 12.5, 0.97, *joint.split()])
    assert load_people(coco(tmp_path / "coco", [record])).people.labelled.tolist() == [
        [True, False]
    ]


FAULTY = {
    "box seems to be two corners": person(RIGHT, bbox=[60, 20, 84, 60]),
    "seems to be two corners": person([[21, 21], [39, 29]], bbox=[20, 20, 40, 30]),
    "most of a person's box lies outside": person(RIGHT, bbox=[66, 10, 20, 200]),
    "lies far outside": person([[20, 12], [30, 90]], bbox=[16, 8, 20, 55]),
    "wholly outside": person(POINTS + 100),
    "box lies far from all": person(bbox=[70, 10, 20, 20]),
    "box is far smaller": person(bbox=[19, 11, 3, 3]),
    "fractions of the frame": person(keypoints=[0.2, 0.2, 2, 0.3, 0.7, 2]),
    "lie outside their box": person(bbox=[25, 28, 18, 12]),
}


@pytest.mark.parametrize("cause", FAULTY)
def test_contradictions_are_named_by_check_and_score(tmp_path, cause):
    labels = coco(tmp_path, [FAULTY[cause]])
    checked = check_data(labels, tmp_path / "sheet.png")
    assert not checked.ok and cause in checked.text
    with pytest.raises(InputError, match=cause):
        score([POINTS.tolist()], labels)


def test_one_bad_frame_can_be_skipped_but_a_wrong_convention_cannot(tmp_path):
    frames, exact = ["a.png", "b.png"], [POINTS.tolist(), RIGHT.tolist()]
    labels = coco(tmp_path, [person(), person(POINTS + 100, 2)], frames)
    scored = score(exact, labels, skip_bad_frames=True)
    assert [scored[key] for key in ("pckh", "people", "skipped_frames")] == [100, 1, 1]
    corners = [person(bbox=[16, 8, 34, 48]), person(RIGHT, 2, bbox=[64, 8, 82, 48])]
    assert faults(coco(tmp_path, corners, frames)).keys() == set(frames)


@pytest.mark.parametrize("box", ["0.6 0.4 0.8 0.9", "0.6 0.4 0.2 0.5"], ids=["corners", "COCO's"])
def test_yolo_boxes_in_another_convention(tmp_path, box):
    joints = "0.61 0.42 2 0.79 0.88 2 0.75 0.7 2"
    labels = yolo(tmp_path, [f"0 {box} {joints}"], config="kpt_shape: [3, 3]")
    assert "box" in faults(labels)["a.png"]


def test_boxes_and_crops_that_dwarf_their_people(tmp_path):
    record = person([[40, 20], [42, 30]], bbox=[0, 0, 96, 64])
    labels = coco(tmp_path, [record], joints=["left_shoulder", "left_ankle"])
    assert "three times as large" in faults(labels)["a.png"]
    record = {"image": "a.png", "joints": [[30, 30]] * 16, "center": [30, 30], "scale": 50}
    labels = write_json(
        tmp_path / "valid.json", [record | {"joints_vis": [0] + [1] * 4 + [0] * 11}]
    )
    assert "units of 200 pixels" in faults(labels)["a.png"]


def test_repeated_records_count_once(tmp_path):
    people = [person(), person(RIGHT), person(POINTS + 0.1), person(frame=2)]
    records = hrnet_records(invent(2))
    for labels, count in [
        (coco(tmp_path / "coco", people, ["a.png", "b.png"]), 3),
        (yolo(tmp_path / "yolo", [LINE, OTHER_LINE, LINE]), 2),
        (write_json(tmp_path / "valid.json", [*records, records[0]]), 2),
    ]:
        loaded = load_people(labels)
        assert (len(loaded.people), loaded.ignored) == (count, {})
        assert loaded.skipped == {"the joints of an earlier record": 1}


def test_a_frame_with_two_sizes_is_refused(tmp_path):
    content = json.loads(coco(tmp_path, [person()], ["a.png", "a.png"]).read_text())
    content["images"][1]["width"] = 640
    with pytest.raises(InputError, match=r"a\.png has another size"):
        load_people(write_json(tmp_path / "labels.json", content))


def test_every_unscored_person_is_an_ignored_region(tmp_path):
    unscored = [{"iscrowd": 1}, {"ignore": 1}, {"keypoints": []}, {"category_id": 2}]
    records = [person(frame=n, **change) for n, change in enumerate(unscored, 2)]
    records += [person(frame=6, keypoints=[], bbox=[]), person(frame=7, category_id=3), person()]
    frames = [f"{n}.png" for n in range(1, 9)]
    loaded = load_people(coco(tmp_path / "coco", records, frames, others=["Pedestrian", "car"]))
    assert loaded.exhaustive and loaded.empty_frames == ("7.png", "8.png")
    [(left, top, right, bottom)] = loaded.ignored.pop("6.png")
    assert max(left, top) < 0 and right > 96 and bottom > 64
    boxes = {name: found.tolist() for name, found in loaded.ignored.items()}
    assert boxes == {name: [[15.5, 7.5, 33.5, 47.5]] for name in frames[1:5]}
    lines = [LINE, *(f"{kind} 0.75 0.5 0.25 0.5" for kind in range(3))]
    assert len(load_people(yolo(tmp_path / "yolo", lines)).ignored["a.png"]) == 2
    assert not load_people(write_json(tmp_path / "valid.json", hrnet_records(invent()))).exhaustive


@pytest.mark.parametrize("file", ["labels/a.TXT", "labels/A.txt", "Labels/a.txt", "images/a.TXT"])
def test_yolo_labels_in_any_case(tmp_path, file):
    yolo(tmp_path, [LINE], file)
    write_pixels(tmp_path / "images/b.png", PIXELS)
    (tmp_path / file).with_name("b.txt").write_text(LINE)
    loaded = load_people(tmp_path)
    assert (loaded.people.frame.tolist(), loaded.empty_frames) == (["a.png", "b.png"], ())


@pytest.mark.parametrize(("twins", "guessed"), [([*range(17)], 0), (COCO.mirror, 1), ([], 1)])
def test_a_guess_at_unnamed_joints_is_printed(tmp_path, twins, guessed):
    line = BOX + f" {LEFT_WRIST} 2" * 8 + f" {RIGHT_WRIST} 2" * 9
    loaded = load_people(yolo(tmp_path, [line], config=f"kpt_shape: [17, 3]\nflip_idx: {twins}"))
    assert (loaded.people.skeleton == COCO) == guessed
    assert ("taken for COCO's" if guessed else "have no names") in loaded.layout


def test_coco_without_names_is_read_and_without_joints_is_refused(tmp_path):
    loaded = load_people(coco(tmp_path, [person()], joints=[]))
    assert loaded.people.skeleton.joints == ("joint_0", "joint_1") and "no names" in loaded.layout
    with pytest.raises(InputError, match="Export it as COCO Keypoints"):
        load_people(coco(tmp_path, [person(keypoints=[])], joints=[]))


@pytest.mark.parametrize("path", ["{}/night", "../night", "night"])
def test_the_path_of_a_yolo_set_holds(tmp_path, path):
    day, night = yolo(tmp_path / "day", [LINE]), yolo(tmp_path / "night", [LINE, OTHER_LINE])
    stray = day.with_name("night.yaml")
    stray.write_text(f"path: {path.format(tmp_path)}\n{night.read_text()}")
    assert len(load_people(stray).people) == 2
    night.parent.rename(tmp_path / "unmounted")
    with pytest.raises(InputError, match="Correct the 'path'"):
        load_people(stray)
    day.unlink()
    assert "those beside it are read" in load_people(stray).layout


def test_a_climbing_path_stays_in_the_set(tmp_path):
    write_pixels(tmp_path / "upload/a.png", ~PIXELS)
    people = load_people(coco(tmp_path / "set", [person()], ["../../upload/a.png"])).people
    assert (people.read_frame(people.frame[0]) == PIXELS).all()


def test_newells_single_file(tmp_path):
    raw = invent(6)
    raw.names = [f"{number}.png" for number in range(6)]
    expected = load_people(write_newell(tmp_path / "train.h5", raw)).people[:4]
    part = raw.joints * raw.labelled[..., None]
    part[4:] = -1
    columns = {"center": raw.centre, "scale": raw.scale, "part": part, "istrain": [1] * 4 + [0, 2]}
    loaded = load_people(write_newell(tmp_path / "mpii/annot.h5", raw, **columns))
    assert loaded.skipped == {"no labelled joint": 2}
    for name in ("joints", "centre", "side", "head"):
        np.testing.assert_allclose(getattr(loaded.people, name), getattr(expected, name), atol=1e-4)
    for name, values in list(vars(raw).items()):
        setattr(raw, name, values[:1])
    write_newell(tmp_path / "mpii/annot/valid.h5", raw)
    people = load_people(tmp_path / "mpii").people
    assert (len(people), people.frame[people.test].tolist()) == (4, ["0.png"])


def test_the_sheet_replaces_only_a_sheet(tmp_path):
    labels, frame = coco(tmp_path, [person()]), tmp_path / "images/a.png"
    before = frame.read_bytes()
    with pytest.raises(InputError, match="is not as `noisepose check` wrote it"):
        check_data(labels, frame)
    assert frame.read_bytes() == before
    assert all(check_data(labels, tmp_path / "sheet.png").ok for _ in range(2))


def test_other_classes_of_people_are_read_or_count_against_a_pass(tmp_path):
    labels = coco(tmp_path / "a", [person(), person(RIGHT, category_id=2)], others=["fallen"])
    content = json.loads(labels.read_text())
    content["categories"][1]["keypoints"] = WRISTS
    assert len(load_people(write_json(labels, content)).people) == 2

    assert len(load_people(yolo(tmp_path / "b", [LINE, "1" + OTHER_LINE[1:]])).people) == 2
    data = AuditData.open(Request.of(data=yolo(tmp_path / "c", [LINE, "2" + OTHER_LINE[1:]])))
    assert (len(data.people), data.left_out(None)) == (1, 2)


def test_a_part_whose_frames_are_gone_is_a_fault(tmp_path):
    for part in ("day", "night"):
        (tmp_path / "labels" / part).mkdir(parents=True)
        (tmp_path / "labels" / part / "a.txt").write_text(LINE)
    write_pixels(tmp_path / "images/day/a.png", PIXELS)
    (tmp_path / "data.yaml").write_text("val: [images/day, images/night]\nkpt_shape: [2, 3]")
    assert faults(tmp_path / "data.yaml") == {"night/a.jpg": "it is missing"}
