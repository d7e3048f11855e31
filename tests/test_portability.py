"""What can be shown of Windows and macOS on Linux. Neither of them runs these tests."""

import ast
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from processes import PATIENCE, descendants, python, wait_until_gone
from scripts import BUSY, Scripts
from tiny import noisepose, run_arguments

from noisepose import files
from noisepose.cli.main import main
from noisepose.data.figures import write_figures
from noisepose.training.patches import Patches

TESTS = Path(__file__).parent


@pytest.fixture
def not_unix(tmp_path, monkeypatch):
    """Every process that the test starts lacks what Windows lacks."""
    (temporary := tmp_path / ("Zoë's long temporary folder " * 4).strip()).mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    monkeypatch.setenv("PYTHONPATH", str(TESTS / "not_unix"), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONWARNDEFAULTENCODING", "1")
    monkeypatch.chdir(tmp_path)
    return temporary


@pytest.mark.parametrize(
    ("code", "error"),
    [
        ("import resource", "No module named"),
        ("import signal; signal.SIGKILL", "no attribute"),
        ("import subprocess; subprocess.Popen('true', shell=True)", "no shell"),
        ("open('12:30', 'wb')", "refuses the name"),
        ("import os; file = open('a', 'wb'); os.rename('a', 'b')", "while it is open"),
        ("open('a', 'w')", "EncodingWarning"),
    ],
)
def test_the_stand_in_refuses_what_windows_would(not_unix, code, error):
    with python("-c", f"__name__ = 'noisepose.x'; {code}", stderr=subprocess.PIPE) as process:
        assert error in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 1


def test_a_study_and_an_audit_need_nothing_of_unix(not_unix):
    write_figures(Path("figures"), train=20, test=6)
    chosen = "--data", "figures", "--sigmas", "0,0.2"
    study = noisepose(*run_arguments("study", *chosen, "--rows", 1, "--workers", 1))
    assert study.returncode == 0, study.stderr
    audit = noisepose("audit", *chosen, "--denoisers", "none", "--out", "audit")
    assert audit.returncode == 0, audit.stderr
    assert Path("study/report.html").exists() and Path("audit/report.html").exists()
    assert not list(not_unix.glob("noisepose-*"))


def test_without_process_groups_no_kernel_outlives_the_runner(not_unix, tmp_path):
    scripts = Scripts(tmp_path)
    with scripts.runner(BUSY) as runner:
        pids, family = scripts.announced("busy"), descendants(runner.pid)
        assert set(pids) < {process.pid for process in family}
        runner.kill()
        wait_until_gone(family)
    assert not list(not_unix.glob("noisepose-*"))


def test_without_process_groups_no_child_outlives_a_kernel_that_crashes(not_unix, tmp_path):
    scripts = Scripts(tmp_path)
    child = "announce('child', subprocess.Popen(['sleep', '600']).pid)"
    crash = f"{child}; wait_for('seen'); time.sleep(3); os._exit(3)"
    with scripts.runner(f"if Path('seen').exists(): wait_for('end')\n{crash}") as runner:
        family = [psutil.Process(pid) for pid in scripts.announced("child")]
        Path("seen").touch()
        wait_until_gone(family)
        assert runner.poll() is None


def test_a_name_that_the_code_page_lacks_does_not_fail_a_command(tmp_path, monkeypatch):
    write_figures(tmp_path / "figures", train=2, test=2)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(piped := io.BytesIO(), "cp1252"))
    assert main(["check", str(tmp_path / "figures"), "--sheet", str(tmp_path / "図.png")]) == 0
    sys.stdout.flush()
    assert rb"\u56f3.png" in piped.getvalue()


def test_text_files_have_a_stated_encoding():
    # By the number of arguments at which the encoding is among them.
    text_methods, vague = {"read_text": 1, "write_text": 2}, []
    for file in (TESTS.parent / "noisepose").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Call) and "encoding" not in [k.arg for k in node.keywords]:
                method = getattr(node.func, "attr", "")
                modes = {a.value for a in node.args if isinstance(a, ast.Constant)}
                opens = method == "open" or getattr(node.func, "id", "") == "open"
                ours = not ast.unparse(node.func).startswith("av.")
                if len(node.args) < text_methods.get(method, 0) or (
                    opens and ours and modes & {"r", "w", "a", "x"}
                ):
                    vague.append(f"{file.name}: {ast.unparse(node)}")
    assert vague == []


def test_a_file_that_another_program_has_open_for_a_moment_is_still_replaced(tmp_path, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 2, os.replace

    def refuse_at_first(source, target):
        if refusals:
            raise refusals.pop()
        replace(source, target)

    monkeypatch.setattr(os, "replace", refuse_at_first)
    with files.write_atomically(tmp_path / "a") as draft:
        draft.write_bytes(b"new")
    assert (tmp_path / "a").read_bytes() == b"new" and not refusals


def test_more_shards_than_macos_lets_a_process_open(tmp_path):
    (tmp_path / "pixels.bin").write_bytes(bytes(range(6)))
    np.save(tmp_path / "grids.npy", [[0, 2, 1, 0, 0, 1]])
    before = psutil.Process().num_fds()
    patches = Patches(None, [tmp_path] * 300)
    assert psutil.Process().num_fds() <= before
    assert patches.pixels[-1].tolist() == [[[0, 1, 2], [3, 4, 5]]]
