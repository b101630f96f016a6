"""Compare many calls with eager through a single export, since exporting is what takes the time."""

import math
import warnings

import numpy as np
import torch
from torch.utils import _pytree

import irrun
from engine.opinfo import value_difference
from irrun._graph.torch_tensors import to_numpy

_FLOATS = [0.0, -0.0, 0.1, -0.3, 0.5, 1.0, -1.0, 1.5, 2.0, -2.5, 3.0, 7.25, -30.0, 100.0, math.inf, -math.inf, math.nan]


def awkward(dtype):
    """Zeros of both signs, ties, infinities, NaN and the ends of the integer range."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_complex:
        return torch.tensor([0, 1, 1j, 0.5 - 0.25j, -2 + 3j, -1.5 - 0.1j], dtype=dtype)
    if dtype.is_floating_point:
        return torch.tensor(_FLOATS, dtype=dtype)
    limits = torch.iinfo(dtype)
    return torch.tensor([0, 1, 2, 3, 7, 8, 64, -1, -2, -7, limits.max, limits.min + 1]).to(dtype)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def run(function, *args):
    return irrun.run(Function(function), args)


def arrays(result):
    return to_numpy(_pytree.tree_leaves(result))


def disagreements(calls, *args, delegates=False):
    """What differs from eager, by the name of the call. Calls that eager refuses for these arguments are left out."""
    expected = {}
    with warnings.catch_warnings(action="ignore"):
        for name, call in calls.items():
            try:
                expected[name] = arrays(call(*args))
            except (RuntimeError, IndexError):
                continue
        assert expected, "eager accepts none of the calls"
        trace = run(lambda *tensors: [calls[name](*tensors) for name in expected], *args)
    outputs = iter(trace.outputs)
    found = {name: difference([next(outputs) for _ in arrays], arrays) for name, arrays in expected.items()}
    if not delegates:
        found.update({step.op: "delegated" for step in trace._steps if step.delegated})
    return {name: text for name, text in found.items() if text}


def difference(actual, expected):
    ours, theirs = ([(array.dtype.name, array.shape) for array in each] for each in (actual, expected))
    return (
        f"got {ours}, expected {theirs}"
        if ours != theirs
        else value_difference(list(map(np.asarray, actual)), expected)
    )
