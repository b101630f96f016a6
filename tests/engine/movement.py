"""Run a function on the engine and in eager PyTorch, and demand the same elements, strides and sharing of storage."""

import numpy as np
import torch
from torch.utils import _pytree

from engine.differential import run
from gpu import switch
from irrun._graph import storage
from irrun._graph.torch_tensors import to_numpy

DTYPES = (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.bool)
NUMBERS = DTYPES[:-1]


def distinct(shape, dtype=torch.float32):
    """Small whole numbers of either sign in no order, so that every dtype holds them and their sums exactly."""
    count = int(np.prod(shape))
    values = torch.randperm(count, generator=torch.Generator().manual_seed(count)).reshape(shape) - count // 2
    return values > 0 if dtype == torch.bool else values.to(dtype)


def check(function, *tensors, how="kernel"):
    trace = run(function, *tensors)
    hows = {step.op: step.how for step in trace._steps if step.how not in ("kernel", "host")}
    assert set(hows.values()) == {how} - {"kernel"}, hows
    if how == "delegated":  # What is left to torch is torch's answer where the engine runs.
        tensors = [tensor.to(switch.torch_place()) for tensor in tensors]
    assert_same(
        trace.outputs, _pytree.tree_leaves(_pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, function(*tensors)))
    )


def check_dtypes(function, shape, dtypes=DTYPES):
    """One program for all the dtypes, since export costs more than the run. Its clones show what aliases an operand."""

    def each(*tensors):
        return [(x, function(x)) for x in map(torch.clone, tensors)]

    check(each, *(distinct(shape, dtype) for dtype in dtypes))


def assert_equal(actual, expected):
    (expected,) = to_numpy([expected])
    expected = np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    wide = np.complex128 if actual.dtype.kind == "c" else actual.dtype if actual.dtype.kind in "biu" else np.float64
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide))


def assert_same(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_equal(ours, theirs)
    pairs = [(a, b) for a, b in zip(actual, expected, strict=True) if isinstance(b, torch.Tensor) and b.numel()]
    owners = [id(storage.root(ours)) for ours, _ in pairs]
    addresses = [theirs.untyped_storage().data_ptr() for _, theirs in pairs]
    assert list(map(owners.index, owners)) == list(map(addresses.index, addresses)), "different results alias"
    for ours, theirs in pairs:
        long = [axis for axis, size in enumerate(ours.shape) if size > 1]
        assert [storage.strides(ours)[axis] for axis in long] == [theirs.stride(axis) for axis in long]
