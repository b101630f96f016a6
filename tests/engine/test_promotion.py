"""Type promotion and broadcasting, as properties with torch for the oracle."""

import itertools

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from engine.differential import arrays, disagreements
from irrun._dialects.aten.kernels.promotion import result_type
from irrun._graph.torch_tensors import dtype_name

NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
DTYPES = [getattr(torch, name) for name in NAMES.split()]
NUMBERS = [True, 3, 0.5, 2j]


def test_result_type_of_every_pair():
    operands = [torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in ((), (2,))] + NUMBERS
    for a, b in itertools.product(operands, repeat=2):
        expected = torch.result_type(a, b)
        if not dtype_name(expected).endswith("complex32"):  # Kernels have no half-precision complex type.
            assert result_type(*arrays((a, b))).name == dtype_name(expected), (a, b)


@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(DTYPES[:-2]), min_size=3, max_size=3),
    mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=3),
    st.sampled_from(NUMBERS[:-1]),
)
def test_mixed_operands_agree_with_eager(dtypes, shapes, number):
    rng = np.random.default_rng(0)
    tensors = [
        torch.tensor(rng.integers(1, 40, shape) / 4 + 1).to(dtype)
        for dtype, shape in zip(dtypes, shapes.input_shapes, strict=True)
    ]
    calls = {
        "add": lambda x, y, z: x + y,
        "mul": lambda x, y, z: y * number,
        "div": lambda x, y, z: x / z,
        "lt": lambda x, y, z: y < z,
        "maximum": lambda x, y, z: torch.maximum(x, z),
        "where": lambda x, y, z: torch.where(x > 4, y, z),
    }
    assert not disagreements(calls, *tensors)
