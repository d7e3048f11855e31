import json
import os
import pty
import select
import signal
import subprocess
import sys
import termios
from concurrent.futures import Future
from contextlib import redirect_stderr, suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from jupyter_core.utils import run_sync
from processes import PATIENCE, descendants, kill, python, wait_for, wait_until_gone
from scripts import BUSY, Scripts, printed, write_notebook

from noisepose.errors import InputError
from noisepose.jobs import progress
from noisepose.jobs.graph import Job, Outcome, Workers, run_jobs, schedule
from noisepose.jobs.job import in_order
from noisepose.jobs.kernel import Kernel
from noisepose.jobs.progress import Progress
from noisepose.jobs.status import RunningJob, time_left


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    folder = tmp_path / "{Zoë's} $runs"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return Scripts(folder)


def test_a_warm_kernel_forgets_names_and_keeps_text_unchanged(scripts):
    texts = ['"', "'''", "C:\\new\\", "{pm}", "%ls\n!x?", "é😀\u2028\0", "\udcff", "", "1"]
    value = {"texts": texts, '"\\': [1e-30, 10**30, None, True], "pair": (1, (2,))}
    where = "print(os.getpid(), os.getcwd(), sys.executable)"
    addresses = "{c.laddr.ip for c in __import__('psutil').Process().net_connections('inet')}"
    sockets = f"print(json.dumps(list({addresses})))"
    jobs = [
        scripts.job("first", f"{where}; left_over = 1; os.chdir('/')"),
        scripts.job("second", f"{where}; assert 'left_over' not in dir()", needs=("first",)),
        scripts.job("text é", "print(json.dumps(value))", value, needs=("second",)),
        scripts.job("light", "print('torch' in sys.modules)", needs=("text é",)),
        scripts.job("sockets", sockets),
    ]
    before = set(descendants(os.getpid()))
    first, second, text, light, sockets = run_jobs(jobs, scripts.out, Workers(1))
    assert printed(first) == printed(second)
    assert printed(first).endswith(f" {scripts.folder} {sys.executable}")
    assert printed(text) == json.dumps(value)
    assert printed(light) == "False"
    assert json.loads(printed(sockets)) == ["127.0.0.1"]
    assert {file.name for file in scripts.out.iterdir()} == {f"{job.name}.ipynb" for job in jobs}
    assert set(descendants(os.getpid())) <= before


@pytest.mark.parametrize("gpus", [("4", "7"), ("4",)])
def test_gpus_are_dealt_out_to_the_workers(scripts, gpus):
    show = "print(os.environ['CUDA_VISIBLE_DEVICES'], os.environ['OMP_NUM_THREADS'])"
    jobs = [
        scripts.job("a", f"announce('a'); wait_for('b'); {show}", seconds=2),
        scripts.job("b", f"announce('b'); wait_for('a'); {show}", seconds=2),
        scripts.job("c", show),
    ]
    a, b, c = map(printed, run_jobs(jobs, scripts.out, Workers(2, threads=3, gpus=gpus)))
    assert {a, b} == {f"{gpu} 3" for gpu in gpus} and c in (a, b)


def test_a_failure_is_kept_and_blocks_only_what_needs_it(scripts, capsys):
    jobs = [
        scripts.job("grandchild", needs=("child", "other"), seconds=0),
        scripts.job("child", needs=("bad",), seconds=0),
        scripts.job("bad", "print('so far'); raise ValueError('two\\nlines')", seconds=9),
        scripts.job("other"),
    ]
    outcomes = run_jobs(jobs, scripts.out, Workers(1))
    assert [(outcome.status, outcome.error) for outcome in outcomes] == [
        ("blocked", "bad failed."),
        ("blocked", "bad failed."),
        ("failed", "ValueError: two lines"),
        ("done", ""),
    ]
    assert printed(outcomes[2]) == "so far"
    assert "Traceback" in outcomes[2].notebook.read_text()
    assert not outcomes[1].notebook.exists()
    assert "1/4 jobs done, 1 failed, 2 blocked in" in capsys.readouterr().err


def test_a_job_can_come_after_one_that_fails(scripts):
    bad = scripts.job("bad", "announce('bad'); raise ValueError", seconds=0)
    later = replace(scripts.job("later", "assert Path('bad').exists()", seconds=9), after=("bad",))
    outcomes = run_jobs([later, bad], scripts.out, Workers(1))
    assert [outcome.status for outcome in outcomes] == ["done", "failed"]


def test_a_dead_kernel_is_replaced_and_its_job_tried_once_more(scripts):
    once = "if not Path('died').exists(): announce('died'); os._exit(3)"
    always = "with open('tries', 'a') as f: f.write('x')\nos.kill(os.getpid(), signal.SIGKILL)"
    jobs = [scripts.job("always", always, seconds=2), scripts.job("once", once)]
    always, once = run_jobs(jobs, scripts.out, Workers(1))
    assert always.status == "failed" and always.error.startswith("The kernel died: it was killed")
    assert always.notebook.exists() and Path("tries").read_text() == "xx"
    assert once.status == "done" and Path("died").exists()


def test_a_kernel_that_cannot_start_says_why(scripts):
    Path("ipykernel_launcher.py").write_text("raise ImportError('no ipykernel here')")
    (outcome,) = run_jobs([scripts.job("a")], scripts.out, Workers(1))
    assert outcome.status == "failed" and "no ipykernel here" in outcome.error


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_kernel_outlives_the_runner(scripts, stop):
    with scripts.runner(BUSY, stderr=subprocess.DEVNULL) as runner:
        pids = scripts.announced("busy")
        family = descendants(runner.pid)
        assert set(pids) < {process.pid for process in family}
        command = psutil.Process(pids[0]).cmdline()
        sockets = Path(command[command.index("-f") + 1]).parent
        runner.send_signal(stop)
        assert runner.wait(PATIENCE) == -stop
        wait_until_gone(family)
    assert not sockets.exists() and not list(scripts.out.iterdir())


def test_orphans_and_children_in_a_session_of_their_own_end_too(scripts):
    orphan = "int(subprocess.check_output('sleep 600 >/dev/null & echo $!', shell=True))"
    apart = "subprocess.Popen(['sleep', '600'], start_new_session=True).pid"
    with scripts.runner(f"announce('busy', {orphan}, {apart}); sum(range(10**15))") as runner:
        family = [psutil.Process(pid) for pid in scripts.announced("busy")]
        runner.kill()
        wait_until_gone(family)


def test_a_kernel_ends_when_its_supervisor_is_killed(scripts):
    with scripts.runner(f"if not Path('busy').exists(): {BUSY}") as runner:
        family = [psutil.Process(pid) for pid in scripts.announced("busy")]
        family[0].parent().kill()
        wait_until_gone(family)
        assert runner.wait(PATIENCE) == 0


def test_a_kernel_ignores_a_request_with_the_wrong_signature(tmp_path):
    kernel = Kernel(tmp_path, {})
    try:
        kernel.connect()
        session = kernel.client.session
        key, session.key = session.key, b"wrong"
        kernel.client.execute("open('unsigned', 'x').close()")
        session.key = key
        run_sync(kernel.client.execute_interactive)("open('signed', 'x').close()", timeout=PATIENCE)
    finally:
        kernel.close()
    assert [file.name for file in tmp_path.iterdir()] == ["signed"]


def test_no_kernel_outlives_a_runner_killed_as_it_starts_one(scripts):
    with scripts.runner(BUSY, stderr=subprocess.DEVNULL) as runner:
        wait_for(lambda: len(descendants(runner.pid)) > 1, "a kernel and its supervisor")
        family = descendants(runner.pid)
        kill([runner])
        wait_until_gone(family)


def test_a_notebook_that_does_not_fit_on_the_disk_leaves_the_old_one(scripts):
    scripts.out.mkdir()
    (scripts.out / "job-0.ipynb").write_text("old")
    limit = "import psutil; psutil.Process().parents()[1].rlimit(psutil.RLIMIT_FSIZE, (999, 999))"
    if not hasattr(psutil, "RLIMIT_FSIZE"):
        pytest.skip("a running process's file size cannot be limited here")
    with scripts.runner(limit, stderr=subprocess.PIPE) as runner:
        message = runner.communicate(timeout=PATIENCE)[1]
    assert runner.returncode == 1 and "Traceback" not in message
    assert f"job-0 failed: Cannot write {scripts.out}/job-0.ipynb: File too large." in message
    assert [file.read_text() for file in scripts.out.iterdir()] == ["old"]


def test_a_terminal_shows_a_bar_with_the_jobs_own_report(scripts):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    seen = bytearray()
    os.set_blocking(screen, False)

    def shows_report():
        with suppress(BlockingIOError):
            seen.extend(os.read(screen, 1 << 16))
        return b"left: job-0 40% epoch 2" in seen

    with scripts.runner("report(0.4, 'epoch\\n2'); wait_for('seen')", stderr=terminal) as runner:
        wait_for(shows_report, "the report")
        assert b"\n" not in seen and b"0/1 jobs done" in seen
        Path("seen").touch()
        assert runner.wait(PATIENCE) == 0
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"parameters": {"valeu": 1}}, "of script.ipynb 'valeu'. Did you mean value?"),
        ({"parameters": {"value": Path()}}, "Parameter value of job b"),
        ({"notebook": Path("absent.ipynb")}, "Cannot read the notebook .*absent"),
        ({"needs": ("c",)}, "Unknown job 'c'"),
        ({"needs": ("b",)}, "wait for each other"),
        ({"name": "a"}, "Two jobs are named a"),
        ({"name": "../b"}, "usable as a file name"),
    ],
)
def test_a_wrong_graph_is_refused_before_anything_runs(scripts, change, message):
    with pytest.raises(InputError, match=message):
        run_jobs([scripts.job("a"), replace(scripts.job("b"), **change)], scripts.out, Workers(1))
    assert not scripts.out.exists()


def test_no_jobs_and_no_workers(tmp_path):
    assert run_jobs([], tmp_path, Workers(1)) == []
    with pytest.raises(InputError, match="at least 1"):
        Workers(0)


def test_the_longest_remaining_path_starts_first():
    started = []

    class Instant:
        def slots(self):
            return 1

        def progress(self, name):
            return Progress()

        def start(self, job, folder):
            started.append(job.name)
            future = Future()
            future.set_result(Outcome(job.name, "done", 0, "", job.saved_in(folder)))
            return future

    graph = {"long": ((), 30), "tail": (("train",), 9), "train": (("data",), 60), "data": ((), 1)}
    jobs = [Job(name, Path(), {}, *rest) for name, rest in graph.items()]
    schedule(in_order(jobs), Path(), Instant())
    assert started == ["data", "train", "long", "tail"]


def test_time_left_learns_from_reports_and_from_each_notebook():
    trainings = [Job(f"train-{n}", Path("train"), {}, seconds=10) for n in range(2)]
    rows = [Job(f"row-{n}", Path("row"), {}, seconds=10) for n in range(2)]
    outcomes = {"row-0": Outcome("row-0", "done", 2, "", Path())}
    running = RunningJob(started=0)
    running.update(Progress(0.1), now=100)
    running.update(Progress(0.2), now=200)
    left = time_left([*trainings, *rows], outcomes, {"train-0": running}, slots=1, now=200)
    assert left == pytest.approx(800 + 1000 + 2)


def test_without_a_runner_reports_are_printed_now_and_then(monkeypatch, capsys):
    monkeypatch.delenv(progress.PROGRESS_FILE, raising=False)
    progress.report(1)
    capsys.readouterr()
    with monkeypatch.context() as patch:
        for second in range(41):
            patch.setattr(progress.time, "monotonic", lambda second=second: second)
            progress.report(second / 40, f"step {second}")
    assert capsys.readouterr().err == "38% step 15\n75% step 30\n"


def test_a_notebook_shows_a_bar_only_to_somebody_who_runs_it_by_hand(tmp_path):
    kernel = Kernel(tmp_path, {})
    cell = f"""
import os, time
from noisepose.jobs.progress import report
os.environ.pop("{progress.PROGRESS_FILE}", None)
report(0.1); time.sleep(1.1); report(0.5, "frame 5"); report(1)
"""

    def shown(by_hand):
        messages = []
        execute = run_sync(kernel.client.execute_interactive)
        reply = execute(cell, allow_stdin=by_hand, output_hook=messages.append, timeout=PATIENCE)
        assert reply["content"]["status"] == "ok"
        return "".join(message["content"].get("text", "") for message in messages)

    try:
        kernel.connect()
        _, bar, *afterwards = shown(by_hand=True).split("\r")
        assert bar.startswith(" 50% |") and bar.endswith("left  frame 5")
        assert "".join(afterwards) == " " * len(bar)
        assert shown(by_hand=False) == ""
    finally:
        kernel.close()


def test_without_a_runner_a_terminal_shows_a_bar(monkeypatch):
    monkeypatch.delenv(progress.PROGRESS_FILE, raising=False)
    monkeypatch.setattr(progress, "_BAR_AFTER", 0)
    progress.report(1)
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    with open(terminal, "w", encoding="utf-8") as stream, redirect_stderr(stream):
        for fraction in (0.6, 0.2, 1):  # the first piece of work is broken off
            progress.report(fraction)
        seen = bytearray()
        while b" 20% |" not in seen and select.select([screen], [], [], 5)[0]:
            seen += os.read(screen, 1 << 16)
    os.close(screen)
    assert b" 60% |" in seen and b" 20% |" in seen and b"\n" not in seen


GUARD = "from noisepose.jobs.parameters import refuse_unknown\nrefuse_unknown(globals())"


def test_bare_papermill_refuses_a_misspelt_parameter(scripts):
    notebook = write_notebook(Path("row.ipynb"), "row = 1\nprofile = 'demo'", GUARD)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = {"stderr": subprocess.PIPE, "env": {**os.environ, "PATH": path}}
    arguments = (notebook, "out.ipynb", "-k", "python3", "-p", "profile", "x", "-p", "rwo", 3)
    with python("-m", "papermill", *arguments, **options) as papermill:
        message = papermill.communicate(timeout=PATIENCE)[1]
    assert papermill.returncode and "Unknown parameter 'rwo'. Did you mean row?" in message


def test_the_guard_passes_right_parameters_and_interactive_sessions(tmp_path):
    kernel = Kernel(tmp_path, {})

    def statuses(*cells, interactive=False):
        execute = run_sync(kernel.client.execute_interactive)
        execute("get_ipython().reset()", silent=True, allow_stdin=False)
        replies = [execute(cell, allow_stdin=interactive, stop_on_error=False) for cell in cells]
        return {reply["content"]["status"] for reply in replies}

    try:
        kernel.connect()
        assert statuses("row = 1", "# Parameters\nrow = 3\n", GUARD) == {"ok"}
        assert statuses("# Parameters\nrow = 1", GUARD) == {"ok"}
        assert statuses("row = 1", "# Parameters\nmine = 3", GUARD, interactive=True) == {"ok"}
        assert "error" in statuses("row = 1", "# Parameters\nmine = 3", GUARD)
    finally:
        kernel.close()
