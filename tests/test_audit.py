"""The audit, from its arguments to its report."""

import json
import re
import shutil
import sys
import tempfile
from itertools import chain, repeat

import dots
import numpy as np
import pandas as pd
import pytest
import torch
from label_files import coco_to_yolo

import noisepose
from noisepose import weights
from noisepose.audits import fine_tuning, measure
from noisepose.audits.audit import audit
from noisepose.audits.data import AuditData
from noisepose.audits.report import NOISE_WORDS
from noisepose.audits.request import Request
from noisepose.audits.run import run_audit
from noisepose.denoisers import ffdnet
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.evaluation import estimator
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.evaluation.parts import BUILT_IN, open_denoiser
from noisepose.models.hourglass import Hourglass
from noisepose.noise import spectrum_network
from noisepose.noise.camera import CameraNoise
from noisepose.pose.skeleton import MPII, Skeleton
from noisepose.runtime.hardware import with_threads
from noisepose.uncertainty.calibration import Calibration


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dots.write_dots(tmp_path_factory.mktemp("dots"))


def audited(data, out, *names, **options):
    models = [f"{dots.__file__}:{name}" for name in names or ["heatmaps"]]
    usual = {"model": models, "sigmas": "0,0.2", "denoisers": "none"}
    return audit(data, out=out, **usual | options)


def test_the_notebook_recommends_a_blur_and_leaves_its_files(data, tmp_path):
    asked = {"models": [f"{dots.__file__}:heatmaps"], "denoisers": "blur", "sigmas": "0,0.3"}
    verdict = run_audit(tmp_path, threads=1, data=data, require=85, **asked)
    assert (verdict.answer, verdict.setup, verdict.recommended) == ("fails", "plain", "blur")
    assert not verdict.ok
    scores = pd.read_csv(tmp_path / "scores.csv").set_index(["setup", "sigma"])
    assert scores.score["plain", 0] == scores.score["blur", 0] == 100
    assert scores.high["plain", 0.3] < scores.low["blur", 0.3]
    assert (set(scores.noise), set(scores.people)) == ({"g-div"}, {44})
    for name in ("notebooks/audit.ipynb", "figures/accuracy.pdf", "scores.tex", "joints.csv"):
        assert (tmp_path / name).stat().st_size
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "one dangerous error in a million hours" in page and "<dt>seed</dt>" in page
    assert verdict.setups["plain"] in page and verdict.next_steps[0] in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_in_python_everything_may_live_in_the_caller(data, tmp_path, monkeypatch):
    def smooth(images, sigma):
        return torch.nn.functional.avg_pool2d(images, 5, 1, 2)

    def speckle(images, sigma, generator):
        return images + sigma * torch.randn(images.shape, generator=generator)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    models = {"<mine>": dots.heatmaps, "whole": dots.whole}
    found = audit(data, models, np.array([0, 0.3]), [smooth], noise=speckle, require=75)
    scores = found.scores.set_index(["setup", "sigma"]).score
    assert list(scores.index.unique(0)) == ["plain", "whole", "smooth", "whole+smooth"]
    assert scores["plain", 0] == 100 and scores["smooth", 0.3] > scores["plain", 0.3] + 30
    assert (found.verdict.recommended, found.noise) == ("smooth", "speckle")
    assert len(found.plot().axes) == 2 and len(repr(found)) < 2000
    assert "&lt;mine&gt;" in found._repr_html_() and "<mine>" not in found._repr_html_()
    assert not list(tmp_path.iterdir())


def test_a_denoiser_in_a_file_gets_every_frame(data, tmp_path):
    (tmp_path / "mine.py").write_text("def wreck(images, sigma):\n    return images.flip(3)")
    options = {"denoisers": f"{tmp_path}/mine.py:wreck", "setup": "mine.wreck", "require": 50}
    found = audited(data, tmp_path, sigmas=0, **options)
    assert (found.verdict.answer, found.verdict.recommended) == ("fails", "plain")


def test_every_kind_of_estimator_gets_regions_and_a_calibration(data, tmp_path):
    found = audited(data, tmp_path, "heatmaps", "oblong", "whole", "blind", sigmas="0,0.1")
    scores = pd.read_csv(tmp_path / "scores.csv").set_index(["setup", "sigma"])
    seeing, blind = scores.drop("dots.blind", level=0), scores.loc["dots.blind"]
    assert seeing.coverage.between(82, 100).all() and (seeing.dont_know < 15).all()
    assert scores.region_pixels["plain", 0] < min(1, scores.region_pixels["plain", 0.1])
    assert (blind.dont_know == 100).all() and blind.coverage.isna().all()
    sigmas = found.performance["plain"][0.1].observations.sigma
    assert np.median(sigmas) == pytest.approx(0.1, rel=0.1)
    first = found.candidates["plain"].estimator
    assert Calibration.load(tmp_path / "calibrations/plain.safetensors", first).body.all()


def test_people_at_the_frame_s_edge_get_no_regions_in_an_audit_either(tmp_path):
    labels = dots.write_dots(tmp_path) / "annotations/person_keypoints_val.json"
    content = json.loads(labels.read_text())
    for person in content["annotations"][::4]:
        person["bbox"][3] = dots.HEIGHT - person["bbox"][1]
    labels.write_text(json.dumps(content))
    assert audited(tmp_path, None, sigmas=0).scores.dont_know.between(25, 35).all()


def test_a_few_videos_are_too_few_for_regions(data, tmp_path):
    assert (audited(data, tmp_path, group=r"video\d+", sigmas=0).scores.dont_know == 100).all()


def test_every_kind_of_estimator_finds_the_labels(data):
    found = audited(data, None, "reordered", "heatmaps", "oblong", "whole", sigmas=0)
    assert list(found.candidates) == ["plain", "dots.heatmaps", "dots.oblong", "dots.whole"]
    assert found.scores.score.tolist() == [100] * 4
    assert found.scores.pixels_99.max() < 1.5 and found.scores.oks.min() > 95
    assert set(found.joint_scores.joint) == {"left_hand", "head"}  # those that the first has
    assert found.verdict.cautions == [
        "No setup is scored on right_hand, so none can pass without --joints."
    ]
    assert len(found.pairs) == 6


def test_missed_people_are_wrong_and_phantoms_are_counted(data):
    found = audited(data, None, "whole", "blind")
    blind = found.performance["dots.blind"][0]
    assert (blind.score.value, blind.oks.value, blind.missed, blind.not_finite) == (0, 0, 44, 0)
    assert blind.pixels == [np.inf] * 3 and blind.confident_errors.value == 0
    assert found.scores.found_in_empty_frames.tolist() == [0, 2, 0, 0]


def test_confident_errors_are_the_errors_above_the_threshold(data):
    sure, unsure = (audited(data, None, "whole", confident=c).scores.iloc[1] for c in (0, 2))
    assert sure.extra_detections and sure.confident_errors > unsure.confident_errors == 0
    assert sure.confident_errors == pytest.approx(100 - sure.score, abs=3.0 * sure.missed_people)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("not_a_number", "NaN or infinity for left_hand, right_hand, head in the clean frame"),
        ("too_few", r"names 3 joints .* not \(2, 2, 48, 48\)"),
        ("transposed", r"proportions, not \(2, 3, 36, 72\)"),
        ("wordy", "not this dict"),
        ("animal", "no scored joint in common"),
        ("flat", r"\(people found, 3, 2 or 3\), not \(3, 3\)"),
        ("ghost", "all NaN"),
        ("brightest", "does not say which joints"),
    ],
)
def test_a_faulty_estimator_is_refused_before_any_sweep(data, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        audited(data, tmp_path, name)


def test_later_faults_are_named(data, tmp_path):
    found = audited(data, tmp_path, "fragile", "swapped")
    assert found.scores.score[:2].tolist() == [100, 0]
    assert found.verdict.cautions == [
        "dots.swapped scores better with left and right swapped. Check its joints' names.",
        "plain returned NaN or infinite joints, counted as wrong: 132 at sigma 0.2.",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"denoisers": "bm3"}, "Did you mean bm3d"),
        ({"denoisers": "ffdnet"}, "needs weights"),
        ({"require": 150}, "require: .* 100"),
        ({"require": float("nan")}, "require"),
        ({"require": 0.85}, "For 85%, give 85"),
        ({"setup": "bm3d"}, "Unknown setup 'bm3d'. Choose from: plain"),
        ({"joints": "left_hnd"}, "Did you mean left_hand"),
        ({"model": torch.nn.Identity()}, "does not say which joints"),
        ({"model": []}, "no model"),
        ({"denoisers": [3]}, "a name or a function"),
        ({"requires": 85}, "Did you mean require"),
        ({"sigmas": "25"}, "give 0.098"),
        ({"noise": "gdiv"}, "Did you mean g-div"),
        ({"noise": "rain"}, "mixed, shot, impulse, correlated, jpeg"),
        ({"model": "pose.pt"}, "unlike pose.pt"),
        ({"model": "absent.onnx"}, "Cannot read absent.onnx"),
        ({"group": "("}, "must be 'folder' or a pattern"),
        ({"group": "clip"}, "does not match the frame"),
        ({"fine_tune": 5}, "Only our own models"),
    ],
)
def test_a_wrong_argument_is_named(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        audited(data, tmp_path, **options)


def test_a_faulty_frame_is_skipped_only_on_request(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "val/video0_01.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)video0_01.png.*--skip-bad-frames"):
        AuditData.open(Request.of(data=copy))
    kept = AuditData.open(Request.of(data=copy, skip_bad_frames=True))
    assert (len(kept.people), kept.facts["Faulty frames skipped"]) == (43, 1)


def test_yolo_labels_and_threads_change_no_score(data, tmp_path):
    yolo, columns = coco_to_yolo(data, tmp_path / "yolo"), []
    for threads, labels in enumerate([data, yolo], 1):
        with with_threads(threads):
            found = audited(labels, tmp_path / str(threads), denoisers="blur", limit=12)
        columns.append(found.scores.score.tolist())
    assert columns[0] == columns[1] and len(set(columns[0])) > 1


def test_a_measured_camera_and_ffdnet(data, tmp_path):
    CameraNoise(*[((0, 0.2), (1, 0.3))] * 3, 0.5, 0.5, 0.5, (0.2,), (0.2,), 0, 1).save(
        tmp_path / "cell 3.json"
    )
    FFDNet(width=4, layers=3).save(tmp_path / "ffdnet.safetensors")
    files = {"noise": tmp_path / "cell 3.json", "ffdnet": tmp_path / "ffdnet.safetensors"}
    scores = audited(data, tmp_path, sigmas="", limit=8, **files).scores
    assert set(scores.noise) == {"cell 3"} and scores.sigma.tolist() == [0, 1, 2] * 2
    assert scores.setup.tolist() == ["plain"] * 3 + ["ffdnet"] * 3
    assert scores.score[0] == scores.score[3] > scores.score[1] > scores.score[4]


def test_only_new_work_is_done(data, tmp_path, monkeypatch):
    swept, real = [], measure.sweep_people
    monkeypatch.setattr(
        measure, "sweep_people", lambda *a, **how: swept.append(len(a[1])) or real(*a, **how)
    )
    for seed, sigmas in [(0, "0"), (0, "0,0.1"), (0, "0,0.1"), (1, "0")]:
        torch.manual_seed(seed)
        network = Hourglass(joints=3, channels=8, stacks=1, depth=1)
        model = tmp_path / "model.safetensors"
        Estimator(network, Skeleton("dots", tuple(dots.JOINTS)), Reading(32)).save(model)
        audited(data, tmp_path, model=model, sigmas=sigmas, limit=4)
    assert swept == [1, 1, 0, 1]


def test_without_denoisers_no_shipped_weights_are_loaded(data, monkeypatch):
    spectrum_network.shipped_network.cache_clear()
    monkeypatch.setattr(weights, "safe_open", None)  # opening any file of weights now fails
    assert audit(data, dots.heatmaps, [0, 0.05], [], require=50).verdict


def test_names_stay_text_and_no_other_bm3d_or_pose_model_is_loaded(tmp_path, monkeypatch):
    joints = ["=1+1", "<script>", "$\\bad{$"]
    data = dots.write_dots(tmp_path / "$a_&", 4, 0, joints, "<b>$x^{{{number}.png")
    model = tmp_path / "@50%_<i>$.py"
    model.write_text(
        "from noisepose.evaluation.own import CropEstimator\n"
        f"model = CropEstimator(lambda crops: crops.flip(2), {joints!r}, 48, 48)"
    )
    monkeypatch.setitem(sys.modules, "bm3d", None)  # importing it now fails
    monkeypatch.setattr(estimator, "load_weights", None)
    options = {"model": f"{model}:model", "denoisers": "blur,bm3d", "require": 50}
    verdict = audited(data, tmp_path, **options).verdict
    assert verdict.answer == "too few frames to tell" and not verdict.ok
    page = (tmp_path / "report.html").read_text("utf-8")
    assert not re.search("<(script|b|i)>", page)
    assert all(f"&lt;{tag}&gt;" in page for tag in ("script", "b", "i"))
    assert "'=1+1" in set(pd.read_csv(tmp_path / "joints.csv").joint)
    assert set(pd.read_csv(tmp_path / "scores.csv").estimator) == {"'@50%_<i>$.model"}
    assert (
        r"@50\%\_\textless{}i\textgreater{}\$.model alone" in (tmp_path / "scores.tex").read_text()
    )
    assert json.loads((tmp_path / "verdict.json").read_text())["answer"] == verdict.answer


def test_fine_tuning_learns_new_joints_and_never_sees_an_audited_video(data, tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = Hourglass(joints=2, channels=16, stacks=1, depth=1)
    start = Estimator(network, Skeleton("old", ("tail", "head")), Reading(32, refine=True))
    start.save(tmp_path / "start.safetensors")
    seen, real = set(), fine_tuning.write_patches

    def noted(folder, people, **options):
        seen.update(name.split("_")[0] for name in people.frame)
        real(folder, people, **options)

    monkeypatch.setattr(fine_tuning, "write_patches", noted)
    options = {"model": tmp_path / "start.safetensors", "group": r"video\d+", "sigmas": "0,0.05"}
    found = audited(data, tmp_path, fine_tune=80, **options)
    tested = {name.split("_")[0] for name in found.data.people.frame}
    assert (len(seen), len(tested), seen & tested) == (8, 3, set())
    assert found.curve("fine-tuned")[0.05].value > found.curve("plain")[0.05].value + 40
    tuned = tmp_path / "fine-tuned.safetensors"
    assert Estimator.load(tuned).skeleton.joints == tuple(dots.JOINTS)
    # The first model could have been audited on all frames, and the tuned one could not.
    shares = [found.evidence(name, 50).audited for name in ("plain", "fine-tuned")]
    assert shares == [pytest.approx(12 / 44), 1]

    # Nor does a later audit, which is given only the checkpoint.
    later = audited(data, None, model=tuned, sigmas=0)
    assert {name.split("_")[0] for name in later.data.people.frame} == tested
    with pytest.raises(InputError, match="would replace its own input"):
        audited(data, tmp_path, model=tuned, fine_tune=1)


def test_a_model_of_other_joints_can_be_tuned_but_cannot_pass(data):
    start = Estimator(
        Hourglass(joints=1, channels=8, depth=1), Skeleton("", ("tail",)), Reading(32)
    )
    options = {"model": start, "fine_tune": 1, "sigmas": 0, "require": 50}
    with pytest.raises(InputError, match="no scored joint in common"):
        audited(data, None, **options)
    found = audited(data, None, setup="fine-tuned", **options)
    assert list(found.candidates) == [found.verdict.setup] == ["fine-tuned"]


def test_the_default_is_the_shipped_model(shared):
    found = audit(shared / "coco", sigmas=0, denoisers=[], require=20)
    assert found.estimators["shipped"].skeleton == MPII
    assert len(found.joint_scores) == 12 and found.scores.score[0] > 30
    assert found.verdict.answer == "incomplete" and "left_ear" in found.verdict.text
    assert any("research only" in caution for caution in found.verdict.cautions)


@pytest.mark.parametrize("people", [1, 2, 6])
def test_a_slow_first_call_is_not_latency(data, tmp_path, monkeypatch, people):
    milliseconds = chain([5000], repeat(7))
    monkeypatch.setattr(measure, "_milliseconds", lambda work: next(milliseconds))
    assert audited(data, None, limit=people, sigmas=0).latency == {"plain": 7}


def test_a_new_version_of_ffdnet_has_a_new_key(tmp_path, monkeypatch):
    FFDNet().save(weights := tmp_path / "ffdnet.safetensors")
    _, key = open_denoiser(weights)
    assert open_denoiser(weights)[1] == key
    monkeypatch.setattr(ffdnet, "VERSION", ffdnet.VERSION + 1)
    assert open_denoiser(weights)[1] != key


def test_the_report_of_a_single_sigma_says_what_its_noise_is(data, tmp_path):
    assert NOISE_WORDS.keys() == BUILT_IN["noise"].keys()
    audited(data, tmp_path, noise="impulse", sigmas=0.1, limit=4)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Noise: impulse (salt and pepper, on the share 4 sigma² of the pixels)" in page


def test_behind_a_detector_missed_people_and_phantoms_count(data, tmp_path):
    def run(detector, **options):
        return audit(data, dots.heatmaps, [0], [], detector=detector, **options).scores.iloc[0]

    good, blind, eager = map(run, [dots.around_dots, lambda _: [], lambda _: [[0, 0, 4, 4]]])
    assert (good.score, good.missed_people, good.extra_detections) == (100, 0, 0)
    assert (blind.score, blind.missed_people) == (0, 44)
    assert eager.found_in_empty_frames == 2


def test_a_calibration_from_behind_a_detector_holds_only_behind_it(data, tmp_path):
    model, detector = (f"{dots.__file__}:{name}" for name in ("heatmaps", "around_dots"))
    audit(data, model, [0, 0.02, 0.04], [], tmp_path, detector=detector)
    frame, file = data / "val/video0_00.png", tmp_path / "calibrations/plain.safetensors"
    poses = noisepose.predict(frame, model=model, detector=detector, calibration=file)
    assert len(poses) == 1 and "no calibration" not in poses.regions.doubts[0]
    with pytest.raises(InputError, match="another estimator"):
        noisepose.predict(frame, model=model, detector=None, calibration=file)
