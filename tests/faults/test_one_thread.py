"""A Dask cluster's limit on threads can hide a bug, and the user is told."""

import pytest

import irrun


@pytest.mark.slow
def test_a_search_on_dask_warns_where_inductor_has_one_thread(monkeypatch, recwarn):
    import torch

    executor = pytest.importorskip("distributed.cfexecutor").ClientExecutor(None)
    program = irrun.load(torch.nn.Tanh(), (torch.ones(2),))

    def is_warned(threads, backend):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        recwarn.clear()
        irrun.find_culprits(program, backend=backend, executor=executor, workers=1)
        return any("several threads" in str(each.message) for each in recwarn)

    assert [is_warned("1", "inductor"), is_warned("4", "inductor"), is_warned("1", "iree")] == [True, False, False]
