"""The keys that 0.1.0 gave. If one changes, every finished study is trained again.

Raise a module's `VERSION` only when it computes something else, and then change these with it.
"""

from dataclasses import replace

import numpy as np
from simulated import simulated_people

from noisepose.data import figures
from noisepose.data.survey import Survey
from noisepose.jobs.keys import key_of
from noisepose.study.artefacts import with_needs
from noisepose.study.dataset import Cohort, Dataset
from noisepose.study.design import Design
from noisepose.study.profiles import profile_settings
from noisepose.study.rows import SIGMAS, STUDY_ROWS

FINGERPRINTS = (  # of the default study's training, validation and test people
    "e643fe70af3f1ed62749aa7690e005bbca6e7b8ed0f489d63ba55f9404ebf120",
    "f30120241c51c783e97124a20ce1fc360356089bf8c0597a56496ee0ad07e943",
    "5fc6d26a6cb7abcddeb9d7cd90a8dd6735d17219c00569d344a6927d0ad88a4a",
)


def test_the_default_study_keeps_its_keys():
    cohorts = [Cohort(fingerprint, simulated_people(1), {}, {}) for fingerprint in FINGERPRINTS]
    design = Design(profile_settings("demo"), Dataset(*cohorts, {}, comparable=False))
    trials = {row.name: design.trial(row) for row in STUDY_ROWS}
    recipes = with_needs([need for trial in trials.values() for need in trial.needs])
    assert key_of(sorted(recipes)) == "aba6c3ff9ee88dd2"
    assert {name: trials[name].key(0.4) for name in ("1", "7", "12", "hrnet-14", "control")} == {
        "1": "dd97180e64ad54ea",
        "7": "f5c8698ec0979c5d",
        "12": "92277e02613cd935",
        "hrnet-14": "20ddf2497cf580b0",
        "control": "c83548206e58bd4b",
    }
    cells = {name: [trial.key(sigma) for sigma in SIGMAS] for name, trial in trials.items()}
    assert key_of(cells) == "f3eddd109abe78b6"


def test_the_drawn_figures_keep_their_key():
    data = profile_settings("demo").data
    assert key_of(figures.VERSION, (data.figures, data.test_figures)) == "09530ea67118fc60"


def test_people_keep_their_fingerprint():
    people = replace(simulated_people(2), joints=np.arange(64, dtype="f").reshape(2, 16, 2))
    assert (
        Survey({"0.jpg": "a", "1.jpg": "b"}, {}, {}).fingerprint(people)
        == "5189cbca9c4c6bc8d1be328e42b15e27337c1da625cd0614b23354c0e4037b02"
    )
