from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import hrnet_records, invent

from noisepose.data.formats.mpii import read_hrnet
from noisepose.data.splits import split
from noisepose.errors import InputError

PEOPLE = read_hrnet(hrnet_records(invent(200)), Path("train.json"))


def frames(parts):
    return [set(part.frame) for part in (parts.train, parts.validation, parts.test)]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 30), st.booleans())), st.integers(0, 9))
def test_no_frame_is_in_two_parts(rows, seed):
    names, test = np.array(rows, int).reshape(-1, 2).T
    people = replace(PEOPLE[np.zeros_like(names)], frame=names.astype(str), test=test == 1)
    parts = split(people, seed=seed)
    assert sum(map(len, frames(parts))) == len(set.union(*frames(parts))) == len(set(names))
    assert frames(split(people[::-1], seed=seed)) == frames(parts)
    assert len(parts.train) or not len(parts.validation)
    if test.any():
        assert parts.test.frame.tolist() == people.frame[people.test].tolist()


def test_sizes():
    people = replace(PEOPLE, test=np.arange(200) >= 160)
    for validation, expected in [(1000, 16), (6, 6), (5, 6), (0, 0)]:
        parts = split(people, validation)
        assert (len(parts.train), len(parts.validation)) == (160 - expected, expected)
        assert parts.note == ""
    assert frames(split(people, seed=1)) != frames(split(people))
    with pytest.raises(InputError, match="negative"):
        split(people, -1)


def test_a_fifth_is_held_out_of_an_unmarked_set():
    parts = split(PEOPLE)
    assert list(map(len, frames(parts))) == [72, 8, 20]
    assert "a fifth of the frames" in parts.note
    assert frames(split(PEOPLE, validation=0))[2] == frames(parts)[2]


def test_training_people_in_test_frames_are_dropped():
    parts = split(replace(PEOPLE, test=np.arange(200) >= 199))
    assert len(parts.train) + len(parts.validation) == 198
    assert parts.note.endswith("left out: 1.")


def test_a_set_of_test_people_alone():
    parts = split(replace(PEOPLE, test=np.ones(200, bool)))
    assert (len(parts.train), len(parts.validation), len(parts.test)) == (0, 0, 200)
