"""The frame source, on videos that are made here."""

from fractions import Fraction
from itertools import count, islice

import av
import numpy as np
import pytest
import torch
from PIL import Image

from noisepose.errors import InputError
from noisepose.images import write_pixels
from noisepose.video import Frame, read_frames, write_video

RANDOM = np.random.default_rng(0)
SPECKLE = RANDOM.integers(0, 256, (30, 48, 64, 3), dtype=np.uint8)


def encode(path, frames=SPECKLE, codec="h264", prepare=None, options=None, rate=25, **tags):
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate, {"g": "10"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        if prepare:
            prepare(stream)
        for frame in frames:
            is_array = isinstance(frame, np.ndarray)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame) if is_array else frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("bits", [8, 10])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize(
    ("matrix", "red", "blue"),
    [(2, 0.299, 0.114), (6, 0.299, 0.114), (1, 0.2126, 0.0722), (9, 0.2627, 0.0593)],
)
def test_colours_follow_the_range_and_matrix_of_the_file(tmp_path, bits, full, matrix, red, blue):
    colour = np.array([0.95, 0.5, 0.15])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = np.array([(colour[2] - luma) / (2 - 2 * blue), (colour[0] - luma) / (2 - 2 * red)])
    step, top = 2 ** (bits - 8), 2**bits - 1
    values = [luma * top if full else (16 + 219 * luma) * step]
    values += list(128 * step + chroma * (top if full else 224 * step))
    layout, dtype = ("yuv420p", np.uint8) if bits == 8 else ("yuv420p10le", np.uint16)
    frame = av.VideoFrame(64, 48, layout)
    for plane, value in zip(frame.planes, values, strict=True):
        plane.update(np.full(plane.buffer_size // dtype().itemsize, round(value), dtype))
    tags = {"pix_fmt": layout, "colorspace": matrix, "color_range": 2 if full else 1}
    (read,) = read_frames(encode(tmp_path / "a.mkv", [frame], "ffv1", **tags))
    assert read.pixels.dtype == dtype
    assert np.abs(read.pixels / np.iinfo(dtype).max - colour).max() < 1.7 / top


@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("mirrored", [False, True])
def test_frames_are_upright(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    (plain,) = read_frames(encode(tmp_path / "plain.mp4", SPECKLE[:1]))
    (turned,) = read_frames(encode(tmp_path / "turned.mp4", SPECKLE[:1], prepare=turn))
    expected = np.rot90(plain.pixels, degrees // 90)
    assert np.array_equal(turned.pixels, expected[:, ::-1] if mirrored else expected)


@pytest.mark.parametrize("ending", ["mp4", "mkv", "avi", "ts", "flv", "h264"])
def test_every_container_gives_every_frame_at_its_time(tmp_path, ending):
    rate = Fraction(30000, 1001)
    frames = read_frames(encode(tmp_path / f"a: %d.{ending}", rate=rate))
    assert frames.rate == pytest.approx(float(rate), rel=1e-3)
    for _ in range(2):
        assert [f.time for f in frames] == pytest.approx(np.arange(30) / float(rate), abs=1e-3)


def test_a_variable_rate_and_an_odd_size_are_written_and_read(tmp_path):
    times = [0, 0.03, 0.06, 0.5, 0.53, 2]
    write_video(tmp_path / "a.mkv", [Frame("", SPECKLE[0, :47, :63], time) for time in times])
    frames = list(read_frames(tmp_path / "a.mkv"))
    assert [frame.time for frame in frames] == pytest.approx(times)
    assert (frames[2].name, frames[2].pixels.shape) == ("a.mkv#2", (48, 64, 3))
    assert [f.time for f in read_frames(tmp_path / "a.mkv", rate=2)][:3] == [0, 0.5, 1]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "h264", {}),
        ("a.mp4", "h264", {"movflags": "faststart"}),
        ("a.mkv", "h264", {}),
        ("a.avi", "mpeg4", {}),
        ("a.ts", "h264", {}),
    ],
)
@pytest.mark.parametrize("fault", ["cut", "overwritten"])
def test_a_damaged_file_is_an_error(tmp_path, name, codec, options, fault):
    path = encode(tmp_path / name, codec=codec, options=options)
    content = path.read_bytes()
    start = len(content) * 6 // 10 + 7
    path.write_bytes(
        content[:start] + (b"" if fault == "cut" else bytes(3000) + content[start + 3000 :])
    )
    with pytest.raises(InputError, match=r"damaged|cut off"):
        list(read_frames(path))


def test_a_recording_that_starts_between_key_frames_starts_at_the_next(tmp_path):
    with av.open(encode(tmp_path / "a.ts")) as whole, av.open(tmp_path / "b.ts", "w") as late:
        stream = late.add_stream_from_template(whole.streams.video[0])
        for packet in islice(whole.demux(), 3, 30):
            packet.stream = stream
            late.mux(packet)
    late, whole = (list(read_frames(tmp_path / name)) for name in ("b.ts", "a.ts"))
    assert len(late) >= 20 and late[0].time == 0
    assert np.array_equal(late[0].pixels, whole[-len(late)].pixels)


def test_what_is_no_video_is_refused_at_once(tmp_path):
    encode(tmp_path / "a.ts")
    for name, text in [
        ("empty.mp4", ""),
        ("notes.txt", "word " * 999),
        ("list.mp4", "ffconcat version 1.0\nfile a.ts\n"),
    ]:
        (tmp_path / name).write_text(text)
        with pytest.raises(InputError, match="not a video"):
            read_frames(tmp_path / name)
    with pytest.raises(InputError, match="missing"):
        read_frames(tmp_path / "absent.mp4")
    with pytest.raises(InputError, match=r"no images. For a video.*a\.ts"):
        read_frames(tmp_path)


def test_a_folder_is_in_natural_order(tmp_path):
    names = ["cam2/f9.png", "cam2/F10.png", "cam2/f011.png", "cam10/f1.png"]
    for name in names:
        write_pixels(tmp_path / name, SPECKLE[0])
    assert [(f.name, f.time) for f in read_frames(tmp_path)] == [(name, None) for name in names]
    assert [f.name for f in read_frames(str(tmp_path / names[0]))] == ["f9.png"]


def test_images_of_any_kind_are_frames():
    first = SPECKLE[0]
    kinds = [first, Image.fromarray(first), torch.tensor(first).permute(2, 0, 1), first / 255]
    for source in [kinds, *kinds, SPECKLE[:1]]:
        for frame in read_frames(source):
            assert np.allclose(frame.pixels / np.iinfo(frame.pixels.dtype).max, first / 255)
    assert read_frames(SPECKLE[..., 0]).count == 30
    endless = read_frames((first for _ in count()), rate=4)
    assert [frame.time for frame in islice(endless, 3)] == [0, 0.25, 0.5]
