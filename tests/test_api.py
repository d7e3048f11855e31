"""What `import noisepose` offers, on the pictures that people have."""

import ast
import ctypes
import gc
import json
import re
import subprocess
import sys
from pathlib import Path

import dots
import nbformat
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from skimage.data import camera

import noisepose
from noisepose.data.figures import draw_figure
from noisepose.evaluation.estimator import Estimator
from noisepose.explore.photo import PhotoExplorer
from noisepose.pose import skeleton

ROOT = Path(__file__).parents[1]
PIXELS, BOX = draw_figure(0, 23)[0], [22, 10, 71, 78]
PLANES = torch.tensor(PIXELS).permute(2, 0, 1)
KINDS = {
    "floats": PIXELS / 255,
    "16 bits": PIXELS.astype(np.uint16) * 257,
    "alpha": np.dstack([PIXELS, np.full(PIXELS.shape[:2], 200, np.uint8)]),
    "reversed twice": PIXELS[..., ::-1].copy()[..., ::-1],
    "PIL": Image.fromarray(PIXELS),
    "tensor": PLANES / 255,
    "bytes in a tensor": PLANES,
    "batch of one": (PLANES / 255).double()[None].requires_grad_(),
}


def test_the_import_is_light_and_lists_what_type_checkers_see():
    code = "import sys, noisepose; dir(noisepose); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    tree = ast.parse(Path(noisepose.__file__).read_text("utf-8"))
    [typed] = [node for node in tree.body if isinstance(node, ast.If)]
    names = sorted(alias.name for line in typed.body for alias in line.names)
    assert names == sorted(noisepose.__all__) == dir(noisepose)


@pytest.mark.parametrize("picture", KINDS.values(), ids=KINDS)
def test_every_kind_of_picture_gives_the_same_and_comes_back_as_it_came(picture):
    wanted = noisepose.predict(PIXELS, [BOX]).joints
    assert np.allclose(noisepose.predict(picture, [BOX]).joints, wanted, atol=0.01)
    for changed in (noisepose.add_noise(picture, 0.1), noisepose.denoise(picture, 0.1, "blur")):
        assert type(changed) is type(picture)
        for trait in ("mode", "size") if isinstance(picture, Image.Image) else ("shape", "dtype"):
            assert getattr(changed, trait) == getattr(picture, trait)


def test_a_file_and_its_pil_image_are_both_turned_upright(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(PIXELS).rotate(90, expand=True).save(path := tmp_path / "a.png", exif=turned)
    for picture in (path, str(path), Image.open(path)):
        assert np.array_equal(noisepose.add_noise(picture, 0), PIXELS)


def test_noise_has_its_sigma_and_its_seed_and_leaves_alpha_and_the_input_alone():
    grey = np.full((64, 64), 0.5, np.float32)
    first, again, other = (noisepose.add_noise(grey, 0.1, seed=seed) for seed in (0, 0, 1))
    assert first.std() == pytest.approx(0.1, rel=0.05) and (grey == 0.5).all()
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    assert (noisepose.add_noise(KINDS["alpha"], 0.3)[..., 3] == 200).all()


def test_twelve_bits_in_an_array_are_stated_and_kept():
    deep = np.full((64, 64), 2048, np.uint16)
    with pytest.raises(noisepose.InputError, match="bits=12"):
        noisepose.add_noise(deep, 0.1)
    noisy = noisepose.add_noise(deep, 0.1, bits=12)
    assert (noisy.mean(), noisy.std()) == pytest.approx((2048, 409.5), rel=0.05)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: noisepose.predict(None), "not a NoneType"),
        (lambda: noisepose.predict([PIXELS]), "not a list"),
        (lambda: noisepose.predict("absent.jpg"), "absent.jpg: it is missing"),
        (lambda: noisepose.predict(PIXELS.astype(int)), "not int64"),
        (lambda: noisepose.predict(PIXELS.astype(float)), "on the scale 0..1"),
        (lambda: noisepose.predict(PIXELS / 127.5 - 1), "on the scale 0..1"),
        (lambda: noisepose.predict(PLANES.numpy()), r"\(H, W, 3\), not \(3, 96, 96\)"),
        (lambda: noisepose.predict(torch.tensor(PIXELS)), r"\(3, H, W\), not \(96, 96, 3\)"),
        (lambda: noisepose.predict(PIXELS[:0]), "empty"),
        (lambda: noisepose.predict(PIXELS, [[1, 2, 3]]), r"\(N, 4\)"),
        (lambda: noisepose.predict(PIXELS, model=torch.nn.Identity()), "Wrap it"),
        (lambda: noisepose.predict(PIXELS, model="pose.pt"), "A model is"),
        (lambda: noisepose.predict(PIXELS, denoiser="bm4d"), "Did you mean bm3d"),
        (lambda: noisepose.add_noise(PIXELS, 25), "For 25 of 255"),
        (lambda: noisepose.add_noise(PIXELS, "0.1"), "`sigma` is a number"),
        (lambda: noisepose.add_noise(PIXELS, 0.1, noise=3), "a name or a function"),
        (lambda: noisepose.denoise(PIXELS, denoiser="ffdnet"), "needs weights"),
        (lambda: noisepose.CropEstimator("pose.onnx", ["nose"]), "wraps a function"),
        (lambda: Estimator.shipped()(PIXELS), "noisepose.predict"),
    ],
)
def test_wrong_input_gets_a_sentence(call, cause):
    with pytest.raises(noisepose.InputError, match=cause):
        call()


@pytest.mark.parametrize("how", [{"boxes": []}, {"model": dots.blind}], ids=["no box", "not found"])
def test_nobody_is_an_answer_like_any_other(how):
    poses = noisepose.predict(PIXELS, **how)
    joints = len(poses.skeleton.joints)
    assert (len(poses), poses.boxes.shape, poses.joints.shape) == (0, (0, 4), (0, joints, 2))
    assert list(poses) == poses.to_json() == [] and "radius" in poses.to_dataframe()
    assert poses.plot().render().startswith(b"\x89PNG")


def test_a_box_in_which_nobody_is_found_keeps_its_place():
    poses = noisepose.predict(PIXELS, [BOX], dots.blind)
    assert (
        json.loads(json.dumps(poses.to_json(), allow_nan=False))[0]["joints"]["head"]["x"] is None
    )
    assert poses.to_coco(joints=dots.JOINTS) == [] and poses._repr_jpeg_()


def test_people_can_be_taken_one_by_one():
    poses = noisepose.predict(PIXELS, [BOX, [5, 5, 60, 90]])
    first, second = poses
    assert np.array_equal(second.joints, poses.joints[1:]) and second.ids.tolist() == [1]
    assert first.to_json() + second.to_json() == poses.to_json()


def test_coco_results_are_perfect_for_cocos_own_evaluation(tmp_path):
    points = np.random.default_rng(0).uniform(20, 70, (17, 2))
    person = {"id": 1, "image_id": 7, "category_id": 1, "iscrowd": 0, "num_keypoints": 17}
    person |= {"area": 4, "bbox": [20, 20, 50, 50]}  # so small an area allows no half pixel
    person["keypoints"] = np.c_[points + 0.5, [2] * 17].ravel().tolist()
    content = {
        "info": {},
        "images": [{"id": 7}],
        "annotations": [person],
        "categories": [{"id": 1}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(content))
    labels = COCO(tmp_path / "labels.json")
    backwards = noisepose.FrameEstimator(lambda _: points[None, ::-1], skeleton.COCO.joints[::-1])
    results = json.loads(json.dumps(noisepose.predict(PIXELS, model=backwards).to_coco(7)))
    evaluation = COCOeval(labels, labels.loadRes(results), "keypoints")
    evaluation.evaluate()
    assert evaluation.ious[7, 1] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["heatmaps", "oblong", "whole", "blind"])
def test_the_explorer_takes_every_estimator(name):
    explorer = PhotoExplorer(estimator=f"{dots.__file__}:{name}")
    assert explorer.picture.value and not explorer.message.value


def test_the_host_process_is_left_alone(monkeypatch):
    class Watched(ctypes.CDLL):
        def __getattr__(self, name):
            assert name != "mallopt"
            return super().__getattr__(name)

    def state():
        return torch.get_num_threads(), torch.random.get_rng_state().tolist(), gc.get_freeze_count()

    monkeypatch.setattr(ctypes, "CDLL", Watched)
    before = state()
    noisy = noisepose.add_noise(PIXELS, 0.2)
    noisepose.predict(noisy, [BOX], Estimator.shipped(), denoiser="bm3d")
    PhotoExplorer()
    assert state() == before
    assert len(repr(Estimator.shipped())) < 100


def test_the_readmes_five_lines_draw_a_pose_under_noise(tmp_path, monkeypatch, capsys):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    assert len(ast.parse(code).body) == 5
    monkeypatch.chdir(tmp_path)
    Image.fromarray(camera()).save("photo.jpg")
    exec(code, names := {})
    [head] = names["poses"].to_dataframe().query("joint == 'head_top'")[["x", "y"]].to_numpy()
    assert np.linalg.norm(head - [230, 75]) < 40
    assert Image.open("pose.png").width > 400 and "left_wrist" in capsys.readouterr().out


def test_the_first_tutorial_reaches_a_curve_in_fifteen_lines():
    cells = nbformat.read(ROOT / "nbs/tutorials/start.ipynb", 4).cells
    [start] = [n for n, cell in enumerate(cells) if cell.source.startswith("## Your model")]
    code = "\n".join(cell.source for cell in cells[start:] if cell.cell_type == "code")
    assert len([line for line in code.splitlines() if line]) <= 15 and code.endswith(".plot()")
