"""A Dask cluster's limit on threads could hide a bug, so it does not reach the compiler. The user's own does."""

import os

import pytest

import irrun

PROGRAM = '<ir_version: 10, opset_import: ["" : 20]> g (float[1] x) => (float[1] y) { y = Neg(x) }'


def threads_of_a_worker():
    def telling(program, inputs):
        raise RuntimeError(f"threads: {os.environ.get('OMP_NUM_THREADS')}")

    return irrun.check(PROGRAM, backend=telling).message.split()[-1]


@pytest.mark.slow
def test_a_worker_is_not_held_to_one_thread_by_a_cluster(monkeypatch):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads_of_a_worker() == "1"
    monkeypatch.delenv("OMP_NUM_THREADS")
    with distributed.Client(n_workers=1, threads_per_worker=1, dashboard_address=None):
        assert os.environ["OMP_NUM_THREADS"] == "1" and threads_of_a_worker() == "None"
