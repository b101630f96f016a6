"""Ops on numbers and lists, against TorchScript's own."""

import itertools

import numpy as np
import pytest
import torch

from irrun._dialects.torch_mlir import enums, script

SAMPLES = {
    "int": [-7, -1, 0, 2, 3],
    "float": [-2.5, 0.0, 0.5, 3.0],
    "bool": [False, True],
    "number": [-3, 1.5],
    "str": ["a", "2.5"],
    "List[int]": [[3, -1, 2], [2]],
    "List[bool]": [[], [True, False]],
    "List[t]": [[1, 2, 3]],
    "Optional[int]": [None, -2, 1],
}


def overloads():
    names = {".".join(op.split(".")[:2]) for op in (*script._ARITHMETIC, *script._COMPARISONS, *script._BY_OVERLOAD)}
    for name in sorted(names - {"prim.Print", "prim.tolist", "prim.Uninitialized", "aten.warn"}):
        for schema in torch._C._jit_get_schemas_for_operator(name.replace(".", "::")):
            kinds = [str(argument.type) for argument in schema.arguments]
            op = f"{name}.{schema.overload_name}".rstrip(".")
            if kinds and set(kinds) <= set(SAMPLES) and script.lookup(op, [SAMPLES[kind][0] for kind in kinds]):
                yield name, schema, op, kinds


def test_every_overload_agrees_with_torchscript():
    compared, wrong = set(), []
    for name, schema, op, kinds in overloads():
        namespace, _, short = name.partition(".")
        oracle = torch._C._get_operation_overload(f"{namespace}::{short}", schema.overload_name)[0]
        for operands in itertools.product(*(SAMPLES[kind] for kind in kinds)):
            if schema.is_mutable or (short in ("remainder", "__range_length", "slice") and operands[-1] == 0):
                continue  # An integer remainder by zero kills the process.
            try:
                expected = oracle(*operands)
            except (RuntimeError, IndexError, ValueError, ZeroDivisionError):
                continue
            with np.errstate(all="ignore"):
                actual = script.lookup(op, operands)(*operands)
            compared.add(op)
            if actual != pytest.approx(expected, nan_ok=True):
                wrong.append((op, operands, actual, expected))
    assert wrong == []
    assert len(compared) > 100


def test_integers_wrap_at_64_bits():
    assert script.lookup("aten.mul.int", (2**62, 6))(2**62, 6) == torch.ops.aten.mul.int(2**62, 6)


def test_dtype_numbers_are_torchs():
    for number, name in enums._DTYPES.items():
        if number < 27:
            assert torch.ops.prim.dtype(torch.empty(0, dtype=getattr(torch, name))) == number
