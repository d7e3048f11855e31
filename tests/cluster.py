"""A real Dask cluster on loopback. A test module asks for it by `pytest_plugins = ["cluster"]`."""

import json
import os
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import STDOUT, Popen

import pytest
from processes import PATIENCE, descendants, python, wait_for

# Dask serves HTTP even without a dashboard, by default on every interface.
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@dataclass
class Cluster:
    address: str
    scheduler: Popen
    workers: list[Popen]

    def kernels(self):
        """Every process that the workers have started."""
        return [process for worker in self.workers for process in descendants(worker.pid)]

    def worker_of(self, pid):
        """The worker that started the kernel `pid`."""
        return next(w for w in self.workers if pid in [p.pid for p in descendants(w.pid)])


@contextmanager
def start_cluster(folder: Path, workers=2):
    """A `dask scheduler` and one-thread `dask worker` processes, which log to `folder`."""
    distributed = pytest.importorskip("distributed")
    file = folder / "scheduler.json"

    def read_address():
        with suppress(OSError, ValueError):
            return json.loads(file.read_text())["address"]

    with ExitStack() as stack:
        log = stack.enter_context((folder / "dask.log").open("a"))
        environment = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(folder)}

        def dask(*arguments):
            options = {"stdout": log, "stderr": STDOUT, "cwd": folder, "env": environment}
            return stack.enter_context(python("-m", "dask", *arguments, *LOOPBACK, **options))

        scheduler = dask("scheduler", "--port", 0, "--scheduler-file", file)
        address = wait_for(read_address, "the scheduler")
        started = [dask("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(workers)]
        with distributed.Client(address, timeout=PATIENCE, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=PATIENCE)
        yield Cluster(address, scheduler, started)


@pytest.fixture
def cluster(tmp_path_factory):
    """A scheduler and two workers, any of which the test may kill."""
    with start_cluster(tmp_path_factory.mktemp("cluster")) as started:
        yield started
