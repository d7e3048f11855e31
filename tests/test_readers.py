import gzip
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from label_files import (
    WRITERS,
    bearpaw_records,
    hrnet_records,
    invent,
    official_person,
    structs,
    write_json,
    write_newell,
    write_official,
)
from scipy.io import savemat

from noisepose.data.formats import labels
from noisepose.data.formats.names import frame_names
from noisepose.data.load import load_people
from noisepose.data.people import COLUMNS
from noisepose.errors import InputError

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
RECORDS = {"image": hrnet_records, "img_paths": bearpaw_records}  # by the field of the frame


def assert_same(found, expected):
    for name in COLUMNS:
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name), err_msg=name)


def write_lsp(folder, count=3, extended=False):
    rows = np.random.default_rng(count).uniform(1, 60, (count, 14, 3))
    rows[..., 2] = 1
    rows[0, 0, 2] = 0
    folder.mkdir(exist_ok=True)
    savemat(folder / "joints.mat", {"joints": rows.transpose((1, 2, 0) if extended else (2, 1, 0))})
    return rows


@pytest.mark.parametrize("layout", WRITERS)
@seeded
@given(count=st.integers(1, 5), seed=st.integers(0, 2**32), adjust=st.booleans())
def test_every_layout_gives_the_same_people(tmp_path_factory, layout, count, seed, adjust):
    raw = invent(count, seed)
    path = WRITERS[layout](tmp_path_factory.mktemp("set"), raw)
    people = load_people(path, adjust).people
    assert people.frame.tolist() == raw.names
    assert (people.labelled == raw.labelled).all()
    for found, expected in [
        (people.joints, (raw.joints - 1) * raw.labelled[..., None]),
        (people.centre, raw.centre - 1 + np.outer(raw.scale, [0, 15 * adjust])),
        (people.side, (250 if adjust else 200) * raw.scale),
        (people.head, 25 * raw.scale),
    ]:
        assert found.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("layout", WRITERS)
def test_unusable_records_are_counted(tmp_path, layout):
    raw = invent(6)
    raw.centre[0], raw.scale[1] = -1, 0
    path = WRITERS[layout](tmp_path, raw)
    assert load_people(path).skipped == {"no centre or scale": 2}
    assert load_people(path).people.frame.tolist() == raw.names[2:]
    raw.scale[:] = 0
    with pytest.raises(InputError, match="no usable person: 6 with no centre"):
        load_people(WRITERS[layout](tmp_path, raw))


def quoted(value):
    if isinstance(value, dict):
        return {key: quoted(part) for key, part in value.items()}
    return [quoted(part) for part in value] if isinstance(value, list) else str(value)


@pytest.mark.parametrize("field", RECORDS)
@seeded
@given(
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n", "\r\n\r\n"]),
    prefix=st.sampled_from(["", "./", "images\\", "C:\\mpii\\images\\", "/home/a/", "../images/"]),
    strings=st.booleans(),
    zipped=st.booleans(),
)
def test_saved_files_give_the_clean_result(
    tmp_path_factory, field, encoding, newline, prefix, strings, zipped
):
    folder, records = tmp_path_factory.mktemp("set"), RECORDS[field](invent(prefix="café "))
    clean = load_people(write_json(folder / "clean" / "valid.json", records)).people
    records = [record | {field: prefix + record[field], "note": [{}]} for record in records]
    text = json.dumps(quoted(records) if strings else records, indent=1, ensure_ascii=False)
    content = f"\n{text}\n".replace("\n", newline).encode(encoding)
    (folder / f"VALID.JSON{'.gz' * zipped}").write_bytes(
        gzip.compress(content) if zipped else content
    )
    for stray in (".DS_Store", "._valid.json"):
        (folder / stray).write_bytes(b"\0\5")
    assert_same(load_people(folder).people, clean)


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda parts: st.lists(parts, max_size=3) | st.dictionaries(st.just("x"), parts),
    max_leaves=4,
)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("field", RECORDS)
@settings(seeded, max_examples=80)
@given(value=values, choice=st.integers(0, 100))
def test_any_value_is_read_or_blamed(tmp_path_factory, field, value, choice):
    records = RECORDS[field](invent(3))
    records[1][list(records[1])[choice % len(records[1])]] = value
    try:
        loaded = load_people(write_json(tmp_path_factory.mktemp("set") / "a.json", records))
    except InputError as error:
        assert "a.json: in record 2" in str(error)
    else:
        assert len(loaded.people) + sum(loaded.skipped.values()) == 3
        assert all(np.isfinite(getattr(loaded.people, name)).all() for name in COLUMNS[1:])


@settings(seeded, max_examples=200)
@given(st.lists(st.sampled_from(["..", ".", "/", "\\", "C:", "images", "a", " "])).map("".join))
def test_frame_names_stay_inside(path):
    try:
        (name,) = frame_names([path])
    except InputError as error:
        assert "not a file inside" in str(error)
    else:
        assert not Path(name).is_absolute() and ".." not in Path(name).parts and "\\" not in name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scale": "1,5"}, "record 3, 'scale' must be a number .* not '1,5'"),
        ({"scale": float("inf")}, "record 3, 'scale' must be a number"),
        ({"joints": [[1, 2]] * 17}, "record 3, 'joints' must have 16 values, not 17"),
        ({"joints": [[1, 2]] * 15 + [[1, "n/a"]]}, r"record 3, 'joints'\[15\]\[1\] .* 'n/a'"),
        ({"joints_vis": [2] * 16}, "record 3, 'joints_vis' must be 0 or 1, not 2"),
        ({"image": "a/.."}, "record 3, 'a/..' is not a file inside"),
        ({"image": "D:\\day 2\\f0.png"}, "record 3, f0.png is in both D:/day 1 and D:/day 2"),
    ],
)
def test_errors_name_file_record_and_cause(tmp_path, change, message):
    records = hrnet_records(invent())
    records[0]["image"] = "D:\\day 1\\f0.png"
    records[2] |= change
    with pytest.raises(InputError, match=f"valid.json: in {message}"):
        load_people(write_json(tmp_path / "valid.json", records))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", b"", "not valid JSON"),
        ("a.json", b"[]", "not a list of people"),
        ("a.json", b'{"annotations": []}', "no list of .images."),
        ("a.json", b"[1]", "record 1 is not an object"),
        ("a.json", b'[{"image": "a.jpg"}]', "record 1 has no field 'joints'"),
        ("a.json", b'["caf\xe9"]', "not valid JSON"),
        ("a.json", b"[" * 10**6, "nested more deeply"),
        ("a.json.gz", b"[]", "Not a gzipped file"),
        ("a.json.gz", gzip.compress(b"[1, 2, 3]")[:-9], "damaged"),
        ("a.mat", b"text", "not a whole MATLAB file"),
        ("a.h5", b"text", "signature"),
        ("a.pkl", b"", "ends in one of"),
    ],
    ids=range(12),
)
def test_files_that_are_not_labels(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        load_people(tmp_path / name)


@pytest.mark.parametrize("layout", WRITERS)
def test_truncated_labels(tmp_path, layout):
    path = WRITERS[layout](tmp_path, invent())
    whole = path.read_bytes()
    for share in (0, 0.05, 0.5, 0.95):
        path.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(InputError, match=path.name):
            load_people(path)


def test_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(labels, "MAX_BYTES", 10**6)
    (tmp_path / "a.json").write_bytes(b" " * (10**6 + 1))
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b" " * 10**7))
    savemat(tmp_path / "a.mat", {"joints": np.zeros((3, 14, 10**4))}, do_compression=True)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("imgname", (10**12,), "S13", chunks=(1,))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="limit of 1 MB"):
            load_people(path)


def test_newell_variants(tmp_path):
    raw = invent(prefix="é")
    clean = load_people(write_newell(tmp_path / "a.h5", raw)).people
    codes = np.array([list(name.encode().ljust(16, b"\0")) for name in raw.names], float)
    for names in (codes, raw.names):
        assert_same(load_people(write_newell(tmp_path / "b.h5", raw, imgname=names)).people, clean)
    for change, message in [({"part": None}, "no column 'part'"), ({"scale": [1]}, "length")]:
        with pytest.raises(InputError, match=message):
            load_people(write_newell(tmp_path / "b.h5", raw, **change))


def test_official_file_with_empty_fields(tmp_path):
    raw = invent(3)
    without_box = official_person(raw, 0) | {"x1": np.zeros((0, 0))}
    extra = [
        {"image": {"name": "nobody.png"}},
        {"image": {"name": "withheld.png"}, "annorect": {"scale": 1, "objpos": {"x": 1, "y": 2}}},
        {"image": {"name": "mixed.png"}, "annorect": structs([{"x1": 4}, without_box])},
    ]
    loaded = load_people(write_official(tmp_path / "a.mat", raw, extra))
    assert loaded.people.frame.tolist() == [*raw.names, "mixed.png"]
    assert loaded.people.head[-1] == pytest.approx(25 * raw.scale[0])
    assert loaded.skipped == {"no labelled joint": 2}
    assert not loaded.people.test.any()


@pytest.mark.parametrize("ending", ["h5", "json"])
def test_official_file_borrows_the_split(tmp_path, ending):
    raw = invent(6)
    path = WRITERS["official"](tmp_path, raw)
    for key, value in vars(raw).items():
        setattr(raw, key, value[5:0:-3])
    valid = tmp_path / f"valid.{ending}"
    write_newell(valid, raw) if ending == "h5" else write_json(valid, hrnet_records(raw))
    for loaded in (load_people(path), load_people(tmp_path)):
        assert loaded.files == (path, valid) and len(loaded.people) == 6
        found = loaded.people[loaded.people.test]
        np.testing.assert_allclose(found.joints, load_people(valid).people.joints)
    WRITERS["official"](tmp_path, invent(6, seed=1))
    with pytest.raises(InputError, match=r"record 1, in f2\.png, is not among the labels"):
        load_people(path)


@pytest.mark.parametrize("count", [1, 3, 14, 1002])
@pytest.mark.parametrize("extended", [False, True])
def test_lsp(tmp_path, count, extended):
    rows = write_lsp(tmp_path, count, extended)
    people = load_people(tmp_path).people
    assert people.frame[0] == ("im00001.jpg" if extended else "im0001.jpg")
    assert np.flatnonzero(people.test).tolist() == ([] if extended else list(range(1000, count)))
    assert np.flatnonzero(~people.labelled[0]).tolist() == ([0, 6, 7] if extended else [6, 7])
    np.testing.assert_allclose(people.joints[:, [10, 8, 9]], rows[:, [6, 12, 13], :2] - 1, 1e-6)
    head = np.linalg.norm(rows[:, 12, :2] - rows[:, 13, :2], axis=1)
    np.testing.assert_allclose(people.head, head, atol=1e-4)
    reach = np.abs(people.joints - people.centre[:, None]).max(axis=2) * people.labelled
    np.testing.assert_allclose(2.8 * reach.max(axis=1), people.side, 1e-5)
    assert people.normaliser == "neck to head top"


@pytest.mark.filterwarnings("error")
def test_lsp_extended_without_a_head(tmp_path):
    rows = write_lsp(tmp_path, extended=True)
    rows[1, 13, 2] = rows[2, :, 2] = 0
    savemat(tmp_path / "joints.mat", {"joints": rows.transpose(1, 2, 0)})
    loaded = load_people(tmp_path)
    assert loaded.skipped == {"no labelled joint": 1}
    assert loaded.people.head[1] == pytest.approx(loaded.people.side[1] / 10)
    assert "tenth of the crop" in loaded.people.normaliser


@pytest.mark.parametrize(
    ("name", "test"),
    [("valid", True), ("mpii_val", True), ("train", False), ("trainval", False), ("oval", False)],
)
def test_a_lone_file_is_marked_by_its_name(tmp_path, name, test):
    write_json(tmp_path / f"{name}.json", hrnet_records(invent()))
    assert load_people(tmp_path).people.test.tolist() == [test] * 4


@pytest.mark.parametrize("given", [".", "annotations", "annotations/mpii_val.json"])
def test_mmpose_folder(tmp_path, monkeypatch, given):
    for part in ("train", "val", "trainval"):
        write_json(tmp_path / f"annotations/mpii_{part}.json", hrnet_records(invent(prefix=part)))
    write_json(tmp_path / "annotations/mpii_test.json", [{"image": "no joints.png"}])
    monkeypatch.chdir(tmp_path)
    people = load_people(Path(given)).people
    assert people.folder == tmp_path / "images"
    assert set(people.frame[people.test]) == {"val0.png", "val1.png"}
    assert len(people) == (4 if given.endswith("json") else 8)


@pytest.mark.parametrize("place", ["images", "labels", "labels/images"])
def test_frames_are_found(tmp_path, place):
    path = WRITERS["hrnet"](tmp_path / "labels", invent())
    (tmp_path / place).mkdir(exist_ok=True)
    (tmp_path / place / "f1.png").touch()
    assert load_people(path).people.folder == tmp_path / place


def test_union_of_linked_sets(tmp_path):
    union = tmp_path / "union"
    WRITERS["bearpaw"](union / "mpii", invent())
    write_json(union / "notes/settings.json", {})
    write_lsp(tmp_path / "elsewhere", extended=True)
    (union / "lspet").symlink_to(tmp_path / "elsewhere")
    loaded = load_people(union)
    assert loaded.layout == "LSP-extended + MPII (bearpaw's JSON)"
    assert loaded.people.folder == union
    assert loaded.people.frame[[0, -1]].tolist() == [
        "lspet/images/im00001.jpg",
        "mpii/images/f1.png",
    ]
    assert loaded.people.test.tolist() == [False] * 5 + [True] * 2
    assert loaded.people.normaliser == "head size"
    assert loaded.people.sizes["mpii/images/f1.png"] == (64, 64)
    (tmp_path / "elsewhere").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="lspet is a link that leads nowhere"):
        load_people(union)


def test_ambiguous_and_empty_folders(tmp_path):
    with pytest.raises(InputError, match="holds no labels"):
        load_people(tmp_path)
    with pytest.raises(InputError, match="nowhere: No such file"):
        load_people(tmp_path / "nowhere")
    for layout in ("hrnet", "newell"):
        WRITERS[layout](tmp_path / layout, invent())
    with pytest.raises(InputError, match="both hold a person in f0"):
        load_people(tmp_path)
    WRITERS["hrnet"](tmp_path / "newell", invent())
    with pytest.raises(InputError, match=r"not clear which .*train\.h5, .*train\.json"):
        load_people(tmp_path / "newell")


def test_reading_data_does_not_import_torch():
    modules = "noisepose.cli.check, noisepose.data.download"
    code = f"import sys, {modules}; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
