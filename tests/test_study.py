"""What a study shares, reuses and refuses. No kernel is started here."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from simulated import simulated_people
from tiny import SETTINGS, run_arguments, stored

from noisepose.cli.main import main
from noisepose.data.contradictions import STRAY_JOINT
from noisepose.data.figures import write_figures
from noisepose.data.survey import Survey
from noisepose.denoisers.bm3d_pypi import PyPIBM3D
from noisepose.denoisers.ffdnet import FFDNet
from noisepose.errors import InputError
from noisepose.evaluation import sweep
from noisepose.evaluation.estimator import Estimator
from noisepose.evaluation.parts import BUILT_IN, Part
from noisepose.images import read_pixels, write_pixels
from noisepose.jobs.keys import key_of
from noisepose.jobs.store import Checkpoint
from noisepose.noise.camera import CameraNoise
from noisepose.study.dataset import _without_strays
from noisepose.study.design import Design
from noisepose.study.profiles import profile_settings
from noisepose.study.rows import STUDY_ROWS, Row
from noisepose.study.run import Backlog
from noisepose.study.settings import changed, flatten
from noisepose.study.study import Study


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    folder = tmp_path_factory.mktemp("figures")
    write_figures(folder, train=20, test=6)
    return folder


def study(out, data, rows="", sigmas="0,0.3", **settings):
    return Study(out, data, rows=rows, sigmas=sigmas, settings=SETTINGS | settings)


def test_the_paper_profile_is_the_papers_recipe(tmp_path, figures):
    trials = Study(tmp_path, figures, "paper").trials
    hourglass, hrnet = trials["14"].model, trials["hrnet-14"].model
    ffdnet = trials["3"].denoising.trained
    assert [
        (s.optimiser, s.rate, s.decay, s.epochs, s.batch, s.max_steps)
        for s in (hourglass.schedule, hrnet.schedule, ffdnet.schedule)
    ] == [
        ("rmsprop", 1e-3, "constant", 200, 16, 0),
        ("adam", 1e-3, "steps", 210, 16, 0),
        ("rmsprop", 1e-4, "constant", 50, 16, 0),
    ]
    assert (hourglass.noise.share, hourglass.noise.max_sigma, hourglass.start) == (0.5, 0.75, None)
    assert (hourglass.reading.crop_size, trials["14"].flip_test) == (256, False)
    assert trials["hrnet-14"].flip_test and trials["15"].model.noise.share == 1
    assert [trials[row].placement for row in ("1", "3", "9")] == ["crop", "crop", "frame"]
    assert trials["12"].model.patches.denoising.sigma_set == 0.3
    assert trials["6"].model.denoising == trials["6"].denoising
    assert trials["37"].model == trials["29"].model and trials["37"].noise == trials["1"].noise
    assert trials["32"].denoising == trials["18"].denoising != trials["3"].denoising


OTHER_VALUES = {
    "optimiser": "rmsprop",
    "decay": "constant",
    "keep": "last",
    "alpha": 0.9,
    "channels": 12,
    "exchanges": "1,1",
    "placement": "frame",
    "training": "crop",
    "preset": "quality",
    "steps": 1,
    "kernels": "triton",
    "scale": 0.1,
    "shift": 0.1,
    "validation_people": 1,
}


def another(name, value):
    if (leaf := name.rpartition(".")[2]) in OTHER_VALUES:
        return OTHER_VALUES[leaf]
    return not value if isinstance(value, bool) else value + 1


def test_every_setting_that_can_change_a_result_changes_a_key(tmp_path, figures):
    first = study(tmp_path, figures)
    rows = [row for row in STUDY_ROWS if row.name in ("6", "12", "14", "hrnet-1")]

    def keys(settings):
        return [Design(settings, first.data).trial(row).key(0.3) for row in rows]

    elsewhere = ("own.", "data.", "skip_bad_frames", "ffdnet.weights")  # each has its own test
    for name, value in flatten(first.settings).items():
        if not name.startswith(elsewhere) and not name.endswith(".replay"):  # changes speed alone
            other = changed(first.settings, {name: another(name, value)})
            assert other != first.settings and keys(other) != keys(first.settings), name


@pytest.mark.parametrize(
    "change",
    [
        {"data.validation_people": 1},
        {"data.split_seed": 1},
        {"data.adjust_crops": False},
        {"data.score_all_joints": True},
    ],
)
def test_data_settings_change_the_keys(tmp_path, figures, change):
    before, after = study(tmp_path, figures, "1"), study(tmp_path, figures, "1", **change)
    assert before.trial(1).key(0) != after.trial(1).key(0)


def test_a_setting_leaves_unrelated_work_alone(tmp_path, figures):
    before, after = study(tmp_path, figures), study(tmp_path, figures, **{"bm3d.steps": 1})
    stale = {
        row for row in before.trials if before.trial(row).key(0.3) != after.trial(row).key(0.3)
    }
    assert stale == {row.name for row in STUDY_ROWS if row.denoiser == "bm3d"}


def test_changed_files_are_noticed_and_moved_ones_are_not(tmp_path, figures):
    def keys(data):
        trial = study(tmp_path / "out", data, "1").trial(1)
        return trial.model.key, trial.key(0)

    data = shutil.copytree(figures, tmp_path / "moved")
    assert keys(data) == keys(figures)

    frame = data / "images/figure00001.png"  # a test frame
    write_pixels(frame, read_pixels(frame) ^ 1)
    model, cell = keys(data)
    assert model == keys(figures)[0] and cell != keys(figures)[1]

    labels = json.loads((data / "annot/train.json").read_text())
    labels[0]["joints"][0][0] += 1
    (data / "annot/train.json").write_text(json.dumps(labels))
    assert keys(data)[0] != model


def test_ffdnet_weights_are_known_by_their_content(tmp_path, figures):
    keys = []
    for _ in range(2):
        FFDNet(4, 2).save(tmp_path / "own.safetensors")
        given = study(
            tmp_path, figures, "3", **{"ffdnet.weights": str(tmp_path / "own.safetensors")}
        )
        keys.append(given.trial(3).key(0.3))
    assert keys[0] != keys[1]
    assert len(given.measure(3)) == 2 and not stored(tmp_path, "denoiser")


@pytest.fixture(scope="module")
def together(tmp_path_factory, figures):
    """Rows that share BM3D's frames, measured in one sweep."""
    shared = study(tmp_path_factory.mktemp("together"), figures, "8,9,12")
    for recipe in shared.recipes.values():
        recipe.make(shared.store)
    shared.measure(8)
    return shared


def without_predictions(together, folder):
    shutil.copytree(together.out, folder, ignore=shutil.ignore_patterns("predictions"))
    return folder


def test_one_sweep_serves_its_companions_with_the_bits_of_their_own(tmp_path, figures, together):
    assert len(stored(together.out)) == 6
    study(without_predictions(together, tmp_path / "alone"), figures, "12").measure(12)
    assert len(stored(tmp_path / "alone")) == 2
    assert stored(tmp_path / "alone").items() <= stored(together.out).items()


def test_a_broken_sweep_goes_on_where_it_stopped(tmp_path, figures, together, monkeypatch):
    calls, real = [], sweep.measure

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(sweep, "measure", counted)
    monkeypatch.setattr(sweep, "MAX_FRAME_PIXELS", 2 * 96**2)
    monkeypatch.setattr("noisepose.evaluation.sweep.Checkpoint", lambda at: Checkpoint(at, 0))
    broken = study(without_predictions(together, tmp_path / "broken"), figures, "8,9,12")
    with pytest.raises(KeyboardInterrupt):
        broken.measure(8)
    broken.measure(8)
    assert len(calls) == 3 * 2 + 1  # three scenes under two conditions, and the one that broke
    assert stored(broken.out) == stored(together.out)


def test_a_truncated_artefact_is_rebuilt(tmp_path, figures, together):
    again = study(shutil.copytree(together.out, tmp_path / "copy"), figures, "8,9,12")
    assert not Backlog.of(again).recipes
    trial = again.trial(12)
    for kind, key in [("model", trial.model.key), ("predictions", trial.key(0.3))]:
        file = next((again.store.root / kind / key).glob("*.safetensors"))
        file.write_bytes(file.read_bytes()[:100])
    assert Backlog.of(again).recipes == [trial.model]
    again.measure(12)
    assert stored(again.out) == stored(together.out)
    assert stored(again.out, "model") == stored(together.out, "model")


def test_test_noise_belongs_to_the_frame_not_to_its_place_in_the_set(together):
    trial = together.trial(8)
    condition = sweep.Condition(trial.noise.function(), 0.3)

    def noisy(rows):
        frames, reading = [*sweep.frames_of(trial.cohort.people[rows])], trial.model.reading
        clean = [frame.squares.cut(frame.images[0], reading) for frame in frames]
        return torch.cat([f.noisy_crops(condition, reading) for f in frames]) - torch.cat(clean)

    assert noisy([0, 1, 2])[2].equal(noisy([2])[0])
    assert not noisy([0, 1])[0].sign().equal(noisy([0, 1])[1].sign())
    assert key_of(trial) != key_of(replace(trial, seed=1))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--rows", "47"], "Unknown row '47'"),
        (["--rows", "9-3"], "Unknown row '9-3'"),
        (["--rows", "absent.py:ROWS"], "no file"),
        (["--sigmas", "25"], "of 255"),
        (["--sigmas", "0;0.1"], "Sigmas are numbers"),
        (["--set", "epochs=3"], "hourglass.epochs"),
        (["--set", "hourglass.epochs=many"], "hourglass.epochs=many"),
        (["--set", "hourglass.rate=inf"], "finite"),
        (["--set", "crop_size=36"], "multiple of 8"),
        (["--set", "ffdnet.weights=absent.pth"], "absent.pth"),
        (["--data", "absent"], "absent"),
    ],
)
def test_wrong_input_gets_one_short_line(tmp_path, capsys, arguments, cause):
    assert main(run_arguments(tmp_path, *arguments)) == 2
    error = capsys.readouterr().err
    assert cause in error and len(error.splitlines()) == 1
    assert not (tmp_path / "notebooks").exists()


def test_bad_frames_stop_a_study_unless_they_are_skipped(tmp_path, figures, capsys):
    data = shutil.copytree(figures, tmp_path / "data")
    (data / "images/figure00000.png").unlink()
    (data / "images/figure00003.png").write_bytes(b"\x89PNG")
    assert main(run_arguments(tmp_path / "out", "--data", data)) == 2
    error = capsys.readouterr().err
    assert "figure00000.png" in error and "figure00003.png" in error
    facts = study(tmp_path / "out", data, "1", skip_bad_frames=True).record().data
    assert (facts["Frames skipped"], facts["Test people"]) == (2, 5)


@pytest.mark.parametrize(("strays", "left"), [([0], 0), ([0, 1], 2), ([999], 1)])
def test_a_rare_stray_joint_passes_in_training_frames_only(strays, left):
    people = replace(simulated_people(1000), test=np.arange(1000) > 900)
    faults = {f"{number}.jpg": f"it is 9 x 9 pixels, but {STRAY_JOINT}" for number in strays}
    frames = Survey({}, dict.fromkeys(people.frame.tolist(), (9, 9)), faults)
    assert len(_without_strays(frames, people).faults) == left


def test_of_several_sets_only_those_with_test_people_are_named_as_such(tmp_path, shared):
    (data := tmp_path / "photos").mkdir()
    (data / "lsp").symlink_to(shared / "lsp")
    write_figures(data / "figures", train=10, test=1)
    (data / "figures/annot/valid.json").unlink()
    assert study(tmp_path / "out", data, "1").data.facts["Test data"] == "photos/lsp"


def test_a_dry_run_lists_jobs_and_leaves_nothing(tmp_path, capsys):
    assert main(run_arguments(tmp_path / "out", "--dry-run", "--rows", "3,14")) == 0
    listing = capsys.readouterr().out
    for words in ("ffdnet_g-div", "hourglass_g-div_50", "row-14", "7 jobs", "time", "disk"):
        assert words in listing
    assert not (tmp_path / "out").exists()


def test_a_report_lists_how_its_profile_departs(tmp_path, figures):
    departures = " ".join(Study(tmp_path, figures, "small", "1").record().departures)
    assert f"channels {profile_settings('small').hourglass.channels} (not 256)" in departures
    assert "fine-tuned" in departures and "not the paper's" in departures


def test_rows_can_use_a_cameras_noise_and_a_denoiser_that_tunes_itself(tmp_path, figures):
    camera = shutil.copy(Path(__file__).parent / "stored/camera.json", tmp_path)
    (tmp_path / "rows.py").write_text(
        "from noisepose.study.rows import Row\n"
        "ROWS = [Row('hardened', 'camera.json', 'camera.json', 1), Row('auto', denoiser='blur')]"
    )
    own = study(tmp_path, figures, f"1,{tmp_path}/rows.py:ROWS")
    assert [len(own.measure(row)) for row in ("1", "hardened", "auto")] == [2, 2, 2]
    assert (
        not Backlog.of(study(tmp_path / "new", figures, f"{tmp_path}/rows.py:ROWS")).jobs[0].needs
    )
    found = stored(tmp_path)
    assert found[own.trial("auto").key(0.3)] != found[own.trial(1).key(0.3)]
    assert own.trial("hardened").model.noise.load().noise == CameraNoise.load(Path(camera))


def test_every_built_in_part_can_be_named():
    parts = [Part.named(kind, name) for kind, names in BUILT_IN.items() for name in names]
    assert len({part.identity for part in parts}) == len(parts) > 8


def test_pypis_bm3d_is_a_selectable_denoiser(tmp_path, figures):
    trial = study(tmp_path, figures, "9", **{"bm3d.preset": "pypi"}).trial(9)
    assert isinstance(trial.denoising.load(None), PyPIBM3D)


def test_a_changed_copy_of_our_network_is_loaded_as_it_was_built(tmp_path, figures):
    (tmp_path / "gelu.py").write_text(
        "import torch\n"
        "from noisepose.models.hourglass import Hourglass\n"
        "from noisepose.study.rows import Row\n"
        "def build(joints):\n"
        "    network = Hourglass(joints, 8, 1, 1)\n"
        "    network.stem[2] = torch.nn.GELU()\n"
        "    return network\n"
        "ROW = Row('gelu', network='gelu.py:build')"
    )
    own = study(tmp_path, figures, f"{tmp_path}/gelu.py:ROW")
    model = own.trial("gelu").model
    assert isinstance(model.load(own.store).network.stem[2], torch.nn.GELU)
    with pytest.raises(InputError, match="network of your own"):
        Estimator.load(model.make(own.store) / "weights.safetensors")


def test_training_noise_comes_before_the_denoiser(tmp_path, figures):
    row = Row("both", "g-div", "g-div", 0.5, True, "bm3d", 0.3)
    model = study(tmp_path, figures, "1").design.model(row)
    assert model.noise and model.denoising and not model.patches.denoising


def test_the_flip_test_retrains_nothing(tmp_path, figures):
    plain = study(tmp_path, figures, "1").trial(1)
    flipped = study(tmp_path, figures, "1", **{"hourglass.flip_test": True}).trial(1)
    assert plain.model == flipped.model and plain.key(0) != flipped.key(0)


def test_a_later_run_keeps_an_earlier_runs_rows_and_sigmas_in_the_report(tmp_path, figures):
    study(tmp_path, figures, "1", "0.12").record().save(tmp_path)
    later = study(tmp_path, figures, "14").record()
    assert 0.12 in later.sigmas and [row.name for row in later.rows] == ["1", "14"]


def test_other_people_are_scored_with_the_same_models(tmp_path, figures):
    other = shutil.copytree(figures, tmp_path / "other")
    own = study(tmp_path, figures, "1")
    for name in own.data.test.people.by_frame():
        file = other / own.data.test.people.folder.relative_to(figures) / name
        write_pixels(file, 255 - read_pixels(file))
    validation, elsewhere = (
        study(tmp_path, figures, "1", **{"data.test": test}) for test in ("validation", str(other))
    )
    trials = [each.trial(1) for each in (own, validation, elsewhere)]
    assert len({trial.model.key for trial in trials}) == 1
    assert len({trial.key(0) for trial in trials}) == 3
    assert validation.data.test == own.data.validation
    assert elsewhere.data.test.people.folder.is_relative_to(other)


def test_people_from_elsewhere_who_were_trained_on_are_refused(tmp_path, figures):
    other, own = shutil.copytree(figures, tmp_path / "other"), study(tmp_path, figures, "1").data
    folder = other / own.test.people.folder.relative_to(figures)
    shutil.copy(folder / own.train.people.frame[0], folder / own.test.people.frame[0])
    with pytest.raises(InputError, match="also trained or validated on"):
        study(tmp_path, figures, "1", **{"data.test": str(other)})


def test_a_loss_of_your_own_is_what_is_minimised(tmp_path, figures):
    (tmp_path / "mine.py").write_text(
        "from noisepose.study.rows import Row\n"
        "def idle(objective, network, batch):\n"
        "    return 7 + 0 * objective.error(objective.heatmaps(network, batch), batch)\n"
        "ROW = Row('mine', loss='mine.py:idle')\n"
    )
    mine = study(tmp_path, figures, f"{tmp_path / 'mine.py'}:ROW")
    history = json.loads((mine.trial("mine").model.make(mine.store) / "history.json").read_text())
    assert history[-1]["loss"] == 7


def own_row(folder, loss, body="objective.error(objective.heatmaps(network, batch), batch)"):
    (folder / "mine.py").write_text(
        "from pathlib import Path\n"
        "from noisepose.study.rows import Row\n"
        "Path(__file__).with_name('ran').touch()\n"
        f"def loss(objective, network, batch): return {body}\n"
        f"ROW = Row('mine', loss={loss})\n"
    )
    return f"{folder / 'mine.py'}:ROW"


@pytest.mark.parametrize(
    ("loss", "body", "cause"),
    [
        ("'mse'", "0", "a loss is a function in a file of your own"),
        ("loss", "0", "loss is given by name"),
        ("'mine.py:ROW'", "0", "neither function nor class"),
        ("'mine.py:loss'", "0.5", "mine.py:loss.*one number"),
        ("'mine.py:loss'", "batch.pictures", "mine.py:loss.*no attribute 'pictures'"),
    ],
)
def test_a_faulty_loss_is_refused_before_any_work(tmp_path, figures, loss, body, cause):
    with pytest.raises(InputError, match=cause):
        Backlog.of(study(tmp_path, figures, own_row(tmp_path, loss, body)))
    assert not stored(tmp_path, "model")


def test_a_later_run_keeps_your_rows_while_they_are_valid(tmp_path, figures):
    mine = study(tmp_path, figures, own_row(tmp_path, "'mine.py:loss'"))
    assert Backlog.of(mine).recipes
    mine.measure("mine")
    (first := mine.record()).save(tmp_path)
    later = study(tmp_path, figures, "14")
    assert later.record().keys["mine"] == first.keys["mine"]
    assert [row.name for row in later.record().rows] == ["14", "mine"]
    assert list(study(tmp_path, figures, "14", seed=1).record().keys) == ["14"]

    own_row(tmp_path, "'mine.py:loss'", "0")
    (tmp_path / "ran").unlink()
    assert list(later.record().keys) == ["14"] and not (tmp_path / "ran").exists()
    (tmp_path / "mine.py").unlink()
    assert list(later.record().keys) == ["14"]


def test_everyone_is_scored_in_another_set_that_marks_no_test_people(tmp_path, figures):
    other = tmp_path / "private" / "other"
    other.parent.mkdir()
    shutil.copytree(figures, other)
    for file in other.rglob("*.png"):
        write_pixels(file, 255 - read_pixels(file))
    next(other.rglob("valid.json")).unlink()
    elsewhere = study(tmp_path, figures, "1", **{"data.test": str(other)})
    assert len(elsewhere.data.test.people) == 20
    assert not any("private" in line for line in elsewhere.record().departures)
