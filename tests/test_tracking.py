"""People keep their numbers, and what is found in a video is written as it comes."""

import json
import signal
import subprocess
import sys
import tracemalloc
import weakref
from itertools import count, islice
from pathlib import Path

import dots
import numpy as np
import pytest

import noisepose
from noisepose.cli.main import main
from noisepose.errors import InputError
from noisepose.images import write_pixels
from noisepose.tracking.detector import Detections
from noisepose.tracking.find import PoseFinder
from noisepose.tracking.follow import follow
from noisepose.tracking.tracker import NOBODY, Tracker
from noisepose.video import Frame, read_frames, write_video

GREY = np.full((120, 400, 3), 128, np.uint8)
OWN = ["--model", f"{dots.__file__}:heatmaps", "--detector", f"{dots.__file__}:around_dots"]


def box(x, height=60):
    return [x - height / 6, 20, x + height / 6, 20 + height]


def ids(tracker, time, *boxes, sure=True, pixels=GREY):
    boxes = np.reshape(boxes, (-1, 4))
    return tracker(pixels, boxes, np.broadcast_to(sure, len(boxes)), time).tolist()


@pytest.mark.parametrize("rate", [4, 7, 30])
def test_people_who_look_alike_and_cross_keep_their_numbers_at_any_rate(rate):
    tracker, random = Tracker(), np.random.default_rng(rate)
    for time in np.arange(0, 5, 1 / rate):
        places = np.array([50 + 60 * time, 350 - 60 * time]) + random.normal(0, 1.5, 2)
        seen = [0] if abs(places[0] - places[1]) < 40 else [0, 1]  # the second passes behind
        assert ids(tracker, time, *map(box, places[seen])) == seen


def test_a_faint_detection_continues_a_person_but_starts_none_and_not_for_ever():
    tracker = Tracker()
    assert ids(tracker, 0, box(50), box(300), sure=[True, False]) == [0, NOBODY]
    faint = [ids(tracker, step / 10, box(50), sure=False)[0] for step in range(1, 30)]
    assert faint == [0] * 20 + [NOBODY] * 9


def test_one_person_takes_only_one_box_and_a_stranger_far_away_gets_a_new_number():
    tracker = Tracker()
    ids(tracker, 0, box(50))
    assert ids(tracker, 0.1, box(56), box(51), sure=[False, True]) == [NOBODY, 0]
    assert ids(tracker, 0.2, box(300)) == [1]


def test_somebody_in_other_colours_who_enters_where_another_left_is_new():
    for other, wanted in [(GREY, 0), (np.uint8(GREY * [1.6, 0.5, 0.5]), 1)]:
        tracker = Tracker()
        for step in range(10):
            ids(tracker, step / 10, box(380))
        assert ids(tracker, 2.2, box(375), pixels=other) == [wanted]


def test_a_lamp_that_goes_out_changes_no_number():
    tracker = Tracker()
    for step in range(20):
        pixels = GREY if step < 10 else GREY // 8
        assert ids(tracker, step / 25, box(50), box(200), pixels=pixels) == [0, 1]


def scene(step):
    "Dots that walk to the right, and leave from step 12 to 14."
    pixels = np.full((96, 160, 3), 20, np.uint8)
    if not 12 <= step < 15:
        for channel, (x, y) in enumerate([(20, 50), (44, 50), (32, 24)]):
            left = x + 2 * (step % 40)
            pixels[y - 2 : y + 3, left - 2 : left + 3, channel] = 255
    return pixels


@pytest.mark.parametrize("parts", [{"model": dots.whole}, {"detector": dots.around_dots}])
def test_track_gives_one_answer_a_frame_with_any_kind_of_estimator(parts):
    parts = {"model": dots.heatmaps} | parts
    found = list(noisepose.track(map(scene, range(20)), **parts, rate=10))
    assert [poses.ids.tolist() for poses in found] == [[0]] * 12 + [[]] * 3 + [[0]] * 5
    assert (found[19].frame, found[19].time) == (19, 1.9)
    assert found[19].joints[0] == pytest.approx(np.array([[58, 50], [82, 50], [70, 24]]), abs=2.6)
    assert set(found[19].to_dataframe().frame) == {19}


def test_a_faint_box_is_reported_only_if_it_continues_somebody():
    class Fading:
        threshold, scores = 0.5, iter([0.4, 0.6, 0.4, 0.1])

        def __call__(self, frame, threshold):
            scores = np.array([next(self.scores)])
            return Detections(np.array([box(32)])[scores >= threshold], scores[scores >= threshold])

    found = follow(PoseFinder(dots.heatmaps, detector=Fading()), read_frames([scene(0)] * 4))
    assert [poses.scores.tolist() for poses in found] == [[], [0.6], [0.4], []]


def test_an_endless_source_is_read_as_it_is_asked_for_and_nothing_piles_up():
    found = noisepose.track(map(scene, count()), dots.heatmaps, detector=dots.around_dots)
    first = weakref.ref(next(found))
    tracemalloc.start()
    used = []
    for _ in range(3):
        assert sum(map(len, islice(found, 80))) >= 77
        used.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert first() is None and used[2] - used[1] < scene(0).nbytes


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([[10, 10, 5, 40]], "not left, top, right, bottom"),
        ([[10, 10, np.nan, 40]], "not left, top, right, bottom"),
        ([[0.1, 0.1, 0.5, 0.9]], "fractions"),
        ([10, 10, 50, 40], "4 or 5"),
        ({"boxes": []}, "detector must return one array"),
    ],
)
def test_a_detectors_faults_are_named_with_their_frame(answer, cause):
    with pytest.raises(InputError, match=f"#0: .*{cause}"):
        next(noisepose.track([GREY], dots.heatmaps, detector=lambda frame: answer))


def test_a_detector_is_refused_where_it_would_be_ignored():
    with pytest.raises(InputError, match="takes no detector"):
        noisepose.predict(GREY, model=dots.whole, detector=dots.around_dots)
    with pytest.raises(InputError, match="A detector is `shipped`"):
        noisepose.predict(GREY, detector="yolo")


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(Path("clip.mkv"), (Frame("", scene(n), n / 10) for n in range(40)), 10, crf=5)
    return Path("clip.mkv")


def lines_of(path):
    return [json.loads(line) for line in Path(path).read_text("utf-8").splitlines()]


def test_the_command_writes_a_line_and_a_picture_for_each_frame(clip, capsys):
    for _ in "ab":  # its own results are replaced
        assert main(["predict", str(clip), *OWN]) == 0
        printed = capsys.readouterr()
    lines = lines_of("poses/clip.mkv.pose.jsonl")
    assert lines == [json.loads(line) for line in printed.out.splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == [(n, n / 10) for n in range(40)]
    assert {person["id"] for line in lines for person in line["people"]} == {0}
    assert "40 frames, at most 1 person" in printed.err

    drawn = [frame.pixels.astype(int) for frame in read_frames("poses/clip.mkv.pose.mp4")]
    inked = [(abs(pixels - scene(n)).max(2) > 100).sum() > 60 for n, pixels in enumerate(drawn)]
    assert inked == [bool(line["people"]) for line in lines]


def test_a_folder_with_a_rate_is_a_video_and_needs_no_overlay(clip):
    for step in (9, 10, 11):
        write_pixels(Path(f"frames/{step}.png"), scene(step))
    assert main(["predict", "frames", "--rate", "5", "--no-overlay", *OWN]) == 0
    lines = lines_of("poses/frames.pose.jsonl")
    assert [line["time"] for line in lines] == [0, 0.2, 0.4] and not [*Path("poses").glob("*.mp4")]
    assert np.diff([line["people"][0]["box"][0] for line in lines]).tolist() == [2, 2]


@pytest.mark.parametrize("name", ["clip.mkv.pose.jsonl", "clip.mkv.pose.mp4"])
def test_nobody_elses_file_is_replaced(clip, capsys, name):
    Path("poses").mkdir()
    Path("poses", name).write_text("mine")
    assert main(["predict", str(clip), *OWN]) == 2 and "exists" in capsys.readouterr().err
    assert [file.read_text() for file in Path("poses").iterdir()] == ["mine"]


def test_a_video_that_breaks_off_fails_and_keeps_what_came_before(clip, capsys):
    random = np.random.default_rng(0)
    grainy = (scene(n) | random.integers(0, 16, (96, 160, 3), np.uint8) for n in range(40))
    write_video(clip, (Frame("", pixels, None) for pixels in grainy), 10, crf=5)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size * 6 // 10])
    assert main(["predict", str(clip), *OWN]) == 2 and "cut off" in capsys.readouterr().err
    kept = len(lines_of("poses/clip.mkv.pose.jsonl"))
    assert 5 < kept == len(list(read_frames("poses/clip.mkv.pose.mp4"))) < 40


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_what_was_written_survives_an_interrupt(clip, stop):
    write_video(clip, (Frame("", scene(n), None) for n in range(600)), crf=5)
    code = "import sys; from noisepose.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "predict", clip, *OWN]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            for _ in range(10):
                process.stdout.readline()
            process.send_signal(stop)
            process.communicate(timeout=60)
        finally:
            process.kill()
    lines, drawn = lines_of("poses/clip.mkv.pose.jsonl"), read_frames("poses/clip.mkv.pose.mp4")
    assert process.returncode == 130 and 10 <= len(lines) < 600
    assert len(lines) == len(list(drawn))
    write_video(clip, [Frame("", scene(0), None)])
    assert main(["predict", str(clip), *OWN]) == 0
