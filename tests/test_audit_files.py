"""What an audit may replace, what it leaves behind, and the tutorial's commands."""

import json
import re
import shlex
import shutil
from pathlib import Path

import dots
import nbformat
import numpy as np
import pandas as pd
import papermill
import pytest
from test_audit_estimators import write_onnx

from noisepose.audits.audit import audit
from noisepose.audits.folder import MARK, REPORT_FILES
from noisepose.cli.main import main, parser
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.images import write_pixels
from noisepose.jobs.job import experiment
from noisepose.outputs import LEDGER


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return dots.write_dots(tmp_path_factory.mktemp("dots"), frames=4)


def audited(data, out, **options):
    return audit(data, out=out, **{"model": dots.heatmaps, "sigmas": 0, "denoisers": []} | options)


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    audited(data, out := tmp_path_factory.mktemp("finished"))
    return out


OTHERS = ["calibrations/plain.safetensors", "fine-tuned.safetensors"]


@pytest.mark.parametrize("used", [False, True], ids=["new folder", "an audit's folder"])
@pytest.mark.parametrize("name", [*REPORT_FILES, *OTHERS, "notebooks/audit.ipynb", "study.json"])
def test_other_files_are_never_replaced(data, finished, tmp_path, capsys, name, used):
    out = shutil.copytree(finished, tmp_path / "out") if used else tmp_path
    mine = put(out / name)
    if name.endswith(".ipynb"):
        assert main(["audit", "--data", str(data), "--out", str(out)]) == 2
        assert "audit.ipynb exists" in capsys.readouterr().err
    else:
        with pytest.raises(InputError, match=f"{mine.name} exists|results of `noisepose run`"):
            audited(data, out, fine_tune=1)
    assert mine.read_text() == "mine"


def test_a_folder_of_artefacts_is_not_taken_over(data, tmp_path):
    put(tmp_path / "artefacts/frames.json")
    with pytest.raises(InputError, match="not an audit's"):
        audited(data, tmp_path)


@pytest.mark.parametrize("fault", [{"require": 0.85}, {"model": dots.wordy}, {"noise": "rain"}])
def test_a_failed_audit_leaves_no_report_standing(data, finished, tmp_path, fault):
    out = shutil.copytree(finished, tmp_path / "out")
    with pytest.raises(InputError):
        audited(data, out, **fault)
    assert not any((out / name).exists() for name in REPORT_FILES)
    assert (out / "artefacts/previous/report.html").exists()


def test_a_refused_command_leaves_no_verdict_standing(data, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out")
    assert main(["audit", "--data", str(data), "--out", str(out), "--require", "0.85"]) == 2
    assert not (out / "verdict.json").exists()


@pytest.mark.parametrize("typo", [{}, {"model": "mine.onnx"}])
def test_bare_papermill_fails_without_a_pass_and_leaves_no_old_verdict(
    data, finished, tmp_path, typo
):
    out = shutil.copytree(finished, tmp_path / "out")
    asked = {"data": str(data), "out": str(out), "models": f"{dots.__file__}:blind", "require": 85}
    asked |= {"sigmas": "0", "denoisers": "none"} | typo
    with pytest.raises(papermill.PapermillExecutionError, match="'model'" if typo else "Too few"):
        papermill.execute_notebook(experiment("audit"), tmp_path / "audit.ipynb", asked)
    assert (out / "verdict.json").exists() == (not typo)


def test_a_folder_from_before_the_ledger_is_used_again(data, finished, tmp_path):
    out = shutil.copytree(finished, tmp_path / "out", ignore=shutil.ignore_patterns(LEDGER))
    (out / MARK).unlink()
    mine = put(out / "fine-tuned.safetensors")
    audited(data, out, sigmas=0.1)
    assert pd.read_csv(out / "scores.csv").sigma.tolist() == [0.1]
    with pytest.raises(InputError, match=f"{mine.name} exists"):
        audited(data, out, fine_tune=1)


def test_a_report_holds_no_absolute_path(data, tmp_path):
    code = put(tmp_path / "mine.py", "same = lambda images, *others: images")
    FFDNet(width=4, layers=3).save(weights := tmp_path / "ffdnet.safetensors")
    models = [f"{dots.__file__}:whole", write_onnx(tmp_path, [1, 3, 48, 48], {})]
    parts = {"noise": f"{code}:same", "denoisers": [f"{code}:same"], "ffdnet": weights}
    audited(data, tmp_path / "out", model=models, require=50, **parts)
    for name in (name for name in REPORT_FILES if not name.startswith("figures")):
        text = (tmp_path / "out" / name).read_text("utf-8")
        assert not any(str(folder) in text for folder in (tmp_path.parent, Path(__file__).parent))


TUTORIAL = nbformat.read(Path(__file__).parents[1] / "nbs/tutorials/audit.ipynb", 4)


def commands(heading=""):
    text = "\n".join(cell.source for cell in TUTORIAL.cells if cell.source.startswith(heading))
    lines = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines]


def test_every_audit_in_the_tutorial_names_its_model_and_has_its_own_folder():
    asked = [parser().parse_args(line) for line in commands() if line[0] == "audit"]
    assert all(one.models for one in asked) and len({one.out for one in asked}) == len(asked)


def test_the_tutorials_recipe_audits_the_readers_model_under_the_readers_camera(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    dots.write_dots(tmp_path / "cell", frames=30, name="clip{number}_0.png")
    write_onnx(tmp_path, ["N", 3, 48, 48], {})
    for number in range(8):
        noise = np.random.default_rng(number).normal(0, 58, (96, 128, 3))
        ramp = np.linspace(70, 190, 128)[:, None]
        write_pixels(tmp_path / f"burst/{number}.png", np.uint8((ramp + noise).clip(0, 255)))
    statuses = [main(line) for line in commands("## The recipe")]
    assert statuses == [0, 0, 1, 0]  # it fails alone, and passes behind BM3D
    for folder, setup in [("alone", "plain"), ("bm3d", "bm3d")]:
        scores = pd.read_csv(f"runs/{folder}/scores.csv")
        assert (set(scores.estimator), set(scores.noise)) == ({"pose"}, {"camera"})
        verdict = json.loads(Path(f"runs/{folder}/verdict.json").read_text())
        assert verdict["setup"] == setup and re.search(r"1 of the noise camera", verdict["text"])
