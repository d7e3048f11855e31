"""Real processes for the tests of faults."""

import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import psutil

PATIENCE = 120  # seconds; only a test that is about to fail waits this long


def wait_for(condition, what, timeout=PATIENCE):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what}"
        time.sleep(0.05)
    return value


def descendants(pid):
    """Every process below `pid`. Ask before killing it: orphans move to another parent."""
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until_gone(processes):
    """Fail unless all of `processes` end by themselves."""
    try:
        wait_for(lambda: not any(map(is_alive, processes)), f"the end of {processes}")
    finally:
        kill(processes)


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def python(*arguments, **options):
    """Start this interpreter. On leaving, kill it and whatever it started."""
    # A shell starts background jobs with Ctrl-C ignored, and children would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill([*descendants(process.pid), process])
