"""Tensors past a memory budget."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

import irrun
from irrun._engine import columns
from irrun._engine.store import Store, Stored, parse_size, restored
from irrun._graph import storage
from irrun._graph.cutting import Cut
from irrun._graph.types import dtype_named
from irrun._search.scope import Scope
from irrun._support import scratch

T = "tensor<200x100xf32>"
LOOP = f"""
func.func @main(%x: {T}) -> {T} {{
  %w = stablehlo.constant dense<1.5> : {T}
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %a = stablehlo.multiply %x, %w : {T}
  %b = stablehlo.reverse %a, dims = [0] : {T}
  %r:2 = stablehlo.while(%i = %zero, %v = %b) : tensor<i32>, {T}
  cond {{
    %end = stablehlo.constant dense<50> : tensor<i32>
    %go = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  }} do {{
    %one = stablehlo.constant dense<1> : tensor<i32>
    %j = stablehlo.add %i, %one : tensor<i32>
    %u = stablehlo.add %v, %a : {T}
    stablehlo.return %j, %u : tensor<i32>, {T}
  }}
  return %r#1 : {T}
}}"""


@pytest.mark.parametrize(
    ("given", "size"), [(0, 0), (1e3, 1000), ("12", 12), ("2GB", 2 * 10**9), (" 1.5 mib", 3 << 19), ("4k", 4000)]
)
def test_sizes(given, size):
    assert parse_size(given) == size


@pytest.mark.parametrize("given", [-1, "-1GB", "lots", "", "2 GBs", True, float("nan"), [1]])
def test_bad_sizes(given):
    with pytest.raises(irrun.IrrunError, match="memory is a number of bytes"):
        irrun.run(LOOP, memory=given)


def test_the_environment_sets_the_default(monkeypatch):
    monkeypatch.setenv("IRRUN_MEMORY", "3MB")
    assert (parse_size(None), parse_size(5)) == (3_000_000, 5)
    monkeypatch.setenv("IRRUN_MEMORY", "much")
    with pytest.raises(irrun.IrrunError, match="IRRUN_MEMORY"):
        parse_size(None)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int4", "complex64", "float8_e5m2"])
@pytest.mark.parametrize("rows", [8, 300])  # Read, and mapped.
def test_views_come_back_as_views_of_one_storage(dtype, rows):
    base = np.random.default_rng(0).integers(0, 7, (rows, 256)).astype(dtype_named(dtype))
    views = (base[3:, ::2], base.T, base[::-1, 5], np.broadcast_to(base[1], (4, 256)), base[2, 2, ...], base)
    store = Store(0)
    kept = store.put(views)
    assert len({each.block for each in kept}) == 1
    back = restored(kept)
    for ours, theirs in zip(back, views, strict=True):
        assert (ours.dtype, ours.shape, ours.strides) == (theirs.dtype, theirs.shape, theirs.strides)
        assert ours.tobytes() == theirs.tobytes() and storage.root(ours) is storage.root(back[0])
    back[-1][...] = 0
    del back, ours
    assert restored(kept)[-1].tobytes() == base.tobytes()


def test_the_budget_counts_live_storages_and_no_weights():
    store, weight = Store(10_000), np.ones(10_000)
    store.exempt([weight])
    first = store.put(np.ones(1000))
    assert [type(store.put(each)) for each in (weight[1:], first[1:], np.ones(1000))] == [np.ndarray] * 2 + [Stored]
    del first
    assert isinstance(store.put(np.ones(1000)), np.ndarray)


def test_the_file_has_no_name_and_goes_with_its_last_tensor(monkeypatch, tmp_path):
    monkeypatch.setenv("IRRUN_SPILL", str(tmp_path))
    gc.disable()
    try:
        run = irrun.run(LOOP, memory=0)
        file, value = weakref.ref(run._values["%a"].block._spool._file), run["%a"]
        assert not os.listdir(tmp_path)
        del run
        assert not file().closed and value.min() > 0
        del value
        assert file() is None
    finally:
        gc.enable()


def test_a_full_disk_is_a_clear_error():
    code = f"""
import resource, irrun
irrun.run({LOOP!r})  # Imports may write bytecode.
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
try:
    irrun.run({LOOP!r}, memory=0)
except irrun.IrrunError as error:
    print(error)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "File too large" in printed and "IRRUN_SPILL" in printed


def test_a_temporary_folder_in_memory_is_passed_over(monkeypatch):
    if not scratch._is_in_memory("/dev/shm"):
        pytest.skip("this system has no /dev/shm in memory")
    monkeypatch.delenv("IRRUN_SPILL", raising=False)
    monkeypatch.setattr("tempfile.tempdir", "/dev/shm")
    assert scratch.spill_folder() != "/dev/shm"


def same(ours, theirs):
    assert list(ours) == list(theirs)
    for name in theirs:
        np.testing.assert_equal(ours[name], theirs[name])
    assert ours.to_frame().drop(columns="seconds").equals(theirs.to_frame().drop(columns="seconds"))


def test_a_spilled_trace_is_the_same_and_a_loop_does_not_fill_the_disk():
    spilled = irrun.run(LOOP, memory=0)
    same(spilled, irrun.run(LOOP))
    assert [type(spilled._values[name]) for name in ("%x", "%a", "%u")] == [np.ndarray, Stored, Stored]
    assert spilled._values["%a"].block._spool._end < 8 * spilled["%a"].nbytes


@pytest.mark.slow
def test_pytorch_s_views_and_writes_are_spilled_but_not_its_weights():
    import torch

    class Model(torch.nn.Linear):
        def forward(self, x):
            y = x @ self.weight.t()
            y[:, 1::2].relu_()
            return y.t(), y.max(0)

    program = irrun.load(Model(128, 256), (torch.randn(128, 128),))
    spilled = irrun.run(program, memory=0)
    same(spilled, irrun.run(program))
    assert isinstance(spilled._values["t"], np.ndarray) and isinstance(spilled._values["matmul"], Stored)
    assert np.shares_memory(spilled["matmul"], spilled["slice_1"]) and spilled["slice_1"].strides == (1024, 8)
    assert spilled["slice_1"].min() < 0 == spilled["relu_"].min()
    for position in range(len(program.nodes)):
        cuts = [scope.apply(scope.closed(Cut(frozenset({position}))), ()) for scope in spilled_and_kept(program)]
        np.testing.assert_equal(*(irrun.run(cut).outputs for cut in cuts))


def spilled_and_kept(program):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IRRUN_MEMORY", "0")
        spilled = Scope(program)
    return spilled, Scope(program)


def test_a_search_cuts_from_disk():
    program = irrun.load(LOOP)
    spilled, kept = spilled_and_kept(program)
    assert isinstance(spilled.stored_results[2][0], Stored) and spilled.inside(4)[1].store is spilled.store
    for ours, theirs in ((spilled, kept), (spilled.inside(4)[1], kept.inside(4)[1])):
        cut = Cut(frozenset({len(ours.nodes) - 1}))
        np.testing.assert_equal(*(irrun.run(each.apply(each.closed(cut), ())).outputs for each in (ours, theirs)))


def test_statistics_in_chunks_are_those_of_the_whole(monkeypatch):
    monkeypatch.setattr(columns, "_CHUNK", 7)
    finite = np.random.default_rng(0).normal(1e4, 1, 100)
    found = columns.statistics_of(np.concatenate([[np.nan] * 9, finite, [-np.inf]]))
    wanted = {"min": finite.min(), "max": finite.max(), "mean": finite.mean(), "std": finite.std()}
    assert found == pytest.approx({**wanted, "nans": 9, "infs": 1}, rel=1e-10)
