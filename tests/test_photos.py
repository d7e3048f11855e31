from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms

import noisepose
from noisepose.cli.denoise import denoise_files
from noisepose.cli.main import main
from noisepose.denoisers.self_tuning import SelfTuning
from noisepose.errors import InputError
from noisepose.images import read_pixels, write_pixels

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), dtype=np.uint8)


@SelfTuning
def invert(images, sigma):
    assert sigma == 0.1
    return 1 - images


@SelfTuning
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


@pytest.mark.parametrize("target", [".", "a.png"])
def test_a_file_that_it_did_not_write_is_never_replaced(target):
    save("a.jpg", "a.png")
    before = every_file()
    with pytest.raises(InputError, match=r"a\.png exists"):
        denoise_files(Path("a.jpg"), Path(target), must_not_run, 0.1)
    assert every_file() == before


def test_a_photo_too_small_to_estimate_stops_the_work_before_it_starts():
    save("a.png")
    with pytest.raises(InputError, match="Give --sigma"):
        denoise_files(Path("a.png"), Path("b.png"), must_not_run)


@pytest.mark.parametrize("orientation", [1, 6])
def test_transparency_and_the_colour_profile_are_kept(orientation, capsys):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    rgba = np.dstack([PIXELS, PIXELS[..., 0]])
    Image.fromarray(rgba).save("a.png", exif=exif, icc_profile=profile)
    denoise_files(Path("a.png"), Path("b.png"), invert, 0.1)
    with Image.open("b.png") as result:
        upright = np.rot90(rgba, -1 if orientation == 6 else 0)
        assert (np.asarray(result) == np.dstack([255 - upright[..., :3], upright[..., 3]])).all()
        assert result.info["icc_profile"] == profile
    denoise_files(Path("a.png"), Path("b.jpg"), invert, 0.1)
    assert "cannot keep its transparency" in capsys.readouterr().err


def test_transparency_of_sixteen_bits_is_kept():
    rgba = np.dstack([PIXELS, PIXELS[..., 0]]).astype(np.uint16) * 251 + 3
    cv2.imwrite("a.png", rgba)
    denoise_files(Path("a.png"), Path("b.png"), invert, 0.1)
    assert (cv2.imread("b.png", cv2.IMREAD_UNCHANGED)[..., 3] == rgba[..., 3]).all()


@pytest.mark.parametrize("sigma", [[], ["--sigma", "0.03"]])
def test_the_command_keeps_a_grey_photo_of_twelve_bits_as_such(sigma, capsys):
    clean = np.tile(np.linspace(1000, 3000, 96), (64, 1))
    noisy = np.random.default_rng(0).normal(clean, 0.03 * 4095).round().astype(np.uint16)
    Image.fromarray(noisy).save("a.png")
    assert main(["denoise", "a.png", "b.png", "--bits", "12", *sigma]) == 0
    said, result = capsys.readouterr(), np.asarray(Image.open("b.png"))
    assert said.out == "b.png\n" and said.err.startswith("" if sigma else "a.png: sigma 0.0")
    assert (result.shape, result.dtype) == (noisy.shape, np.uint16)
    assert np.abs(result - clean).mean() < 0.2 * np.abs(noisy - clean).mean()


def test_the_command_and_the_function_agree():
    noisy = np.random.default_rng(0).normal(128, 30, (48, 64, 3)).clip(0, 255).astype(np.uint8)
    write_pixels(Path("a.png"), noisy)
    assert main(["denoise", "a.png", "b.png", "--denoiser", "blur"]) == 0
    assert (read_pixels(Path("b.png")) == noisepose.denoise(noisy, denoiser="blur")).all()
    assert read_pixels(Path("b.png")).std() < 0.7 * noisy.std()
    assert main(["denoise", "a.png", "c.png", "--denoiser", "blur", "--preset", "paper"]) == 2


@pytest.mark.parametrize("sigma", [[], ["--sigma", "0.1"]])
def test_a_grey_photo_is_denoised_in_full(sigma, shared):
    clean = Image.open(shared / "cbsd68/102061.png").convert("L").crop((100, 150, 228, 278))
    grey = np.asarray(clean) / 255
    noisy = (grey + np.random.default_rng(0).normal(0, 0.1, grey.shape)).clip(0, 1)
    Image.fromarray((255 * noisy).round().astype(np.uint8)).save("a.png")
    assert main(["denoise", "a.png", "b.png", *sigma]) == 0
    error = np.asarray(Image.open("b.png")) / 255 - grey
    assert -10 * np.log10(np.mean(error**2)) >= 25.7
