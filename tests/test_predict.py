import json
from pathlib import Path

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image
from skimage.data import brick, camera

from noisepose.cli.main import main
from noisepose.data.figures import draw_figure
from noisepose.data.load import load_people
from noisepose.evaluation.estimator import Estimator
from noisepose.evaluation.locate import locate
from noisepose.evaluation.onnx_files import export_onnx
from noisepose.evaluation.scores import pckh
from noisepose.images import read_pixels
from noisepose.pose.boxes import joint_boxes
from noisepose.uncertainty.calibration import SHIPPED_CALIBRATION
from noisepose.units import to_images

PIXELS = draw_figure(0, 1)[0][:, 8:88]
STORED, DOTS = (Path(__file__).parent / n for n in ("stored/estimator.safetensors", "dots.py"))


def predict(capsys, folder, *arguments, detector="none"):
    options = "--out", folder / "poses", "--detector", detector
    status = main(["predict", *map(str, [*options, *arguments])])
    printed = capsys.readouterr()
    return json.loads(printed.out) if status == 0 else printed.err


def test_a_photo_gives_the_same_joints_however_it_is_saved(tmp_path, capsys):
    (tmp_path / "in/other").mkdir(parents=True)
    photo, turned = Image.fromarray(PIXELS), Image.Exif()
    turned[0x0112] = 6
    photo.save(tmp_path / "in/Zoë 1.PNG")
    photo.convert("RGBA").save(tmp_path / "in/other/Zoë 1.PNG")
    photo.save(tmp_path / "in/plain.bmp")
    photo.rotate(90, expand=True).save(tmp_path / "in/turned.png", exif=turned)
    answers = predict(capsys, tmp_path, tmp_path / "in")
    assert [answer["people"] for answer in answers] == [answers[0]["people"]] * 4
    assert set(answers[0]["people"][0]["joints"]["left_wrist"]) == {
        "x",
        "y",
        "score",
        "radius",
        "in_frame",
    }
    assert {str(file) for file in (tmp_path / "poses").glob("*.png")} == {
        a["overlay"] for a in answers
    }
    assert len({answer["overlay"] for answer in answers}) == 4


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--box", "0.1,0.1,0.9,0.9"], "in pixels"),
        (["--box", "50,50,20,90"], "in pixels"),
        (["--box", "0,0,nan,90"], "in pixels"),
        (["--box", "100,0,150,90"], "outside the 80 x 96"),
        (["--coverage", "0.9"], "percentage from 50"),
        (["--calibration", "absent.safetensors"], "absent.safetensors"),
        (["absent.jpg"], "absent.jpg"),
        (["--model", "absent.safetensors"], "absent.safetensors"),
    ],
)
def test_wrong_input_is_named_and_nothing_is_written(tmp_path, capsys, arguments, cause):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    assert cause in predict(capsys, tmp_path, tmp_path / "a.png", *arguments)
    assert not (tmp_path / "poses").exists()


def test_regions_grow_with_the_coverage_until_nothing_can_be_promised(tmp_path, capsys):
    Image.fromarray(draw_figure(0, 23)[0]).resize((192, 192)).save(photo := tmp_path / "whole.png")
    half, most, nearly_all = (
        predict(capsys, tmp_path, photo, "--box=45,20,141,155", "--coverage", asked)[0]["people"][0]
        for asked in (50, 90, 99.9)
    )
    assert 0 < half["joints"]["neck"]["radius"] < most["joints"]["neck"]["radius"]
    assert (np.ptp(half["body"], axis=0) < np.ptp(most["body"], axis=0)).all()
    assert (most["coverage"], most["dont_know"]) == (90, None)
    assert nearly_all["body"] is nearly_all["joints"]["neck"]["radius"] is None
    assert "too few" in nearly_all["dont_know"]


def test_another_model_never_gets_the_shipped_regions(tmp_path, capsys):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    other = tmp_path / "a.png", "--model", Path(__file__).parent / "stored/estimator.safetensors"
    [person] = predict(capsys, tmp_path, *other)[0]["people"]
    assert person["body"] is None and "no calibration" in person["dont_know"]
    refusal = predict(capsys, tmp_path, *other, "--calibration", SHIPPED_CALIBRATION)
    assert "another estimator" in refusal


def test_the_shipped_model_finds_real_people_from_their_boxes(shared):
    everyone, estimator = load_people(shared / "lsp").people, Estimator.shipped()
    people = everyone[everyone.test][:40]
    boxes = joint_boxes(people.joints, people.labelled) + np.array([-8, -8, 8, 8])
    found = [
        locate(estimator, to_images(read_pixels(people.folder / name))[0], [box]).joints[0]
        for name, box in zip(people.frame, boxes, strict=True)
    ]
    assert pckh(np.stack(found), people) > 60


def test_a_sliver_of_a_photo_has_joints_but_no_regions(tmp_path, capsys):
    Image.fromarray(PIXELS[:, :3]).save(tmp_path / "a.png")
    [person] = predict(capsys, tmp_path, tmp_path / "a.png", "--box=0,0,3,96")[0]["people"]
    assert person["body"] is None and "could not be estimated" in person["dont_know"]


@pytest.mark.parametrize("box", ["0,0,512,600", "0,0,512,1040"])
def test_a_person_whose_legs_are_cut_off_gets_no_regions(tmp_path, capsys, box):
    photo = get_sample_data("grace_hopper.jpg", asfileobj=False)
    [person] = predict(capsys, tmp_path, photo, f"--box={box}")[0]["people"]
    assert person["body"] is None and "frame's edge" in person["dont_know"]
    assert {joint["radius"] for joint in person["joints"].values()} == {None}


def test_a_person_without_a_box_gets_no_regions(tmp_path, capsys):
    person = Image.fromarray(draw_figure(0, 23)[0]).resize((192, 192))
    wide = Image.new("RGB", (400, 192), person.getpixel((0, 0)))
    wide.paste(person, (104, 0))
    wide.save(photo := tmp_path / "wide.png")
    [unboxed] = predict(capsys, tmp_path, photo)[0]["people"]
    [boxed] = predict(capsys, tmp_path, photo, "--box=149,20,245,155")[0]["people"]
    assert "need the person's box" in unboxed["dont_know"] and unboxed["body"] is None
    assert boxed["dont_know"] is None


def test_by_default_everybody_is_found_and_nobody_is_invented(tmp_path, capsys):
    Image.fromarray(np.hstack([camera(), camera()[:, ::-1]])).save(tmp_path / "two.png")
    Image.fromarray(brick()).save(tmp_path / "wall.png")
    two, wall = predict(capsys, tmp_path, tmp_path, detector="shipped")
    heads = sorted(person["joints"]["head_top"]["x"] for person in two["people"])
    assert heads == pytest.approx([235, 788], abs=40) and wall["people"] == []
    assert not any(person["joints"]["left_ankle"]["radius"] for person in two["people"])


def test_an_overlay_replaces_only_an_earlier_overlay(tmp_path, capsys):
    Image.fromarray(PIXELS).save(photo := tmp_path / "a.png")
    assert predict(capsys, tmp_path, photo) == predict(capsys, tmp_path, photo)
    (mine := tmp_path / "poses/a.png.pose.png").write_bytes(b"retouched")
    assert "is not as `noisepose predict` wrote it" in predict(capsys, tmp_path, photo)
    assert mine.read_bytes() == b"retouched"


def test_the_command_takes_an_export_and_a_function(tmp_path, capsys):
    Image.fromarray(PIXELS).save(photo := tmp_path / "a.png")
    export_onnx(Estimator.load(STORED), tmp_path / "pose.onnx")
    ours, exported, whole, blind = (
        predict(capsys, tmp_path, photo, "--model", model)[0]["people"]
        for model in (STORED, tmp_path / "pose.onnx", f"{DOTS}:whole", f"{DOTS}:blind")
    )
    for name, joint in ours[0]["joints"].items():
        assert exported[0]["joints"][name] == pytest.approx(joint, abs=0.02)
    assert list(whole[0]["joints"]) == ["left_hand", "right_hand", "head"] and blind == []


def test_twelve_bits_give_the_joints_of_eight_or_a_refusal(tmp_path, capsys):
    Image.fromarray(grey := PIXELS[..., 1]).save(tmp_path / "a.png")
    Image.fromarray(np.uint16(np.round(grey * (4095 / 255)))).save(tmp_path / "b.png")
    assert "--bits 12" in predict(capsys, tmp_path, tmp_path / "b.png")
    eight, twelve = predict(capsys, tmp_path, tmp_path / "a.png", tmp_path / "b.png", "--bits", 12)
    necks = [answer["people"][0]["joints"]["neck"] for answer in (eight, twelve)]
    assert necks[0] == pytest.approx(necks[1], abs=0.1)
