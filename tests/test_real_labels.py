"""Known answers on the public label files."""

import numpy as np
import pytest

from noisepose.data.contradictions import contradictions
from noisepose.data.load import load_people
from noisepose.data.splits import split
from noisepose.data.survey import survey
from noisepose.evaluation.outside import score_file

LAYOUTS = ["newell", "hrnet", "bearpaw"]
CORRECT = {"bearpaw-hg_s2_b1.mat": 33_549, "bearpaw-hg_s8_b1.mat": 34_238, "tompson.h5": 31_642}


@pytest.fixture(scope="module")
def people(shared):
    return {layout: load_people(shared / "mpii_labels" / layout).people for layout in LAYOUTS}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("predictions", CORRECT)
def test_published_counts(shared, people, layout, predictions):
    tested = people[layout][people[layout].test]
    score = score_file(shared / "mpii_predictions" / predictions, tested)
    assert score["scored"] == 38_430
    assert abs(score["correct"] - CORRECT[predictions]) <= 8


@pytest.mark.parametrize("layout", ["newell", "bearpaw"])
def test_same_crops(people, layout):
    found, expected = people[layout][people[layout].test], people["hrnet"]
    assert (found.frame == expected.frame).all()
    assert (found.labelled == expected.labelled).all()
    # bearpaw keeps three decimals of the scale, and Newell whole pixels of the joints.
    for name, pixels in {"centre": 0.01, "side": 0.13, "head": 0.013, "joints": 1}.items():
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=pixels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_false_alarm_in_all_of_mpii(people, layout):
    assert not contradictions(people[layout], people["bearpaw"].sizes)


def test_raw_crop_from_newell(shared):
    newell, hrnet = (
        load_people(shared / "mpii_labels" / layout, adjust=False).people for layout in LAYOUTS[:2]
    )
    np.testing.assert_allclose(newell.centre, hrnet.centre, atol=1e-3)
    np.testing.assert_allclose(newell.side, hrnet.side, atol=1e-3)


def test_the_split_of_the_paper(people):
    parts = split(people["bearpaw"])
    assert (len(parts.train) + len(parts.validation), len(parts.test)) == (22_246, 2_958)
    assert 1000 <= len(parts.validation) < 1020
    assert not parts.note


@pytest.mark.parametrize(("name", "counts"), [("mpii", (457, 269)), ("lsp", (1000, 1000))])
def test_folders_with_frames(shared, name, counts):
    loaded = load_people(shared / name)
    assert tuple(np.bincount(loaded.people.test)) == counts
    assert not loaded.skipped
    assert not survey(loaded.people[::50]).faults
