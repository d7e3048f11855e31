import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
from processes import PATIENCE, descendants, wait_until_gone
from scripts import BUSY, Scripts, printed

from noisepose.errors import InputError
from noisepose.jobs.graph import Workers, run_jobs

pytest_plugins = ["cluster"]


@pytest.fixture
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Scripts(tmp_path)


def test_a_graph_survives_the_loss_of_a_worker(cluster, scripts):
    for process in (cluster.scheduler, *cluster.workers):
        sockets = psutil.Process(process.pid).net_connections("inet")
        assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    show = "print(os.getpid(), os.getcwd(), os.environ['OMP_NUM_THREADS'], value)"
    jobs = [
        scripts.job("victim", f"if not Path('busy').exists(): {BUSY}\n{show}", "é"),
        scripts.job("beside", f"wait_for('busy'); announce('beside'); {show}", "é"),
        scripts.job("bad", "1 / 0", needs=("victim", "beside")),
        scripts.job("blocked", needs=("bad",)),
    ]
    with ThreadPoolExecutor(1) as thread:
        run = thread.submit(run_jobs, jobs, scripts.out, Workers(1, 2, scheduler=cluster.address))
        try:
            (survivor,) = scripts.announced("beside")
            worker = cluster.worker_of(scripts.announced("busy")[0])
            kernels = cluster.kernels()
            worker.kill()
            victim, beside, bad, blocked = run.result(PATIENCE)
        except BaseException:
            cluster.scheduler.kill()  # which ends the thread
            raise
    assert printed(victim) == printed(beside) == f"{survivor} {scripts.folder} 2 é"
    assert (bad.error, blocked.status) == ("ZeroDivisionError: division by zero", "blocked")
    wait_until_gone(kernels + cluster.kernels())


def test_kernels_end_with_the_runner_a_retired_worker_and_the_scheduler(cluster, scripts):
    options = {"scheduler": cluster.address, "stderr": subprocess.PIPE}
    with scripts.runner(f"report(0.4, 'epoch 2'); {BUSY}", "announce('idle')", **options) as runner:
        pids = scripts.announced("busy") + scripts.announced("idle")
        assert any("job-0 40% epoch 2" in line for line in runner.stderr)
        kernels = cluster.kernels()
        assert set(pids) < {process.pid for process in kernels} and not descendants(runner.pid)
        runner.kill()
        wait_until_gone(kernels)
    assert all(worker.poll() is None for worker in cluster.workers)

    Path("busy").unlink()
    with scripts.runner(BUSY, **options) as runner:
        retiring = cluster.worker_of(scripts.announced("busy")[0])
        kernels = cluster.kernels()
        Path("busy").unlink()
        retiring.terminate()  # as Slurm does at a time limit
        assert cluster.worker_of(scripts.announced("busy")[0]) is not retiring
        kernels += cluster.kernels()
        cluster.scheduler.kill()
        message = runner.communicate(timeout=PATIENCE)[1]
        assert f"Lost the Dask scheduler at {cluster.address}" in message
        assert "distributed.client" not in message
        wait_until_gone(kernels)


def test_an_address_that_does_not_answer_is_named(tmp_path):
    module = pytest.importorskip("noisepose.jobs.cluster")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        for wrong in (f"tcp://{address}", f"tpc://{address}"):
            with pytest.raises(InputError, match=f"No Dask scheduler answers at {wrong}"):
                module.ClusterPool(wrong, tmp_path, 1, timeout=0.2)


def test_without_dask_the_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(InputError, match="pip install distributed"):
        run_jobs([], tmp_path, Workers(1, scheduler="tpc://unused"))
