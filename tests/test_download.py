"""`download` against a server on loopback. The real addresses are never used."""

import io
import tarfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest
from filelock import FileLock
from label_files import invent, write_newell

from noisepose.data.download import ARCHIVE, PATIENCE, Sources, blob_id, download
from noisepose.errors import InputError

FRAMES = {
    name: np.random.default_rng(number).bytes(200_000)
    for number, name in enumerate(["train0.png", "train1.png", "valid0.png", "valid1.png"])
}


def pack(frames, links=()):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1) as archive:
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        for name, body in frames.items():
            member = tarfile.TarInfo(name if "/" in name else f"images/{name}")
            member.size = len(body)
            archive.addfile(member, io.BytesIO(body))
    return content.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, name = self.server, self.path.lstrip("/")
        start = int(self.headers["Range"][6:-1]) if server.resumes else 0
        server.asked.append((name, start))
        if name not in server.files:
            return self.send_error(404)
        body = server.files[name][start:]
        if not body:
            return self.send_error(416)
        self.send_response(206 if server.resumes else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body[: server.drops.pop(0)] if name == ARCHIVE and server.drops else body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Its `drops` are the bytes after which each next request for the archive is cut off."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files = {
            f"{part}.h5": write_newell(tmp_path / "served.h5", invent(prefix=part)).read_bytes()
            for part in ("train", "valid")
        }
        blobs = tuple((name, blob_id(body)) for name, body in server.files.items())
        server.files[ARCHIVE] = pack(FRAMES)
        server.asked, server.drops, server.resumes = [], [], True
        address = f"http://127.0.0.1:{server.server_port}"
        server.sources = Sources(f"{address}/{ARCHIVE}", address, blobs)
        server.folder = tmp_path / "données MPII"
        Thread(target=server.serve_forever, args=[0.005]).start()
        yield server
        server.shutdown()


def fetch(server):
    return download(server.folder, server.sources, pause=0)


def frames(server):
    return {path.name: path.read_bytes() for path in (server.folder / "images").iterdir()}


def starts(server):
    return [start for name, start in server.asked if name == ARCHIVE]


def test_download_ends_in_a_data_set(server, capsys):
    people = fetch(server).people
    assert people.test.tolist() == [False] * 4 + [True] * 4
    assert people.folder == server.folder / "images" and frames(server) == FRAMES
    assert not list(server.folder.glob(f"{ARCHIVE}*"))
    assert "research only" in capsys.readouterr().out
    fetch(server)
    assert len(server.asked) == 3


def test_dropped_connections_resume(server):
    server.drops = [2**16] * 8
    fetch(server)
    assert starts(server) == [2**16 * step for step in range(9)]
    assert frames(server) == FRAMES


def test_a_later_run_resumes(server):
    server.drops = [2**17] + [0] * PATIENCE
    with pytest.raises(InputError, match="again to resume"):
        fetch(server)
    fetch(server)
    assert starts(server) == [0] + [2**17] * (PATIENCE + 1)
    assert frames(server) == FRAMES


def test_a_server_that_cannot_resume(server):
    server.drops, server.resumes = [2**17], False
    fetch(server)
    assert frames(server) == FRAMES


@pytest.mark.parametrize("name", [ARCHIVE, f"{ARCHIVE}.part"])
def test_an_archive_that_is_already_there(server, name):
    server.folder.mkdir()
    (server.folder / name).write_bytes(server.files[ARCHIVE])
    fetch(server)
    assert 0 not in starts(server) and frames(server) == FRAMES
    assert (server.folder / ARCHIVE).exists() == (name == ARCHIVE)


def test_wrong_labels_are_discarded(server):
    server.files["train.h5"] += b"!"
    with pytest.raises(InputError, match="git blob id"):
        fetch(server)
    assert not list((server.folder / "annot").iterdir()) and not starts(server)


def test_files_of_the_user_are_kept(server):
    own = write_newell(server.folder / "annot/train.h5", invent(seed=1))
    with pytest.raises(InputError, match="not Newell's file"):
        fetch(server)
    own.unlink()
    (server.folder / "images").mkdir()
    (server.folder / "images/train0.png").write_bytes(b"mine")
    fetch(server)
    assert frames(server) == FRAMES | {"train0.png": b"mine"}


@pytest.mark.parametrize("damage", ["one byte", "cut short", "a web page"])
def test_a_damaged_archive_unpacks_nothing(server, damage):
    whole = server.files[ARCHIVE]
    server.files[ARCHIVE] = {
        "one byte": whole[:300_000] + bytes([whole[300_000] ^ 1]) + whole[300_001:],
        "cut short": whole[:300_000],
        "a web page": b"<html>Please sign in</html>",
    }[damage]
    with pytest.raises(InputError, match="is damaged"):
        fetch(server)
    assert frames(server) == {}


def test_an_archive_that_lacks_frames(server):
    server.files[ARCHIVE] = pack({"train0.png": b"1"})
    with pytest.raises(InputError, match="lacks 3 labelled frames"):
        fetch(server)


def test_only_plain_frames_are_unpacked(server, tmp_path):
    strays = ["images/../../out.png", f"{tmp_path}/out.png", "images/up/out.png", "run.sh"]
    links = [("images/up", str(tmp_path)), ("images/train0.png", str(tmp_path / "out.png"))]
    server.files[ARCHIVE] = pack(FRAMES | dict.fromkeys(strays, b"!"), links)
    fetch(server)
    assert frames(server) == FRAMES and not list(tmp_path.rglob("out.png"))


def test_a_moved_address_is_not_retried(server):
    server.sources = replace(server.sources, labels=f"{server.sources.labels}/moved")
    with pytest.raises(InputError, match="404"):
        fetch(server)
    assert len(server.asked) == 1


def test_a_busy_or_unwritable_folder(server):
    server.folder.touch()
    with pytest.raises(InputError, match="Cannot write"):
        fetch(server)
    server.folder.unlink()
    with FileLock(server.folder / ".download.lock"), pytest.raises(InputError, match="Another"):
        fetch(server)
