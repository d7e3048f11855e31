"""A study never reuses a result after a file that the user's code reads has changed."""

import runpy
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import h5py
import numpy as np
import onnx
import pytest
import torch
from safetensors.numpy import save_file
from tiny import SETTINGS, noisepose, run_arguments, stored

from noisepose.data.figures import write_figures
from noisepose.errors import InputError
from noisepose.jobs.plugins import source_key
from noisepose.jobs.store import Store
from noisepose.noise.draws import add_noise
from noisepose.study.own_parts import OwnParts
from noisepose.study.study import Study

HEAD = """\
import functools, json, os, tempfile
from pathlib import Path
import numpy as np
import torch
from noisepose.study.rows import Row
HERE = Path(__file__).parent
def gain(): return json.loads((HERE / "gain.json").read_text())
"""


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    Path("gain.json").write_text("1")


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    write_figures(folder := tmp_path_factory.mktemp("figures"), train=20, test=6)
    return folder


def write(source):
    Path("mine.py").write_text(HEAD + source)


def part(name="mine.py:read"):
    return OwnParts(Store(Path.cwd())).named("denoiser", name)


def study(figures, out="out"):
    return Study(out, figures, rows="mine.py:ROW", sigmas="0.6", settings=SETTINGS)


def write_text(path, value):
    Path(path).write_text(str(value))


def write_h5(path, value):
    with h5py.File(path, "w") as file:
        file["x"] = value


def write_onnx(path, value):
    weights = onnx.numpy_helper.from_array(np.full(300, value, np.float32), "w")
    output = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [300])
    node = onnx.helper.make_node("Abs", ["w"], ["y"])
    graph = onnx.helper.make_graph([node], "", [], [output], [weights])
    opsets = [onnx.helper.make_opsetid("", 17)]
    Path("tensors").unlink(missing_ok=True)
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.save(model, path, save_as_external_data=True, location="tensors")


def write_yaml(path, value):
    Path(path).write_text(f"%YAML:1.0\nx: {value}\n")


def write_picture(path, value):
    cv2.imwrite(path, np.full((1, 1), value, np.uint8))


def write_many(path, value):
    Path(path).mkdir(exist_ok=True)
    Path(path, str(value)).touch()


def write_tensors(path, value):
    save_file({"x": np.array([value])}, path)


READERS = {
    "a.txt": (write_text, "", "int(open(file).read())"),
    "a.npy": (np.save, "", "np.load(file, mmap_mode='r')"),
    "a.pt": (lambda path, value: torch.save(value, path), "", "torch.load(file)"),
    "a.st": (write_tensors, "from safetensors.torch import load_file", "load_file(file)['x']"),
    "b.st": (
        write_tensors,
        "from safetensors import safe_open",
        "safe_open(filename=file, framework='pt').get_tensor('x')",
    ),
    "a.h5": (write_h5, "import h5py", "h5py.File(Path(file))['x'][()]"),
    "a.png": (write_picture, "from cv2 import imread", "imread(file).max()"),
    "b.png": (write_picture, "import torchvision", "torchvision.io.read_image(file).max()"),
    "a.yml": (write_yaml, "import cv2", "(kept := cv2.FileStorage(file, 0)).getNode('x').real()"),
    "a.onnx": (
        write_onnx,
        "from onnxruntime import InferenceSession",
        "InferenceSession(file).run(None, {})[0][0]",
    ),
    "folder": (write_many, "", "len(list(Path(file).glob('*')))"),
}


@pytest.mark.parametrize("file", READERS)
def test_every_reader_is_noticed_in_any_thread(file):
    save, imports, read = READERS[file]
    write(f"{imports}\nfile = str(HERE / {file!r})\n@functools.cache\ndef read(): return {read}")
    identities = []
    for value in (1, 2):
        save(file, value)
        before = part()
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(before.function()).result() == value
        assert part() == before
        identities.append(before.identity)
    assert identities[0] != identities[1]


def test_a_file_that_was_missing_and_one_that_a_sibling_reads_on_import():
    Path("tuning.py").write_text("GAIN = int(open('gain.json').read())")
    write("""
from tuning import GAIN
def read():
    try: return GAIN + int(open("extra.txt").read())
    except FileNotFoundError: return GAIN
""")
    identities = set()
    for file, text, result in [("unused", 7, 1), ("gain.json", 2, 2), ("extra.txt", 5, 7)]:
        write_text(file, text)
        assert part().function()() == result
        identities.add(part().identity)
    assert len(identities) == 3


def test_logs_temporary_files_and_libraries_are_no_inputs(figures):
    write("""
import ctypes, cv2, importlib.metadata, sqlite3, traceback
def denoise(images, sigma):
    import wave
    ctypes.CDLL(None), sqlite3.connect(":memory:").close()
    importlib.metadata.version("torch"), traceback.format_stack()
    with open("log", "a") as log: log.write(".")
    with tempfile.TemporaryDirectory() as folder:
        for file in (f"{folder}/a.png", "scratch.png"):
            cv2.imwrite(file, np.random.default_rng().integers(0, 255, (4, 4), np.uint8))
            cv2.imread(file)
    return images
ROW = Row("mine", denoiser="mine.py:denoise", sigma_set=0.3)
""")
    denoising = study(figures).trial("mine").denoising
    assert Path("log").read_text() == "."
    assert denoising.part.identity == source_key("mine.py:denoise")
    assert not Path("out/artefacts/all-reads").exists()


def test_a_script_that_holds_its_own_parts_does_not_count_what_it_reads_itself(figures):
    write("""
def same(images, sigma): return images
ROW = Row("mine", denoiser="mine.py:same", sigma_set=0.3)
if __name__ == "__main__":
    first = study().trial("mine").key(0.6)
    gain(), (HERE / "gain.json").write_text("2")
    second = study().trial("mine").key(0.6)
""")
    script = Path("mine.py").resolve()
    names = runpy.run_path(str(script), {"study": lambda: study(figures)}, "__main__")
    assert names["first"] == names["second"] and not Path("out/artefacts/all-reads").exists()


def test_a_part_that_reads_nothing_has_the_key_of_the_first_release(figures):
    Path("plain.py").write_bytes(b"def same(images, sigma):\n    return images\n")
    write("gain()\nROW = Row('mine', denoiser='plain.py:same')")
    assert study(figures).trial("mine").denoising.part.identity == "fbb5274470b98c48"


KINDS = {
    "test_noise": "def mine(images, sigma, generator): return images * gain()",
    "denoiser": "def mine(images, sigma): return images * gain()",
    "loss": "def mine(objective, network, batch): return gain()",
    "network": """
class mine(torch.nn.Conv2d):
    def __init__(self, joints): super().__init__(3, joints, 4, 4)
    def forward(self, images): return super().forward(images * gain())
""",
}


@pytest.mark.parametrize("field", KINDS)
def test_keys_follow_the_content_and_not_the_place(tmp_path, monkeypatch, figures, field):
    write(f"{KINDS[field]}\nROW = Row('mine', {field}='mine.py:mine')")
    first = study(figures).trial("mine").key(0.6)
    write_text("gain.json", 2)
    second = study(figures).trial("mine").key(0.6)
    # A folder that knows nothing of the file, like one from the first release, has the same key.
    assert first != second == study(figures, "other").trial("mine").key(0.6)
    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path / "moved"))
    assert study(figures).trial("mine").key(0.6) == second
    write_text("gain.json", 1)
    assert study(figures).trial("mine").key(0.6) == first


@pytest.mark.parametrize("place", ["HERE / '../gain'", "'../gain'", "{fixed!r}"])
def test_a_file_outside_the_folder_is_followed_after_a_move(tmp_path, monkeypatch, place):
    write(f"def read(): return open({place.format(fixed=str(tmp_path / 'gain'))}).read()")
    write_text(tmp_path / "gain", 1)
    before = part()
    assert before.function()() == "1"
    (tmp_path / "deeper").mkdir()
    monkeypatch.chdir(shutil.move(Path.cwd(), tmp_path / "deeper"))
    file = tmp_path / "gain" if "fixed" in place else shutil.move(tmp_path / "gain", "..")
    assert part() == before
    write_text(file, 2)
    assert part() != before and part().function()() == "2"


LATE = """
def mine(images, sigma, generator): return images * (gain() if sigma > 0.5 else 1)
ROW = Row("mine", test_noise="mine.py:mine")
"""


def test_a_file_that_changes_under_a_study_stops_it(figures):
    write(LATE)
    running = study(figures)
    noise = running.trial("mine").noise.function()
    assert noise(1, 0.6, None) == 1
    write_text("gain.json", 0)
    with pytest.raises(InputError, match=r"gain\.json changed while the study ran"):
        add_noise(noise, torch.ones(1, 3, 8, 8), 0.6, torch.Generator())
    assert noise(1, 0.6, None) == 0  # a call of one's own is nobody else's business
    with pytest.raises(InputError, match="changed while the study ran"):
        running.measure("mine")
    assert not stored("out")


def test_a_file_that_only_a_kernel_reads(figures):
    write(LATE)
    arguments = "--data", figures, "--rows", "mine.py:ROW", "--sigmas", 0.6, "--workers", 1
    finished = noisepose(*run_arguments("out", *arguments))
    assert finished.returncode == 0, finished.stderr
    again = study(figures)
    assert again.trial("mine").missing(again.store, [0.6]) == []
    (before,) = stored("out").values()

    write_text("gain.json", 0)
    others = Study("out", figures, rows="1", sigmas="0.6", settings=SETTINGS)
    assert [row.name for row in others.record().rows] == ["1"]
    changed = study(figures)
    changed.measure("mine")
    assert stored("out")[changed.trial("mine").key(0.6)] != before
