"""How the benchmarks measure: side by side, in turns, each contender in a process of its own."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from noisepose.runtime.hardware import cores, default_device, describe_hardware

RESULTS = Path(__file__).parents[1] / "results" / "benchmarks.csv"
NOISEPOSE = Path(sys.executable).with_name("noisepose")

# Sets up, untimed, and returns the work. The work may return its own time, to leave a part out.
Contender = Callable[[], Callable[[], object]]
_work: list[Callable[[], object]] = []  # in a contender's process


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float | None = None  # the peak resident size, libraries included


def _prepare(contender: Contender, warm_up: bool) -> None:
    # Loky would take a contender whose memory grows for a leak, and replace its process.
    process_executor._MAX_MEMORY_LEAK_SIZE = 2**62
    _work.append(contender())
    if warm_up:
        _turn()


def _turn() -> Timing:
    start = time.perf_counter()
    own = _work[0]()
    if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_available():
        cuda.synchronize()
    if isinstance(own, Timing):
        return own
    seconds, status = time.perf_counter() - start, Path("/proc/self/status").read_text()
    return Timing(seconds, int(status.split("VmHWM:")[1].split()[0]) / 1000)


def race(
    contenders: dict[str, Contender], repeats: int = 3, warm_up: bool = True
) -> dict[str, Timing]:
    """Each contender's median over alternating repeats. Processes keep their allocators apart."""
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1)) for name in contenders}
        for name, contender in contenders.items():
            pools[name].submit(_prepare, contender, warm_up).result()
        rounds = [
            {name: pools[name].submit(_turn).result() for name in pools} for _ in range(repeats)
        ]
    return {name: _median([turns[name] for turns in rounds]) for name in contenders}


def _median(timings: Sequence[Timing]) -> Timing:
    sizes = [timing.megabytes for timing in timings if timing.megabytes]
    return Timing(statistics.median(timing.seconds for timing in timings), max(sizes, default=None))


def command(*arguments: object, repeats: int = 1) -> Timing:
    """The wall time of a command, and the peak of its processes' resident sizes added up."""
    return _median([_once([str(argument) for argument in arguments]) for _ in range(repeats)])


def _once(arguments: list[str]) -> Timing:
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(arguments, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        with suppress(psutil.TimeoutExpired):
            process.wait(min(0.25, 0.01 + (time.perf_counter() - start) / 20))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    return Timing(time.perf_counter() - start, peak / 1e6)


def on_cores(count: int) -> None:
    """Confine this process, and any that it starts, to some cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])


def line(
    name: str,
    case: str,
    ours: Timing,
    baseline: str = "",
    theirs: Timing | None = None,
    interface: str = "Python",
    used: int | None = None,  # cores; all by default
) -> dict[str, object]:
    """One row of benchmarks.csv."""
    return {
        "name": name,
        "device": default_device().type if used is None else "cpu",
        "seconds": float(f"{ours.seconds:.4g}"),
        "baseline": baseline,
        "baseline_seconds": theirs and float(f"{theirs.seconds:.4g}"),
        "ratio": theirs and round(theirs.seconds / ours.seconds, 2),
        "input": case,
        "interface": interface,
        "cores": used or cores(),
        "peak_mb": ours.megabytes and round(ours.megabytes),
        "baseline_peak_mb": theirs and theirs.megabytes and round(theirs.megabytes),
    }


def record(lines: list[dict[str, object]]) -> pd.DataFrame:
    """Replace these benchmarks' rows in benchmarks.csv, and keep those of other devices."""
    new = pd.DataFrame(lines).assign(hardware=describe_hardware())
    old = pd.read_csv(RESULTS) if RESULTS.exists() else new[:0]
    outdated = old.name.isin(new.name) & old.device.isin(new.device)
    pd.concat([old[~outdated], new]).sort_values("name", kind="stable").to_csv(
        RESULTS, index=False, float_format="%g"
    )
    return new.drop(columns="hardware")
