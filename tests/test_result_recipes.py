"""The commands behind the stored tables of the study and of the shipped model, on small inputs."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.cbook import get_sample_data
from simulated import simulate
from tiny import SETTINGS

from noisepose.data.figures import write_figures
from noisepose.data.load import load_people
from noisepose.errors import InputError
from noisepose.images import read_pixels, write_pixels
from noisepose.recipes import answers, model_scores, photos, questions, reality
from noisepose.recipes.sensors import SimulatedSensor, patches
from noisepose.study.results import Results
from noisepose.study.study import Study

RESULTS = Path(__file__).parents[1] / "nbs/results"


def run(recipe, *arguments):
    recipe.main([str(argument) for argument in arguments])


def test_the_rows_of_the_open_questions_load_by_their_path(tmp_path):
    lists = [f"{questions.__file__}:{n}" for n in ("PLACEMENT", "SELF_TUNED", "BLIND", "UNSEEN")]
    trials = Study(tmp_path, rows=lists, settings=SETTINGS).trials
    losses = [trials[f"blind-{name}_g-id"].model.loss for name in ("paired", "consistent")]
    assert len(trials) == 68 and [loss.function().__name__ for loss in losses] == [
        "paired",
        "consistent",
    ]


def test_the_answers_have_the_cells_of_the_stored_tables(tmp_path, monkeypatch):
    def results(rows, extra=()):
        record, predictions = simulate(rows=rows, extra=extra, people=4)
        return Results(record, predictions.get)

    plain = results(["1", "14"])
    runs = dict.fromkeys(answers.STUDIES, plain) | {
        "placement": results([], questions.PLACEMENT),
        "questions": results(None, [*questions.SELF_TUNED, *questions.BLIND, *questions.UNSEEN]),
        "settings": results(["1", "2", "3", "4", "16", "17", "18", "19"]),
        "recipes": results([], questions.BLIND),
    }
    for noise in questions.TYPES:  # the stored table names the winner
        for sigma, score in (curve := runs["recipes"].curves[f"blind-consistent_{noise}"]).items():
            curve[sigma] = score * 2
    monkeypatch.setattr(Results, "open", lambda folder: runs[folder.name])
    run(answers, tmp_path)
    made, stored = (pd.read_csv(folder / "answers.csv") for folder in (tmp_path, RESULTS))
    assert made.iloc[:, :3].equals(stored.iloc[:, :3])
    assert made.score[0] == round(plain.curves["1"][0].value, 2)
    made, stored = (pd.read_csv(folder / "lsp-extra.csv") for folder in (tmp_path, RESULTS))
    assert list(made) == list(stored) and set(stored.setup) <= set(made.setup)

    runs["seed-2"] = results(["1"])
    with pytest.raises(InputError, match="Row 14 is not measured"):
        run(answers, tmp_path)


def test_people_from_a_training_scene_are_scored_apart(tmp_path):
    write_figures(tmp_path / "data", train=2, test=3)
    people = load_people(tmp_path / "data").people
    photo = read_pixels(Path(get_sample_data("grace_hopper.jpg", asfileobj=False)))
    first, second = people.frame[~people.test][0], people.frame[people.test][1]
    for name, shift in [(first, 0), (second, 20)]:
        height, width, _ = people.read_frame(name).shape
        write_pixels(people.folder / name, photo[::2, ::2][shift : shift + height, :width].copy())
    table, data = tmp_path / "scores.csv", tmp_path / "data"
    run(model_scores, data, table, "--noises", "shot", "--trained-on", data)
    scores = pd.read_csv(table).set_index(["sigma", "scenes"])
    assert scores.people[0.2].to_dict() == {"all": 3, "unseen": 2, "seen": 1}
    clean = scores.score[0]
    assert 3 * clean["all"] == pytest.approx(2 * clean["unseen"] + clean["seen"], abs=0.05)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_named_frames_become_a_data_set(tmp_path, encoding):
    records = [{"img_paths": name, "isValidation": 0} for name in ("b.jpg", "c.jpg", "a.jpg")]
    (labels := tmp_path / "labels.json").write_text(json.dumps(records))
    (names := tmp_path / "names.txt").write_text("a.jpg\r\nb.jpg\r\n", encoding)
    (tmp_path / "a.jpg").write_text("a")
    with pytest.raises(InputError, match=r"such as b\.jpg"):
        run(photos, labels, tmp_path, names, out := tmp_path / "mpii")
    shutil.copy(tmp_path / "a.jpg", tmp_path / "b.jpg")
    run(photos, labels, tmp_path, names, out)
    assert json.loads((out / "mpii_annotations.json").read_text()) == records[::2]
    assert sorted(path.name for path in (out / "images").iterdir()) == ["a.jpg", "b.jpg"]
    with pytest.raises(InputError, match="Name a new folder"):
        run(photos, labels, tmp_path, names, out)


REVERSED = """
from noisepose import CropEstimator
from noisepose.evaluation.estimator import Estimator

ours = Estimator.shipped()
side, joints = ours.reading.crop_size, ours.skeleton.joints[::-1]
model = CropEstimator(
    lambda crops: ours.heatmaps(crops).flip(1), joints, side, side, grid="centred"
)
"""


def test_recorded_noise_is_compared_on_joints_of_one_name(tmp_path):
    write_figures(data := tmp_path / "data", train=1, test=3)
    for index, frame in enumerate(SimulatedSensor(10**4).record(patches(0, 48, 64), 6)):
        write_pixels(tmp_path / "burst" / f"{index}.png", frame)
    (tmp_path / "own.py").write_text(REVERSED)
    models = "--models", "shipped", f"{tmp_path}/own.py:model"
    run(
        reality,
        data,
        tmp_path / "a.csv",
        "--cameras",
        tmp_path / "burst",
        "--sigmas",
        0.05,
        *models,
    )
    table = pd.read_csv(tmp_path / "a.csv").set_index(["model", "noise"])
    ours, theirs = table.loc["shipped"], table.loc["own.py:model"]
    assert ours.score.clean > 10 and ours.score.tolist() == theirs.score.tolist()
    assert ours.gap.fitted == pytest.approx(ours.score.fitted - ours.score.recorded, abs=0.02)
    assert ours.added[1:].tolist() == pytest.approx([0.05] * 4, rel=0.2)
