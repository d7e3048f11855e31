"""Streams on a loopback server of the test's own, and a camera that OpenCV is made to fake."""

import json
import socket
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import av
import cv2
import dots
import numpy as np
import pytest

import noisepose
from noisepose import live
from noisepose.cli.main import main
from noisepose.errors import InputError
from noisepose.video import read_frames

COUNT = 60


def shade(number):
    return np.full((48, 64, 3), 4 * number, np.uint8)


def h264(file):
    with av.open(file, "w", "mpegts", {"flush_packets": "1"}) as container:
        stream = container.add_stream("h264", 25, {"tune": "zerolatency", "g": "5", "crf": "5"})
        stream.codec_context.width, stream.codec_context.height = 64, 48
        for number in range(COUNT):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(shade(number))))
            time.sleep(0.01)


def mjpeg(file):
    for number in range(COUNT):
        jpeg = cv2.imencode(".jpg", shade(number))[1].tobytes()
        head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
        file.write(head.encode() + jpeg + b"\r\n")
        time.sleep(0.01)
    file.write(b"--frame--\r\n")


@contextmanager
def serving(send, status=200):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            if send is mjpeg:
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            with suppress(OSError, av.FFmpegError):
                send(self.wfile)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://admin:secret@127.0.0.1:{server.server_port}/live?token=secret"
        server.shutdown()


@pytest.mark.parametrize("send", [h264, mjpeg])
def test_a_slow_reader_gets_the_newest_frames_and_is_told_how_many_it_missed(send):
    taken = []
    with serving(send) as address:
        for frame in read_frames(address):
            taken.append(frame)
            time.sleep(0.1)
    numbers = np.cumsum([1 + frame.dropped for frame in taken]) - 1
    assert len(taken) < COUNT - 10 and numbers[-1] >= COUNT - 3
    assert [round(frame.pixels.mean() / 4) for frame in taken] == numbers.tolist()
    assert (np.diff([frame.time for frame in taken]) > 0).all()


def test_track_warns_that_frames_are_dropped():
    def slow(frame):
        time.sleep(0.1)
        return []

    with serving(mjpeg) as address, pytest.warns(UserWarning, match="are dropped"):
        found = list(noisepose.track(address, dots.heatmaps, detector=slow))
    assert COUNT - 3 <= found[-1].frame == len(found) + sum(p.dropped for p in found) - 1


def test_the_command_follows_a_stream_and_keeps_its_password_to_itself(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    with serving(h264) as address:
        assert main(["predict", address, "--model", f"{dots.__file__}:blind"]) == 0
    printed = capsys.readouterr()
    [lines], [overlay] = Path("poses").glob("*.jsonl"), Path("poses").glob("*.mp4")
    assert json.loads(printed.out.splitlines()[-1])["frame"] >= COUNT - 3
    assert len(list(read_frames(overlay))) == len(lines.read_text().splitlines())
    assert "secret" not in f"{printed}{lines}{lines.read_text()}"


@pytest.mark.parametrize(
    ("send", "status", "cause"),
    [
        (lambda file: None, 401, "401"),
        (lambda file: file.write(b"<html>Log in</html>"), 200, "without sending a video"),
        (lambda file: time.sleep(1), 200, "no frame for 0.3 seconds|Cannot read"),
    ],
)
def test_a_stream_that_fails_is_named_without_its_password(monkeypatch, send, status, cause):
    monkeypatch.setattr(live, "SILENCE", 0.3)
    with serving(send, status) as address, pytest.raises(InputError, match=cause) as caught:
        list(read_frames(address))
    assert "127.0.0.1" in str(caught.value) and "secret" not in str(caught.getrepr(style="no"))


def test_a_port_that_nobody_serves_is_refused():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="refused"):
            list(read_frames(f"rtsp://127.0.0.1:{unused.getsockname()[1]}/main"))


def test_a_source_that_freezes_is_an_error(monkeypatch):
    def freezing():
        yield "a frame"
        time.sleep(0.6)

    monkeypatch.setattr(live, "SILENCE", 0.2)
    frames = live.newest(freezing, "camera:0")
    assert next(frames).item == "a frame"
    with pytest.raises(InputError, match="camera:0 has sent no frame"):
        next(frames)


@pytest.mark.parametrize(("source", "opened"), [(1, 1), ("camera:1", 1), ("/dev/video2",) * 2])
def test_a_camera_gives_rgb_and_is_released(monkeypatch, source, opened):
    events = []

    class Capture:
        def __init__(self, camera):
            events.append(camera)

        def isOpened(self):
            return True

        def read(self):
            time.sleep(0.005)
            return True, np.full((4, 4, 3), [255, 0, 0], np.uint8)

        def release(self):
            events.append("released")

    monkeypatch.setattr(cv2, "VideoCapture", Capture)
    for frame in read_frames(source):
        assert frame.pixels[0, 0].tolist() == [0, 0, 255]
        break
    assert events == [opened, "released"]
