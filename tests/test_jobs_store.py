import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import PATIENCE, python, wait_for

from noisepose.errors import InputError
from noisepose.files import write_atomically
from noisepose.jobs.keys import key_of
from noisepose.jobs.store import MANIFEST, Store

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


@dataclass(frozen=True)
class Box:
    content: object


@dataclass
class Thawed:
    content: object


# Few enough leaves that equal and nearly equal values are often drawn together.
leaves = st.sampled_from([None, True, False, 0, -0.0, 1, 1.0, 0.1, "", "1", "Box", "content"])
values = st.recursive(
    leaves,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["", "content"]), inner)
        | st.builds(Box, inner)
    ),
    max_leaves=3,
)


def same(a, b):
    if isinstance(a, Box) and isinstance(b, Box):
        return same(a.content, b.content)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[name], b[name]) for name in a)
    return a == b and isinstance(a, bool) == isinstance(b, bool)


@seeded
@given(st.lists(values, min_size=6, max_size=6))
def test_keys_are_equal_exactly_when_values_are(drawn):
    for a in drawn:
        for b in drawn:
            assert (key_of(a) == key_of(b)) == same(a, b)


def test_keys_ignore_spelling_but_not_structure():
    assert key_of({"a": (1,), "b": 2}) == key_of({"b": 2.0, "a": [1]})
    alike = [Box(1), ["Box", {"content": 1}], {"content": 1}, 2**53 + 1, float(2**53)]
    assert len({*map(key_of, alike), key_of("a", "b"), key_of("ab"), key_of(("a", "b"))}) == 8


def test_keys_are_the_same_in_every_release():
    assert key_of("model", Box(0.15), {"seed": 0, "é": (None, True)}) == "1c7348f9c8350c5c"


@pytest.mark.parametrize("value", [{1}, b"1", Path("a"), {1: 2}, Thawed(1), Box, Box(len), 1j])
def test_other_values_have_no_key(value):
    with pytest.raises(TypeError):
        key_of(value)


def filling(files):
    def build(folder):
        for name, content in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(content)

    return build


def tree(root):
    return {p.relative_to(root).as_posix(): p.read_bytes() for p in root.rglob("*") if p.is_file()}


def never(folder):
    raise AssertionError("built again")


names = st.sampled_from(["a", ".b", "é f", "deep/c", f"deep/{MANIFEST}"])


@seeded
@given(st.dictionaries(names, st.binary(min_size=1), min_size=1), st.data())
def test_any_damage_is_noticed_and_mended(files, data):
    with TemporaryDirectory() as root:
        store = Store(Path(root))
        folder = store.make("kind", "key", filling(files))
        whole = tree(folder)
        assert store.make("kind", "key", never) == folder
        file = folder / data.draw(st.sampled_from([*files, MANIFEST]))
        content = file.read_bytes()
        at = data.draw(st.integers(0, len(content) - 1))
        flipped = content[:at] + bytes([content[at] ^ 0x80]) + content[at + 1 :]
        damaged = data.draw(st.sampled_from([None, content[:at], content + b"x", flipped]))
        file.unlink() if damaged is None else file.write_bytes(damaged)
        assert store.find("kind", "key") is None
        assert tree(store.make("kind", "key", filling(files))) == whole


@pytest.mark.parametrize("position", [0, (64 << 20) - 1])
def test_a_large_file_is_checked_at_both_ends(tmp_path, position):
    def build(folder):
        with (folder / "large").open("wb") as stream:
            stream.truncate(64 << 20)

    store = Store(tmp_path)
    with (store.make("kind", "key", build) / "large").open("r+b") as stream:
        assert store.find("kind", "key")
        stream.seek(position)
        stream.write(b"x")
    assert store.find("kind", "key") is None


def test_format_1_opens_and_a_newer_one_is_refused_and_kept(tmp_path):
    folder = tmp_path / "kind" / "key"
    folder.mkdir(parents=True)
    (folder / "a").write_text("abc")
    sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"  # FIPS 180's
    manifest = {"format": 1, "files": {"a": {"bytes": 3, "sha256": sha256}}}
    (folder / MANIFEST).write_text(json.dumps(manifest))
    (folder / ".DS_Store").touch()
    assert Store(tmp_path).make("kind", "key", never) == folder
    (folder / MANIFEST).write_text('{"format": 99}')
    with pytest.raises(InputError, match="format 99"):
        Store(tmp_path).make("kind", "key", never)
    assert (folder / "a").read_text() == "abc"


def test_finding_writes_nothing(tmp_path):
    store = Store(tmp_path / "artefacts")
    assert store.find("kind", "key") is None and not store.root.exists()
    store.make("kind", "key", filling({"a": b"1"}))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert store.find("kind", "key") and not store.find("kind", "other")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_builds_nest_and_have_the_usual_permissions(tmp_path):
    store = Store(tmp_path)

    def outer(folder):
        (folder / "early").write_text("1")
        (folder / "late").write_bytes(
            (store.make("in", "k", filling({"a": b"2"})) / "a").read_bytes()
        )

    folder = store.make("out", "k", outer)
    assert (folder / "early").read_text() + (folder / "late").read_text() == "12"
    (tmp_path / "plain").mkdir()
    assert folder.stat().st_mode == (tmp_path / "plain").stat().st_mode


MAKER = """
import sys
from pathlib import Path
from noisepose.jobs.store import Store
store = Store(Path(sys.argv[1]))
def build(folder):
    (folder / "a").write_text("whole")
    (store.scratch("kind", "key") / "checkpoint").write_text("step 9")
    print("building", flush=True)
    input()
print("asking", flush=True)
print((store.make("kind", "key", build) / "a").read_text())
"""


def maker(root):
    return python("-c", MAKER, root, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def read_lines(process, count):
    return [process.stdout.readline().strip() for _ in range(count)]


def test_two_processes_build_once(tmp_path):
    with maker(tmp_path) as first:
        assert read_lines(first, 2) == ["asking", "building"]
        with maker(tmp_path) as second:
            assert read_lines(second, 1) == ["asking"]
            Store(tmp_path).make("kind", "other", filling({}))  # leaves a live build alone
            assert Store(tmp_path).find("kind", "key") is None
            assert first.communicate("\n", PATIENCE)[0] == "whole\n"
            assert second.communicate("\n", PATIENCE)[0] == "whole\n"


def test_threads_build_once(tmp_path):
    asked, builds = [], []

    def build(folder):
        builds.append(folder)
        wait_for(lambda: len(asked) == 4, "the other threads")

    def make(number):
        asked.append(number)
        return Store(tmp_path).make("kind", "key", build)

    with ThreadPoolExecutor(4) as threads:
        assert len(set(threads.map(make, range(4)))) == len(builds) == 1


def test_a_killed_build_leaves_its_checkpoint_and_nothing_else(tmp_path):
    store = Store(tmp_path)
    with maker(tmp_path) as killed:
        assert read_lines(killed, 2) == ["asking", "building"]
    assert store.find("kind", "key") is None and b"whole" in tree(tmp_path).values()
    store.make("kind", "other", filling({}))
    assert b"whole" not in tree(tmp_path).values()
    checkpoint = store.scratch("kind", "key") / "checkpoint"
    folder = store.make("kind", "key", lambda f: (f / "a").write_text(checkpoint.read_text()))
    assert (folder / "a").read_text() == "step 9" and not checkpoint.parent.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_named_and_leaves_nothing(tmp_path):
    def fill(path):
        path.write_text("half")
        Path("/dev/full").write_text("the rest")

    (tmp_path / "scores.csv").write_text("old")
    with pytest.raises(InputError, match=r"Cannot write .*key: No space left on device"):
        Store(tmp_path).make("kind", "key", lambda folder: fill(folder / "a"))
    with (
        pytest.raises(InputError, match=r"Cannot write .*scores\.csv: No space left on device"),
        write_atomically(tmp_path / "scores.csv") as draft,
    ):
        fill(draft)
    assert [content for content in tree(tmp_path).values() if content] == [b"old"]


def test_a_store_where_a_file_is_in_the_way_is_named(tmp_path):
    (tmp_path / "out").touch()
    with pytest.raises(InputError, match=r"Cannot create .*out"):
        Store(tmp_path / "out").make("kind", "key", never)
