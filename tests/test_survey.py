import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
from label_files import WRITERS, invent
from matplotlib.figure import Figure
from PIL import Image

from noisepose.cli.check import check_data
from noisepose.data import survey as module
from noisepose.data.load import load_people
from noisepose.data.survey import survey
from noisepose.errors import InputError
from noisepose.images import read_pixels, read_with_storage, write_pixels
from noisepose.pose.skeleton import MPII
from noisepose.report.overlays import draw_pose, draw_sheet

PIXELS = np.random.default_rng(0).integers(0, 256, (64, 64, 3), dtype=np.uint8)


@pytest.fixture
def people(tmp_path):
    """Ten people in five sound frames, whose size the labels state."""
    raw = invent(10)
    raw.joints[:, 9] = 30
    WRITERS["bearpaw"](tmp_path / "set", raw)
    for name in raw.names:
        write_pixels(tmp_path / "set/images" / name, PIXELS)
    return load_people(tmp_path / "set").people


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that the survey decodes."""
    names = []

    def read(path, upright, bits):
        names.append(path.name)
        return read_with_storage(path, upright, bits)

    monkeypatch.setattr(module, "read_with_storage", read)
    return names


def fingerprint(people, memo=None):
    return survey(people, memo).fingerprint(people)


def test_each_kind_of_fault(people):
    (people.folder / "f0.png").unlink()
    os.truncate(people.folder / "f1.png", 5000)
    write_pixels(people.folder / "f2.png", PIXELS[:48])
    people.joints[7] += 100
    people.centre[7] += 100
    surveyed = survey(people)
    assert surveyed.faults.pop("f1.png").startswith("image file is truncated")
    assert surveyed.faults == {
        "f0.png": "it is missing",
        "f2.png": "it is 64 x 48 pixels, but the labels state 64 x 64",
        "f3.png": "it is 64 x 64 pixels, but a person lies wholly outside it",
    }
    surveyed = survey(people)
    assert surveyed.sound(people, skip=True).frame.tolist() == ["f4.png"] * 2
    assert len(surveyed.sound(people[8:], skip=False)) == 2
    with pytest.raises(InputError, match=r"(?s)4 of 5 frames.*f3\.png.*skip_bad_frames=true"):
        surveyed.sound(people, skip=False)


def test_a_long_list_is_cut(tmp_path):
    people = load_people(WRITERS["hrnet"](tmp_path, invent(60))).people
    with pytest.raises(InputError, match=r"f19\.png: it is missing\n  and 10 more\n.*nobody"):
        survey(people).sound(people, skip=True)


def test_memo_spares_all_but_changed_frames(people, tmp_path, decoded):
    memo, frame = tmp_path / "new/memo.json", people.folder / "f3.png"
    Image.fromarray(PIXELS).save(frame, "BMP")
    first = survey(people, memo)
    assert survey(people[:2], memo).digests == {"f0.png": first.digests["f0.png"]}
    assert survey(people, memo) == first and len(decoded) == 5
    before = frame.stat()
    while frame.stat().st_ctime_ns == before.st_ctime_ns:  # the file system's clock is coarse
        Image.fromarray(~PIXELS).save(frame, "BMP")
    os.utime(frame, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert frame.stat().st_size == before.st_size
    assert fingerprint(people, memo) != first.fingerprint(people)
    assert decoded[5:] == ["f3.png"]
    frame.unlink()
    assert survey(people, memo).faults == {"f3.png": "it is missing"}


def test_a_damaged_memo_is_redone(people, tmp_path):
    memo = tmp_path / "memo.json"
    first, whole = survey(people, memo), memo.read_bytes()
    for content in (
        b"",
        b"[]",
        b"null",
        b"\xff",
        whole[:99],
        whole.replace(b", 64, 1,", b", 65, 1,"),
    ):
        assert content != whole
        memo.write_bytes(content)
        assert survey(people, memo) == first
        assert memo.read_bytes() == whole


def test_fingerprint_follows_labels_but_not_the_folder(people, tmp_path):
    shutil.copytree(tmp_path / "set", tmp_path / "moved")
    assert fingerprint(load_people(tmp_path / "moved").people) == fingerprint(people)
    changes = {name: getattr(people, name) + 0.5 for name in ("joints", "centre", "side", "head")}
    changes |= {"frame": people.frame[::-1], "test": ~people.test}
    changes["labelled"] = np.ones_like(people.labelled)
    changed = [replace(people, **{name: value}) for name, value in changes.items()]
    assert len({fingerprint(each) for each in [people, people[1:], people[:0], *changed]}) == 10


def test_check(people, tmp_path):
    sheet = tmp_path / "out/sheet.png"
    checked = check_data(tmp_path / "set", sheet)
    assert checked.ok and "10 in 5 frames" in checked.text and "bearpaw" in checked.text
    assert read_pixels(sheet).std() > 50
    for number in range(4):
        (people.folder / f"f{number}.png").unlink()
    checked = check_data(tmp_path / "set", sheet)
    assert not checked.ok and "f3.png: it is missing" in checked.text


def test_check_of_labels_alone(tmp_path):
    checked = check_data(WRITERS["hrnet"](tmp_path, invent(60)), tmp_path / "sheet.png")
    assert not checked.ok and "Labels alone" in checked.text and "f0.png" not in checked.text
    assert not (tmp_path / "sheet.png").exists()
    with pytest.raises(InputError, match="must end in"):
        check_data(tmp_path, tmp_path / "sheet.txt")


def test_sheet_takes_odd_names_depths_and_crops(people):
    name = r"$\frac$.png"
    write_pixels(people.folder / name, PIXELS[:1, :1].astype(np.uint16) * 257)
    people.centre[:2] = [[-900, -900], [900, 900]]
    figure = draw_sheet(replace(people[:2], frame=np.array([name] * 2)))
    figure.draw_without_rendering()
    assert [ax.get_title() for ax in figure.axes] == [name] * 2


def test_sides_differ_without_colour_and_hidden_joints_are_not_drawn():
    ax = Figure().add_subplot()
    draw_pose(ax, MPII, np.arange(16).repeat(2).reshape(16, 2), np.arange(16) != 15)
    lines = {tuple(x for x in line.get_xdata() if x >= 0): line for line in ax.lines}
    assert lines[0, 1].get_linestyle() != lines[4, 5].get_linestyle()
    assert lines[0, 1, 2, 10, 11, 12].get_marker() != lines[3, 4, 5, 13, 14].get_marker()
    assert not any(15 in joints for joints in lines)
