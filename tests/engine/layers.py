"""Tables of single-op calls, each checked against eager in several dtypes through one export."""

import warnings

import numpy as np
import pytest
import torch

from engine.differential import arrays, difference, run

WIDE = (torch.float32, torch.float64)
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
aten = torch.ops.aten


def table(rows):
    """Parametrize `row` over `{name: (function, *operands)}`."""
    return pytest.mark.parametrize("row", rows.values(), ids=rows)


def operand(spec, dtype, generator):
    """A shape stands for random values. A tensor of floats is converted, and any other is left as it is."""
    if isinstance(spec, torch.Tensor):
        return spec.to(dtype, copy=True) if spec.is_floating_point() else spec.clone()
    if dtype.is_floating_point or dtype.is_complex:
        return torch.randn(spec, dtype=dtype, generator=generator)
    return torch.randint(-9, 10, spec, generator=generator).to(dtype)


def assert_agrees(function, *specs, dtypes=FLOATS):
    """The results and the operands afterwards are eager's.

    For narrow floats that is eager's float32 answer rounded once: its own narrow loops round at every step.
    """
    generator = torch.Generator().manual_seed(0)
    groups = [[operand(spec, dtype, generator) for spec in specs] for dtype in dtypes]
    with warnings.catch_warnings(action="ignore"):
        trace = run(lambda groups: [(function(*group), group) for group in groups], groups)
        expected = [_expected(function, group) for group in groups]
    outputs = iter(trace.outputs)
    for dtype, wanted in zip(dtypes, expected, strict=True):
        assert difference([next(outputs) for _ in wanted], wanted) == "", dtype
    assert [step.op for step in trace._steps if step.delegated] == []


def _expected(function, group):
    own = [each.clone() for each in group]
    native = arrays((function(*own), own))
    wide = [each.float() if each.dtype in (torch.float16, torch.bfloat16) else each.clone() for each in group]
    return [
        np.array(ours).astype(theirs.dtype)
        for ours, theirs in zip(arrays((function(*wide), wide)), native, strict=True)
    ]
