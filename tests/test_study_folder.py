"""`run`, `report` and `report --share` replace only what they wrote. No kernel is started here."""

import shutil
from dataclasses import replace

import pytest
from simulated import write_run
from tiny import SETTINGS, run_arguments

from noisepose.cli.main import main
from noisepose.errors import InputError
from noisepose.outputs import LEDGER
from noisepose.study.record import Record
from noisepose.study.results import Results
from noisepose.study.rows import Row
from noisepose.study.study import Study


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reported")
    write_run(folder, rows=["14"], sigmas=[0], people=5)
    assert main(["report", str(folder)]) == 0
    return folder


@pytest.fixture
def run(reported, tmp_path):
    return shutil.copytree(reported, tmp_path / "run")


@pytest.mark.parametrize(
    "name", ["scores.csv", "report.html", "study.json", "shared.npz", "verdict.json"]
)
def test_a_study_does_not_open_among_files_of_its_names(tmp_path, name):
    mine = put(tmp_path / name, '{"mine": 1}')
    with pytest.raises(InputError, match="Choose another"):
        Study(tmp_path, rows=1, settings=SETTINGS)  # as a bare papermill run does
    assert contents(tmp_path) == {mine: b'{"mine": 1}'}


@pytest.mark.parametrize(
    "name", ["figures/fig3a.pdf", "notebooks/row-1.ipynb", "notebooks/report.ipynb"]
)
def test_a_run_is_refused_before_it_trains(tmp_path, capsys, name):
    mine = put(tmp_path / name)
    assert main(run_arguments(tmp_path, "--rows=1", "--sigmas=0")) == 2
    assert mine.name in capsys.readouterr().err and mine.read_text() == "mine"
    assert not (tmp_path / "artefacts/model").exists() and not (tmp_path / "study.json").exists()


@pytest.mark.parametrize("name", ["table1.tex", "figures/fig3c.png", "verdict.json"])
def test_a_report_leaves_an_edited_file_and_writes_nothing(run, name):
    put(run / name)
    before = contents(run)
    assert main(["report", str(run)]) == 2
    assert contents(run) == before


def test_an_edited_figure_is_not_deleted_as_stale(run):
    mine, record = put(run / "figures/fig3c.png"), Record.load(run)
    replace(record, keys={name: ["new"] * 17 for name in record.keys}).save(run)
    assert main(["report", str(run)]) == 0
    assert list(run.glob("figures/[!.]*")) == [mine]


def test_a_report_from_before_the_ledger_is_known_as_ours(run):
    for ledger in list(run.rglob(LEDGER)):
        ledger.unlink()
    mine = [put(run / "figures" / name) for name in ("extra.png", "fig5.png", "fig5.pdf")]
    assert main(["report", str(run)]) == 0
    assert [file.read_text() for file in mine] == ["mine"] * 3


def test_a_shared_file_dropped_among_others_does_not_own_them(run, tmp_path):
    assert main(["report", str(run), "--share", str(tmp_path / "copy")]) == 0
    assert main(["report", str(run), "--share", str(tmp_path / "copy")]) == 0
    mine = put(tmp_path / "copy/scores.csv")
    assert main(["report", str(tmp_path / "copy")]) == 2 and mine.read_text() == "mine"


@pytest.mark.parametrize("name", ["shared.npz", "verdict.json", "study.json"])
def test_sharing_replaces_and_hides_nothing(run, tmp_path, name):
    mine = put(tmp_path / "out" / name)
    assert main(["report", str(run), "--share", str(mine.parent)]) == 2
    assert contents(mine.parent) == {mine: b"mine"}


def test_neither_the_report_nor_the_shared_copy_holds_a_folder(tmp_path):
    write_run(
        tmp_path,
        rows=[],
        sigmas=[0],
        people=5,
        extra=[Row("mine", "/secret/a b/camera.json", denoiser=r"C:\secret\f.py:median")],
        settings={"ffdnet.weights": "/secret/a b/w.pth", "data.test": r"C:\secret\mpii"},
        failures={"row-9": "Cannot read '/home/secret/a.py', nor C:\\secret\\b.py"},
    )
    assert main(["report", str(tmp_path)]) == 0
    assert "w.pth" in (tmp_path / "report.html").read_text("utf-8")
    for name in ("report.html", "scores.csv", "joints.csv", "table1.csv", "table1.tex"):
        assert "secret" not in (tmp_path / name).read_text("utf-8")
    shared = Results.open(Results.open(tmp_path).share(tmp_path / "copy").parent)
    assert "secret" not in shared.record.as_json()
