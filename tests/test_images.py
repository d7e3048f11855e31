import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from noisepose.errors import InputError
from noisepose.images import (
    Storage,
    image_size,
    list_images,
    read_pixels,
    read_with_storage,
    write_pixels,
)

COLOUR = np.random.default_rng(0).integers(0, 256, (21, 34, 3), dtype=np.uint8)
DEEP = np.random.default_rng(1).integers(0, 2**16, (21, 34, 3), dtype=np.uint16)
LOSSLESS = ["png", "bmp", "tif", "tiff", "webp"]
ORIENTATION = 0x0112


def as_colour(grey):
    return np.repeat(grey[..., None], 3, axis=2)


def assert_same(found, expected):
    np.testing.assert_array_equal(found, expected, strict=True)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def turned():
    """EXIF which says that the picture must be turned clockwise."""
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    return exif


@pytest.mark.parametrize("ending", [*LOSSLESS, "PNG"])
@pytest.mark.parametrize("size", [(21, 34), (1, 1), (3, 1)])
def test_lossless_round_trip(tmp_path, ending, size):
    path, pixels = tmp_path / "new" / f"café 1.{ending}", COLOUR[: size[0], : size[1]]
    write_pixels(path, pixels)
    assert_same(read_pixels(path), pixels)
    assert_same(np.array(Image.open(path).convert("RGB")), pixels)
    assert read_pixels(path).flags.writeable
    assert list(path.parent.iterdir()) == [path]


def test_jpeg_keeps_the_order_of_channels(tmp_path):
    write_pixels(tmp_path / "a.JPG", np.full((16, 16, 3), (200, 100, 30), np.uint8))
    assert Image.open(tmp_path / "a.JPG").format == "JPEG"
    assert np.abs(read_pixels(tmp_path / "a.JPG") - np.array([200, 100, 30])).max() <= 2


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("kind", ["colour", "grey", "alpha"])
def test_sixteen_bits_are_kept(tmp_path, ending, kind):
    stored, expected = {
        "colour": (DEEP[..., ::-1], DEEP),
        "grey": (DEEP[..., 0], as_colour(DEEP[..., 0])),
        "alpha": (np.dstack([DEEP[..., ::-1], DEEP[..., 0]]), DEEP),
    }[kind]
    cv2.imwrite(tmp_path / f"a.{ending}", stored)
    assert_same(read_pixels(tmp_path / f"a.{ending}"), expected)


def with_sbit(path, bits):
    content = path.read_bytes()
    path.write_bytes(content[:33] + png_chunk(b"sBIT", bytes(bits)) + content[33:])


def camera_frame(bits, alignment, brightness=1.0):
    """Shades in 0..1 of that depth, and the values that a 16-bit file holds for them."""
    top = 2**bits - 1
    levels = np.linspace(0, top * brightness, 600).round().reshape(20, 30)
    white = {"right": top, "left": top << 16 - bits, "stretched": 65535}[alignment]
    return levels / top, (levels * white / top).round().astype(np.uint16)


@pytest.mark.parametrize("ending", ["png", "tif"])
@pytest.mark.parametrize("brightness", [1, 0.03])
@pytest.mark.parametrize("alignment", ["right", "left", "stretched"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_a_stated_depth_is_read_and_written_back(tmp_path, bits, alignment, brightness, ending):
    shades, stored = camera_frame(bits, alignment, brightness)
    path, copy = tmp_path / f"a.{ending}", tmp_path / f"b.{ending}"
    Image.fromarray(stored).save(path)
    pixels, storage = read_with_storage(path, bits=bits)
    assert (storage.bits, storage.grey) == (bits, True)
    np.testing.assert_allclose(pixels / 65535, as_colour(shades), atol=1e-5)
    write_pixels(copy, pixels, like=storage)
    assert_same(np.array(Image.open(copy)), stored)


@pytest.mark.parametrize("alignment", ["right", "left", "stretched"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_an_unstated_depth_is_found_or_asked_for(tmp_path, bits, alignment):
    shades, stored = camera_frame(bits, alignment)
    cv2.imwrite(path := tmp_path / "a.png", as_colour(stored))
    if alignment == "right":
        with pytest.raises(InputError, match=f"--bits {bits}"):
            read_pixels(path)
        assert_same(read_pixels(path, bits=16), as_colour(stored))
        with_sbit(path, [bits] * 3)
    np.testing.assert_allclose(read_pixels(path) / 65535, as_colour(shades), atol=1e-5)


def test_a_wrong_depth_is_refused_and_eight_bits_need_none(tmp_path):
    write_pixels(tmp_path / "deep.png", DEEP // 4)
    with pytest.raises(InputError, match="more than 12 bits hold"):
        read_pixels(tmp_path / "deep.png", bits=12)
    with pytest.raises(InputError, match="from 8 to 16"):
        read_pixels(tmp_path / "deep.png", bits=4095)
    write_pixels(tmp_path / "a.png", COLOUR)
    pixels, storage = read_with_storage(tmp_path / "a.png", bits=12)
    assert_same(pixels, COLOUR)
    assert storage == Storage(8, 255, grey=False)


def test_big_endian_tiff(tmp_path):
    Image.fromarray(DEEP[..., 0].astype(">u2")).save(tmp_path / "a.tif")
    assert_same(read_pixels(tmp_path / "a.tif"), as_colour(DEEP[..., 0]))


def test_sixteen_bits_are_written_or_rounded(tmp_path):
    for name in ("a.tif", "a.bmp"):
        write_pixels(tmp_path / name, DEEP)
    assert_same(read_pixels(tmp_path / "a.tif"), DEEP)
    assert np.abs(read_pixels(tmp_path / "a.bmp") / 255 - DEEP / 65535).max() <= 0.5 / 255


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["L.png", "L.bmp", "LA.png", "1.png", "1.tif", "P.png", "RGBA.png", "RGBA.tif"]
)
def test_modes(tmp_path, name):
    grey = COLOUR[..., 0]
    palette = Image.fromarray(grey)
    palette.putpalette(COLOUR.tobytes()[:768])
    palette.info["transparency"] = bytes(range(256))
    image, expected = {
        "L": (Image.fromarray(grey), as_colour(grey)),
        "LA": (Image.fromarray(COLOUR[..., :2]), as_colour(grey)),
        "1": (Image.fromarray(grey > 127), as_colour((grey > 127) * np.uint8(255))),
        "P": (palette, COLOUR.reshape(-1, 3)[grey]),
        "RGBA": (Image.fromarray(np.dstack([COLOUR, grey])), COLOUR),
    }[name.split(".")[0]]
    image.save(tmp_path / name)
    assert_same(read_pixels(tmp_path / name), expected)


@pytest.mark.parametrize("ending", ["jpg", "tif"])
def test_cmyk(tmp_path, ending):
    Image.new("CMYK", (16, 16), (0, 255, 255, 55)).save(tmp_path / f"a.{ending}")
    assert np.abs(read_pixels(tmp_path / f"a.{ending}") - np.array([200, 0, 0])).max() <= 2


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}])
@pytest.mark.parametrize("trailer", [b"", b"appended by a phone"])
def test_both_jpeg_decoders_agree(tmp_path, options, trailer):
    path = tmp_path / "a.jpg"
    Image.fromarray(COLOUR).save(path, **options)
    path.write_bytes(path.read_bytes() + trailer)
    assert_same(read_pixels(path, upright=False), read_pixels(path))


def test_content_decides_the_format(tmp_path):
    Image.fromarray(COLOUR).save(tmp_path / "a.jpg", "PNG")
    assert_same(read_pixels(tmp_path / "a.jpg"), COLOUR)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp", "deep.png"])
def test_rotation_is_applied_only_on_request(tmp_path, name):
    pixels = DEEP[..., 0] if name == "deep.png" else COLOUR
    Image.fromarray(pixels).save(tmp_path / name, exif=turned())
    stored = read_pixels(tmp_path / name, upright=False)
    assert stored.shape == COLOUR.shape
    assert_same(read_pixels(tmp_path / name), np.rot90(stored, -1))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("grey", [COLOUR[..., 0], DEEP[..., 0]], ids=["8", "16"])
def test_a_tiff_is_turned_as_a_png_is(tmp_path, orientation, grey):
    (exif := Image.Exif())[274] = orientation
    tiff, png = tmp_path / "a.tif", tmp_path / "a.png"
    for path in (tiff, png):
        Image.fromarray(grey).save(path, exif=exif)
    for upright in (True, False):
        assert_same(read_pixels(tiff, upright), read_pixels(png, upright))
        assert image_size(tiff, upright) == read_pixels(png, upright).shape[1::-1]


def test_a_stuck_pixel_does_not_hide_the_depth(tmp_path):
    pixels = np.full((64, 64), 2048, np.uint16)
    pixels[3, 5] = 65535
    Image.fromarray(pixels).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="--bits 12"):
        read_pixels(tmp_path / "a.png")
    assert np.unique(read_pixels(tmp_path / "a.png", bits=12)).tolist() == [32776, 65535]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("ending", ["jpg", *LOSSLESS])
@pytest.mark.parametrize("pixels", [COLOUR, DEEP], ids=["8", "16"])
def test_truncated_files_are_refused(tmp_path, ending, pixels):
    path = tmp_path / f"a.{ending}"
    write_pixels(path, pixels)
    whole = path.read_bytes()
    for share in (0, 0.005, 0.1, 0.5, 0.9):
        path.write_bytes(whole[: int(share * len(whole))])
        for upright in (True, False):
            with pytest.raises(InputError, match=path.name):
                read_pixels(path, upright)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [9_000, 10_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", b""))
    with pytest.raises(InputError, match="80 megapixels"):
        read_pixels(tmp_path / "a.png")


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int16, np.int8])
def test_samples_without_a_range_are_refused(tmp_path, dtype):
    cv2.imwrite(tmp_path / "a.tif", np.ones((4, 4), dtype))
    with pytest.raises(InputError, match="not unsigned 8 or 16 bits"):
        read_pixels(tmp_path / "a.tif")


def test_missing_files_and_folders(tmp_path):
    with pytest.raises(InputError, match="missing"):
        read_pixels(tmp_path / "a.png")
    with pytest.raises(InputError, match="directory"):
        read_pixels(tmp_path)
    with pytest.raises(InputError, match="not a folder"):
        list_images(tmp_path / "nowhere")


def test_a_failed_write_leaves_nothing(tmp_path):
    (tmp_path / "taken.png").mkdir()
    for name, pixels, cause in [
        ("taken.png", COLOUR, "directory"),
        ("a.gif", COLOUR, "must end in"),
        ("a.png", COLOUR / 255, "float64"),
        ("a.webp", np.zeros((1, 20_000, 3), np.uint8), "cannot hold"),
    ]:
        with pytest.raises(InputError, match=cause):
            write_pixels(tmp_path / name, pixels)
    assert [path.name for path in tmp_path.iterdir()] == ["taken.png"]


def test_listing(tmp_path):
    folder = tmp_path / ".hidden parent"
    wanted = ["A.JPG", "b é.webp", "c.png/d.tiff"]
    for name in [*wanted, ".DS_Store", "._A.JPG", "Thumbs.db", "__MACOSX/e.jpg", ".git/f.png"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    assert list_images(folder) == [folder / name for name in wanted]
