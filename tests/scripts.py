"""Tiny notebooks for the tests of the job runner."""

import nbformat
from processes import python, wait_for

from noisepose.jobs.job import Job

PRELUDE = """\
import json, os, signal, subprocess, sys, time
from pathlib import Path
from noisepose.jobs.progress import report
def announce(name, *pids):
    Path(f"{name}.new").write_text(" ".join(map(str, [os.getpid(), *pids])))
    os.rename(f"{name}.new", name)
def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.02)
"""
# Starts a child, then computes in C without releasing the interpreter.
BUSY = "announce('busy', subprocess.Popen(['sleep', '600']).pid); sum(range(10**15))"
RUNNER = """
import sys
from pathlib import Path
from noisepose.jobs.graph import Job, Workers, run_jobs
jobs = [Job(f"job-{n}", Path("script.ipynb"), {"code": c}) for n, c in enumerate(sys.argv[2:])]
outcomes = run_jobs(jobs, Path("out"), Workers(len(jobs), scheduler=sys.argv[1] or None))
sys.exit(any(outcome.error for outcome in outcomes))
"""


def write_notebook(path, parameters, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in (parameters, *sources)]
    cells[0].metadata["tags"] = ["parameters"]
    kernelspec = {"name": "not-installed", "display_name": "Another", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), path)
    return path


class Scripts:
    """Jobs that each run a line of code, in `folder`."""

    def __init__(self, folder):
        self.folder, self.out = folder, folder / "out"
        parameters = "code = ''\nvalue: object = None  # x == y"
        self.notebook = write_notebook(folder / "script.ipynb", parameters, PRELUDE, "exec(code)")

    def job(self, name, code="pass", value=None, **options):
        return Job(name, self.notebook, {"code": code, "value": value}, **options)

    def runner(self, *codes, scheduler="", **options):
        """The runner as a process of its own, with one job for each of `codes`."""
        return python("-c", RUNNER, scheduler, *codes, cwd=self.folder, **options)

    def announced(self, name):
        """Wait for a job's `announce(name, ...)`, and give its kernel's id and the others."""
        wait_for((self.folder / name).exists, name)
        return [int(pid) for pid in (self.folder / name).read_text().split()]


def printed(outcome):
    notebook = nbformat.read(outcome.notebook, 4)
    nbformat.validate(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "".join(output.get("text", "") for output in outputs).strip()
