from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from noisepose.cli.denoise import denoise_files
from noisepose.errors import InputError
from noisepose.images import read_pixels, write_pixels

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)


def invert(images, sigma):
    assert sigma == 0.1
    return 1 - images


def must_not_run(images, sigma):
    pytest.fail("the work started")


def save(*names):
    for name in names:
        write_pixels(Path(name), PIXELS)


def every_file():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("target", "written", "kind"),
    [("b.JPG", "b.JPG", "JPEG"), ("new/b.tif", "new/b.tif", "TIFF"), ("new", "new/a.png", "PNG")],
)
def test_a_file_goes_where_its_target_says(target, written, kind):
    save("a.bmp")
    assert denoise_files(Path("a.bmp"), Path(target), invert, 0.1) == [Path(written)]
    with Image.open(written) as image:
        assert image.format == kind


def test_a_folder_keeps_its_shape_and_loses_nothing():
    names = ["A.tif", "a.jpg", "b.v2.webp", "été 1/a.JPG"]
    save(*(f"in/{name}" for name in names))
    Path("in/.DS_Store").write_text("stray")
    written = denoise_files(Path("in"), Path("out"), invert, 0.1)
    expected = ["A.tif.png", "a.jpg.png", "b.v2.png", "été 1/a.png"]
    assert written == [Path("out", name) for name in expected]
    for name, path in zip(names, written, strict=True):
        assert (read_pixels(path) == 255 - read_pixels(Path("in", name))).all()
    assert denoise_files(Path("in"), Path("out"), invert, 0.1) == written


def test_results_may_go_into_a_new_subfolder():
    save("a.png")
    assert denoise_files(Path(), Path("clean"), invert, 0.1) == [Path("clean/a.png")]


def test_sixteen_bits_are_kept():
    deep = PIXELS.astype(np.uint16) * 251 + 3
    write_pixels(Path("a.tif"), deep)
    [path] = denoise_files(Path("a.tif"), Path("out"), invert, 0.1)
    assert (read_pixels(path) == 65535 - deep).all()


def test_exif_rotation_is_applied_once():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PIXELS).save("a.png", exif=exif)
    [path] = denoise_files(Path("a.png"), Path("b.png"), invert, 0.1)
    assert (read_pixels(path) == 255 - np.rot90(PIXELS, -1)).all()


def test_all_unreadable_files_are_named_first():
    save("in/a.png")
    Path("in/b.jpg").write_text("not a picture")
    Path("in/c.png").write_bytes(Path("in/a.png").read_bytes()[:90])
    with pytest.raises(InputError, match=r"(?s)b\.jpg.*c\.png"):
        denoise_files(Path("in"), Path("out"), must_not_run, 0.1)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("in/a.png", "in/a.png", "overwrite the input"),
        ("in/a.png", "in", "overwrite the input"),
        ("in/a.png", "link/a.png", "overwrite the input"),
        ("in", ".", "overwrite the input"),  # in/in/a.png would land on in/a.png
        ("in", "in", "among the inputs"),
        ("in", "link/in", "among the inputs"),
        ("in", "out.png", "must be one too"),
        ("in", "notes", "notes is not a folder"),
        ("in/a.png", "out.gif", "must end in"),
        ("clash", "out", "both be written"),
        ("empty", "out", "no images"),
        ("missing", "out", "does not exist"),
    ],
)
def test_a_harmful_or_impossible_request_changes_nothing(source, target, message):
    save("in/a.png", "in/in/a.png", "clash/a.jpg", "clash/a.tif", "clash/a.jpg.bmp")
    Path("link").symlink_to("in")
    Path("notes").write_text("mine")
    Path("empty").mkdir()
    before = every_file()
    with pytest.raises(InputError, match=message):
        denoise_files(Path(source), Path(target), must_not_run, 0.1)
    assert every_file() == before


def test_sigma_in_the_wrong_unit_is_refused():
    save("a.png")
    with pytest.raises(InputError, match="25 of 255"):
        denoise_files(Path("a.png"), Path("b.png"), must_not_run, 25)
