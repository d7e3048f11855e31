"""Very small studies through the command line, papermill and real kernels."""

import json
import os
import random
import signal
import subprocess
import sys
import time

import pandas as pd
import pytest
from processes import descendants, python, wait_for, wait_until_gone
from tiny import NOISEPOSE, SETTINGS, noisepose, run_arguments, stored

from noisepose.jobs.job import experiment

pytest_plugins = ["cluster"]
CHOSEN = ("--rows", "1,6,12,14,37,hrnet-1", "--sigmas", "0,0.4")
KILLS = int(os.environ.get("NOISEPOSE_KILLS", 2))  # 20 for the thorough run


def results(out):
    kinds = ("model", "denoiser", "predictions")
    return [stored(out, kind) for kind in kinds], (out / "scores.csv").read_text()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    out = tmp_path_factory.mktemp("study") / "Zoë's run"
    run = noisepose(*run_arguments(out, *CHOSEN))
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines()[-1] == str(out / "report.html")
    return out


def test_a_study_writes_its_report_and_notebooks(unbroken):
    scores = pd.read_csv(unbroken / "scores.csv", dtype={"setup": str})
    assert set(scores.setup) == {"1", "6", "12", "14", "37", "hrnet-1"}
    assert ((scores.low <= scores.score) & (scores.score <= scores.high)).all()
    assert (scores.people == 6).all()
    assert len(pd.read_csv(unbroken / "table1.csv")) == 46
    for name in ("row-1", "row-37", "row-hrnet-1", "report"):
        notebook = json.loads((unbroken / f"notebooks/{name}.ipynb").read_text())
        assert not notebook["metadata"]["papermill"]["exception"]
    assert len(stored(unbroken, "model")) == 8  # six rows' models, and two that they start from


def test_a_finished_study_repeats_nothing(unbroken):
    files = [*unbroken.glob("notebooks/row-*"), *unbroken.glob("artefacts/*/*/*.safetensors")]
    before = [file.stat().st_mtime_ns for file in files]
    assert noisepose(*run_arguments(unbroken, *CHOSEN)).returncode == 0
    assert [file.stat().st_mtime_ns for file in files] == before


def finished(out):
    """Each whole artefact with its time. A temporary one lies in a folder with a leading dot."""
    manifests = out.glob("artefacts/[!.]*/*/artefact.json")
    return {file: file.stat().st_mtime_ns for file in manifests}


def test_a_study_killed_at_random_moments_loses_nothing(tmp_path, unbroken):
    chance, kills, rounds = random.Random(0), 0, 0
    while kills < KILLS:
        out, kept, rounds = tmp_path / str(rounds), {}, rounds + 1
        while kills < KILLS and len(finished(out)) < len(finished(unbroken)):
            wanted = min(len(kept) + chance.randint(1, 6), len(finished(unbroken)))
            with python(NOISEPOSE, *run_arguments(out, *CHOSEN), stderr=subprocess.DEVNULL) as run:
                wait_for(lambda: len(finished(out)) >= wanted, "progress", 600)  # noqa: B023
                time.sleep(chance.uniform(0, 1))
                kernels = descendants(run.pid)
                run.send_signal(signal.SIGINT if kills % 4 == 1 else signal.SIGKILL)
                killed = run.wait() != 0  # unless it had just finished
            wait_until_gone(kernels)
            assert kept.items() <= finished(out).items()
            kept, kills = finished(out), kills + killed
        assert noisepose(*run_arguments(out, *CHOSEN)).returncode == 0
        assert kept.items() <= finished(out).items()
        assert results(out) == results(unbroken)


def test_a_cluster_that_loses_a_worker_gives_the_local_scores(tmp_path, unbroken, cluster):
    arguments = run_arguments(tmp_path, *CHOSEN, "--scheduler", cluster.address)
    with python(NOISEPOSE, *arguments) as run:
        wait_for(lambda: len(list(tmp_path.glob("artefacts/.building/model*"))), "a training", 600)
        kernels = cluster.kernels()
        trainer = wait_for(lambda: holder_of_a_model_lock(cluster), "its kernel", 600)
        cluster.worker_of(trainer).kill()
        assert run.wait(600) == 0
    assert results(tmp_path) == results(unbroken)
    wait_until_gone([kernel for kernel in kernels if kernel.pid == trainer])


def holder_of_a_model_lock(cluster):
    for kernel in cluster.kernels():
        if any("model%2F" in file.path for file in kernel.open_files()):
            return kernel.pid


OWN = """
import os, torch
from noisepose.study.rows import Row

def tiny(joints):
    return torch.nn.Conv2d(3, joints, 4, stride=4)

def speckle(images, sigma, generator):
    return images * (1 + sigma * torch.randn(images.shape, generator=generator))

def dim(images, sigma):
    with open(os.path.join(os.path.dirname(__file__), "calls"), "a") as calls:
        calls.write(".")
    return images * (1 - sigma)

def broken(images, sigma):
    if images.shape[-1] == 32:  # it passes the trial before the run
        raise RuntimeError("out of film")
    return images

ROWS = [
    Row("mine", "own.py:speckle", "own.py:speckle", 0.5, network="own.py:tiny"),
    Row("dimmed", denoiser="own.py:dim", sigma_set=0.5),
    Row("broken", denoiser="own.py:broken", sigma_set=0.5),
]
"""


def test_two_studies_share_a_folder_and_a_failed_row_costs_no_other(tmp_path, unbroken):
    (tmp_path / "own.py").write_text(OWN)
    out, pipes = tmp_path / "out", {"stderr": subprocess.PIPE, "stdout": subprocess.PIPE}
    arguments = run_arguments(out, "--rows", "1,own.py:ROWS", "--sigmas", "0,0.4", "--workers", 1)
    with (
        python(NOISEPOSE, *arguments, cwd=tmp_path, **pipes) as first,
        python(NOISEPOSE, *arguments, cwd=tmp_path, **pipes) as second,
    ):
        for run in (first, second):
            _, errors = run.communicate(timeout=600)
            assert run.returncode == 1
            assert "row-broken failed" in errors and "out of film" in errors
    assert "out of film" in (out / "notebooks/row-broken.ipynb").read_text()
    assert "out of film" in (out / "report.html").read_text()
    scores = pd.read_csv(out / "scores.csv", dtype={"setup": str})
    assert set(scores[scores.sigma == 0.4].setup) == {"1", "mine", "dimmed"}
    # Each sigma was denoised once, each study timed two calls, and one looked for files.
    assert len((tmp_path / "calls").read_text()) == 2 + 2 * 2 + 1
    assert len(stored(out, "model").items() & stored(unbroken, "model").items()) == 2


def papermill(tmp_path, *arguments):
    command = [sys.executable, "-m", "papermill", experiment("row"), tmp_path / "row.ipynb"]
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)


def test_one_row_under_bare_papermill(tmp_path, unbroken):
    given = ("-p", "out", tmp_path, "-p", "sigmas", 0.4, "-y", json.dumps({"settings": SETTINGS}))
    misspelt = papermill(tmp_path, "-p", "rwo", 14, *given)
    assert misspelt.returncode and "Unknown parameter 'rwo'" in misspelt.stderr
    assert papermill(tmp_path, "-p", "row", 14, *given).returncode == 0
    assert len(stored(tmp_path)) == 1 and stored(tmp_path).keys() <= stored(unbroken).keys()
    assert noisepose("report", tmp_path).returncode == 0
    assert pd.read_csv(tmp_path / "scores.csv").setup.tolist() == [14]
