import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor

import psutil
import pytest

import irrun
from triage.suites import X, calls, mlir_case, stages, toy, until_held, write_mlir

CASES = {"a": "negate", "b": "sine", "c": "tanh", "d": "cosine", "e": "abs sine", "f": "abs"}
STAGES = dict(
    zip((f"{name}.mlir" for name in CASES), ("ok", "compile", "ok", "mismatch", "compile", "ok"), strict=True)
)


def kill_the_holder(gate):
    """Kill the executor's process that waits for the case which the gate holds."""

    def kill():
        until_held()
        compiler = psutil.Process(next(int(call[0]) for call in calls() if "tanh" in call))
        holder = next(each for each in compiler.parents() if each.cmdline() != compiler.cmdline())
        assert holder in psutil.Process().children(recursive=True)
        os.kill(holder.pid, signal.SIGKILL)
        gate.unlink()

    (thread := threading.Thread(target=kill)).start()
    return thread


def test_work_in_flight_is_bounded_and_the_executor_is_left_open(tmp_path):
    class Counting(ThreadPoolExecutor):
        futures, most = (), 0

        def submit(self, *args):
            self.futures = (*self.futures, super().submit(*args))
            self.most = max(self.most, sum(not future.done() for future in self.futures))
            return self.futures[-1]

    with Counting(1) as executor:
        assert stages(irrun.triage(write_mlir(tmp_path, **CASES), backend=toy, executor=executor)) == STAGES
        assert executor.most == 2
        assert executor.submit(int).result() == 0


def test_a_case_that_the_executor_loses_is_skipped_and_tried_again_next_time(tmp_path):
    class Losing(Executor):
        def submit(self, *args):
            (future := Future()).set_exception(OSError("the node went away"))
            return future

    suite = write_mlir(tmp_path, a="negate")
    result = irrun.triage(suite, backend=toy, executor=Losing())
    assert stages(result) == {"a.mlir": "skipped"} and result.groups.empty
    assert irrun.triage(suite, backend=toy).ok


@pytest.mark.full
def test_a_broken_process_pool_gives_a_partial_result_and_a_new_one_goes_on(tmp_path, gate):
    suite, context = write_mlir(tmp_path, **CASES), multiprocessing.get_context("spawn")
    kill_the_holder(gate)
    with ProcessPoolExecutor(1, context) as pool, pytest.warns(UserWarning, match="stopped early"):
        result = irrun.triage(suite, backend=toy, executor=pool)
    assert result.partial and list(stages(result)) == ["a.mlir", "b.mlir"]
    with ProcessPoolExecutor(1, context) as pool:
        result = irrun.triage(suite, backend=toy, executor=pool)
    assert stages(result) == STAGES and result.table["reused"].sum() == 2


@pytest.mark.slow
def test_dask_needs_no_shared_folder_and_survives_a_killed_worker(tmp_path, gate):
    distributed = pytest.importorskip("distributed")
    suite = write_mlir(tmp_path / "suite", **CASES)
    mlir_case(suite / "g", "negate", X)

    class Apart(distributed.WorkerPlugin):
        """As on another machine: file permissions would not stop root."""

        def setup(self, worker):
            def hide(event, args):
                if event in ("open", "os.listdir", "os.scandir") and str(args[0]).startswith(str(suite)):
                    raise FileNotFoundError(args[0])

            sys.addaudithook(hide)

    local = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=local,
            local_directory=str(tmp_path / "dask"),
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(Apart())
        with pytest.raises(FileNotFoundError):
            client.submit(os.listdir, suite).result()
        killer = kill_the_holder(gate)
        result = irrun.triage(suite, backend=toy, executor=client)
        killer.join()
        assert stages(result) == {**STAGES, "g": "mismatch"}
        assert sum("tanh" in call for call in calls()) == 2
        assert irrun.triage(suite, backend=toy, executor=client.get_executor()).table["reused"].all()
