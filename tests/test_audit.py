"""The audit, from its arguments to its report."""

import json
import re
import shutil
import sys
from dataclasses import replace
from itertools import chain, repeat

import dots
import numpy as np
import pandas as pd
import pytest
import torch
from label_files import coco_to_yolo

from noisepose.audits import latency, remedy
from noisepose.audits.audit import Audit
from noisepose.audits.decision import Limit, confirming, decide
from noisepose.audits.findings import Findings
from noisepose.audits.report import NOISE_WORDS, write_report
from noisepose.audits.request import Request
from noisepose.audits.run import run_audit
from noisepose.audits.sample import Sample
from noisepose.audits.verdict import cautions
from noisepose.denoisers import ffdnet
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.evaluation import estimator, sweep
from noisepose.evaluation.estimator import Estimator, Reading
from noisepose.evaluation.parts import BUILT_IN, open_denoiser
from noisepose.evaluation.scores import Score
from noisepose.models.hourglass import Hourglass
from noisepose.noise.camera import CameraNoise
from noisepose.pose.skeleton import MPII, Skeleton
from noisepose.runtime.hardware import with_threads
from noisepose.uncertainty.calibration import Calibration


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dots.write_dots(tmp_path_factory.mktemp("dots"))


def request_for(data, out, *names, **options):
    models = [f"{dots.__file__}:{name}" for name in names or ["heatmaps"]]
    usual = {"models": models, "sigmas": "0,0.2", "denoisers": "none"}
    return Request.of(data=data, out=out, **usual | options)


def audited(*arguments, **options):
    return Findings(Audit(request_for(*arguments, **options)))


def test_the_notebook_recommends_a_blur_and_leaves_its_files(data, tmp_path):
    request = request_for(data, tmp_path, denoisers="blur", sigmas="0,0.3", require=75)
    verdict = run_audit(request, threads=1)
    assert (verdict.answer, verdict.setup, verdict.ok) == ("passes", "blur", True)
    scores = pd.read_csv(tmp_path / "scores.csv").set_index(["setup", "sigma"])
    assert scores.score["plain", 0] == scores.score["blur", 0] == 100
    assert scores.high["plain", 0.3] < scores.low["blur", 0.3]
    assert (set(scores.noise), set(scores.people)) == ({"g-div"}, {44})
    for name in ("notebooks/audit.ipynb", "figures/accuracy.pdf", "scores.tex", "joints.csv"):
        assert (tmp_path / name).stat().st_size
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "one dangerous error in a million hours" in page and "<dt>seed</dt>" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


def test_every_kind_of_estimator_gets_regions_and_a_calibration(data, tmp_path):
    findings = audited(data, tmp_path, "heatmaps", "oblong", "whole", "blind", sigmas="0,0.1")
    write_report(findings)
    scores = pd.read_csv(tmp_path / "scores.csv").set_index(["setup", "sigma"])
    seeing, blind = scores.drop("dots.blind", level=0), scores.loc["dots.blind"]
    assert seeing.coverage.between(82, 100).all() and (seeing.dont_know < 15).all()
    assert scores.region_pixels["plain", 0] < min(1, scores.region_pixels["plain", 0.1])
    assert (blind.dont_know == 100).all() and blind.coverage.isna().all()
    assert np.median(findings.audit.predictions["plain", 0.1].levels[:, 0]) == pytest.approx(
        0.1, rel=0.1
    )
    hashed = findings.entries["plain"].candidate.model.hashed
    assert Calibration.load(tmp_path / "calibrations/plain.safetensors", hashed).body.all()


def test_a_few_videos_are_too_few_for_regions(data, tmp_path):
    assert (audited(data, tmp_path, group=r"video\d+", sigmas=0).scores.dont_know == 100).all()


def test_every_kind_of_estimator_finds_the_labels(data, tmp_path):
    findings = audited(data, tmp_path, "heatmaps", "oblong", "whole", "reordered", sigmas=0)
    assert list(findings.entries) == ["plain", "dots.oblong", "dots.whole", "dots.reordered"]
    assert [found.score.value for found in findings.cells.values()] == [100] * 4
    assert max(found.pixels[-1] for found in findings.cells.values()) < 1.5
    assert min(found.oks.value for found in findings.cells.values()) > 95
    assert set(findings["plain", 0].joints) == {"left_hand", "head"}  # those that all four have
    assert cautions(findings) == [
        "dots.reordered lacks right_hand, so no setup is scored on those."
    ]
    assert len(findings.pairs) == 6


def test_missed_people_are_wrong_and_phantoms_are_counted(data, tmp_path):
    findings = audited(data, tmp_path, "whole", "blind")
    blind = findings["dots.blind", 0]
    assert (blind.score.value, blind.oks.value, blind.missed, blind.not_finite) == (0, 0, 44, 0)
    assert blind.pixels == [np.inf] * 3 and blind.confident_errors.value == 0
    assert findings.scores.found_in_empty_frames.tolist() == [0, 2, 0, 0]


def test_confident_errors_are_the_errors_above_the_threshold(data, tmp_path):
    sure, unsure = (audited(data, tmp_path, confident=c)["plain", 0.2] for c in (0, 2))
    assert sure.confident_errors.value == pytest.approx(100 - sure.score.value)
    assert sure.confident_errors.value > unsure.confident_errors.value == 0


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
        Audit(request_for(data, tmp_path, name))


def test_later_faults_are_named(data, tmp_path):
    findings = audited(data, tmp_path, "fragile", "swapped")
    assert (findings["plain", 0].score.value, findings["plain", 0.2].score.value) == (100, 0)
    assert cautions(findings) == [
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
        ({"sigmas": "25"}, "give 0.098"),
        ({"noise": "gdiv"}, "Did you mean g-div"),
        ({"noise": "rain"}, "mixed, shot, impulse, correlated, jpeg"),
        ({"models": "pose.pt"}, "unlike pose.pt"),
        ({"models": "absent.onnx"}, "Cannot read absent.onnx"),
        ({"group": "("}, "must be 'folder' or a pattern"),
        ({"group": "clip"}, "does not match the frame"),
        ({"fine_tune": 5}, "Only our own models"),
    ],
)
def test_a_wrong_argument_is_named(data, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        Audit(request_for(data, tmp_path, **options))


def test_a_faulty_frame_is_skipped_only_on_request(data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "data")
    (copy / "val/video0_01.png").write_bytes(b"")
    with pytest.raises(InputError, match=r"(?s)video0_01.png.*--skip-bad-frames"):
        Sample.open(request_for(copy, tmp_path))
    sample = Sample.open(request_for(copy, tmp_path, skip_bad_frames=True))
    assert (len(sample.people), sample.facts["Faulty frames skipped"]) == (43, 1)


def test_yolo_labels_and_threads_change_no_score(data, tmp_path):
    yolo, columns = coco_to_yolo(data, tmp_path / "yolo"), []
    for threads, labels in enumerate([data, yolo], 1):
        with with_threads(threads):
            findings = audited(labels, tmp_path / str(threads), denoisers="blur", limit=12)
        columns.append([repr(found.score) for found in findings.cells.values()])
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


def test_only_new_work_is_done_and_new_weights_are_noticed(data, tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(
        "from pathlib import Path\nfrom noisepose.evaluation.own import CropEstimator\n"
        "shift = lambda: int(Path(__file__).with_name('weights').read_text())\n"
        f"model = CropEstimator(lambda crops: crops.roll(shift(), 3), {dots.JOINTS}, 48, 48)"
    )
    swept, real = [], sweep.sweep
    monkeypatch.setattr(
        sweep, "sweep", lambda *given, **how: swept.append(len(given[1])) or real(*given, **how)
    )
    scores = []
    for weights, sigmas in [("0", "0"), ("0", "0,0.1"), ("0", "0,0.1"), ("9", "0")]:
        (tmp_path / "weights").write_text(weights)
        findings = audited(
            data, tmp_path, models=f"{tmp_path}/mine.py:model", sigmas=sigmas, limit=4
        )
        scores.append(findings["plain", 0].score.value)
    assert (swept, scores) == ([1, 1, 0, 1], [100, 100, 100, 0])


def test_names_stay_text_and_nothing_non_commercial_is_loaded(tmp_path, monkeypatch):
    joints = ["=1+1", "<script>", "$\\bad{$"]
    data = dots.write_dots(tmp_path / "$a_&", 4, 0, joints, "<b>$x^{{{number}.png")
    model = tmp_path / "@50%_<i>$.py"
    model.write_text(
        "from noisepose.evaluation.own import CropEstimator\n"
        f"model = CropEstimator(lambda crops: crops.flip(2), {joints!r}, 48, 48)"
    )
    monkeypatch.setitem(sys.modules, "bm3d", None)  # importing it now fails
    monkeypatch.setattr(estimator, "load_weights", None)
    options = {"models": f"{model}:model", "denoisers": "blur,bm3d", "require": 50}
    verdict = write_report(audited(data, tmp_path, **options))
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


@pytest.fixture(scope="module")
def crowd(data):
    """Four hundred people in as many frames."""
    people = Sample.open(request_for(data, "unused")).people[np.zeros(400, int)]
    return replace(people, frame=np.arange(400).astype(str))


def right(rows):
    return np.broadcast_to(np.asarray(rows, bool)[None, :, None], (1, len(rows), 3))


def test_a_choice_that_fails_on_the_other_frames_is_not_recommended(crowd):
    second = confirming(crowd, 0)
    decision = decide(crowd, {"lucky": right(~second), "other": right(second)}, 45)
    assert (decision.setup, decision.answer) == ("lucky", "too few frames to tell")
    assert decision.confirmation[0].value == 0


@pytest.mark.parametrize(
    ("frames", "share", "required", "answer"),
    [
        (400, 1, 99, "passes"),
        (100, 1, 99, "too few frames to tell"),  # though every joint is right
        (19, 1, 10, "too few frames to tell"),
        (19, 0, 90, "too few frames to tell"),
        (400, 0.5, 60, "none passes"),
        (400, 0.5, None, "nothing required"),
    ],
)
def test_answers(crowd, frames, share, required, answer):
    correct = {"plain": right(np.arange(frames) < share * frames)}
    assert decide(crowd[:frames], correct, required).answer == answer


def test_a_setup_at_the_edge_seldom_passes_however_many_are_tried(crowd):
    random, people = np.random.default_rng(0), crowd[:80]
    trials = [{str(n): right(random.random(80) < 0.8) for n in range(8)} for _ in range(40)]
    assert sum(decide(people, trial, 80).answer == "passes" for trial in trials) <= 4


def test_where_a_setup_stops():
    curve = {0: 95, 0.1: 82, 0.2: 72, 0.3: 90}
    curve = {sigma: Score(value + np.array([0.0, -5, 5])) for sigma, value in curve.items()}
    assert Limit.of(curve, 80, 500) == Limit(0, 0.2, pytest.approx(0.12))
    assert Limit.of(curve, 99, 500) == Limit(None, 0, None)
    assert Limit.of(curve, 50, 500) == Limit(0.3, None, None)


def test_frames_of_one_video_count_once(data, tmp_path):
    apart, grouped = (audited(data, tmp_path, require=20, group=g) for g in ("", r"video\d+"))
    assert (apart.scorer.frames, apart.decision.answer) == (44, "passes")
    assert (grouped.scorer.frames, grouped.decision.answer) == (11, "too few frames to tell")


def test_fine_tuning_learns_new_joints_and_never_sees_an_audited_video(data, tmp_path, monkeypatch):
    torch.manual_seed(0)
    network = Hourglass(joints=2, channels=16, stacks=1, depth=1)
    start = Estimator(network, Skeleton("old", ("tail", "head")), Reading(32, refine=True))
    start.save(tmp_path / "start.safetensors")
    seen, real = set(), remedy.write_patches

    def noted(folder, people, **options):
        seen.update(name.split("_")[0] for name in people.frame)
        real(folder, people, **options)

    monkeypatch.setattr(remedy, "write_patches", noted)
    options = {"models": tmp_path / "start.safetensors", "group": r"video\d+", "sigmas": "0,0.05"}
    findings = audited(data, tmp_path, fine_tune=80, **options)
    tested = {name.split("_")[0] for name in findings.audit.sample.people.frame}
    assert (len(seen), len(tested), seen & tested) == (8, 3, set())
    assert findings["fine-tuned", 0.05].score.value > findings["plain", 0.05].score.value + 40
    assert Estimator.load(tmp_path / "fine-tuned.safetensors").skeleton.joints == tuple(dots.JOINTS)

    # Nor does a later audit, which is given only the checkpoint.
    later = Audit(request_for(data, tmp_path / "later", models=tmp_path / "fine-tuned.safetensors"))
    assert {name.split("_")[0] for name in later.sample.people.frame} == tested


def test_the_default_is_the_shipped_model(shared, tmp_path):
    request = Request.of(data=shared / "coco", out=tmp_path, sigmas=0, denoisers="none")
    findings = Findings(Audit(request))
    assert Estimator.shipped().skeleton == MPII
    assert len(findings["plain", 0].joints) == 12 and findings["plain", 0].score.value > 30
    assert any("research only" in caution for caution in cautions(findings))


@pytest.mark.parametrize("people", [1, 2, 6])
def test_a_slow_first_call_is_not_latency(data, tmp_path, monkeypatch, people):
    milliseconds = chain([5000], repeat(7))
    monkeypatch.setattr(latency, "_milliseconds", lambda work: next(milliseconds))
    assert Audit(request_for(data, tmp_path, limit=people)).latency == {"plain": 7}


def test_a_new_version_of_ffdnet_has_a_new_key(tmp_path, monkeypatch):
    FFDNet().save(weights := tmp_path / "ffdnet.safetensors")
    _, key = open_denoiser(weights)
    assert open_denoiser(weights)[1] == key
    monkeypatch.setattr(ffdnet, "VERSION", ffdnet.VERSION + 1)
    assert open_denoiser(weights)[1] != key


def test_the_report_of_a_single_sigma_says_what_its_noise_is(data, tmp_path):
    assert NOISE_WORDS.keys() == BUILT_IN["noise"].keys()
    write_report(audited(data, tmp_path, noise="impulse", sigmas=0.1, limit=4))
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "Noise: impulse (salt and pepper, on the share 4 sigma² of the pixels)" in page
