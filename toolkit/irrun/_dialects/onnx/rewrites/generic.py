"""Rewrites of any op: barriers, casts, its definition in the standard, and what the engine can tell of it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, helper

from ...._formats.onnx.schemas import schema_of
from ...._formats.onnx.splicing import names_in, rename
from ...._formats.onnx.types import code_of
from ...._graph.ops import info
from ...._graph.types import dtype_named
from ...._support.errors import IrrunError
from ...registry import KERNELS
from ..fallback import definition
from .builder import (
    MAX_ELEMENTS,
    Declined,
    Tensor,
    admits,
    apply,
    clamp,
    concat,
    evaluated,
    parameter_at,
    require,
    static,
)
from .formulas import NARROW_FLOATS, NARROW_INTEGERS, Op, limits, on_op

_ANY = ("onnx.*", "com.microsoft.*", "ai.onnx.*")

# Their integer results stop at the ends of the dtype's range, where others wrap around.
_SATURATING = ("Resize", "Upsample", "ReduceMax", "ReduceMin", "MaxPool")

# Their definitions overflow, cancel or lose a NaN where the op does not. Each has a formula of its own.
_NAIVELY_DEFINED = """Softplus Mish Elu Selu Celu Expm1 Log1p LayerNormalization GroupNormalization
    MeanVarianceNormalization ReduceLogSumExp ReduceL2 ReduceLogSum Clip Range LogCumSumExp"""

# The operands whose elements an op only moves, if not just the first.
_MOVED = {"Concat": slice(None), "Where": slice(1, 3), "Pad": slice(0, 3, 2), "OneHot": slice(2, 3)}
_MOVED |= dict.fromkeys(("Scatter", "ScatterElements", "ScatterND"), slice(0, 3, 2)) | {"TensorScatter": slice(2)}
_MOVERS = """Reshape Flatten Squeeze Unsqueeze Expand Transpose Slice Split Tile ReverseSequence Trilu CenterCropPad
    DepthToSpace SpaceToDepth Compress Gather GatherElements GatherND MaxUnpool"""


@on_op("followed by a barrier", *_ANY, is_barrier=True)
def barrier_after(op: Op) -> list[Tensor]:
    return [_barrier(each) for each in op.itself(op.operands)]


@on_op("preceded by a barrier", *_ANY, is_barrier=True)
def barrier_before(op: Op) -> list[Tensor]:
    require(any(each and each.value is None for each in op.operands))
    return op.itself([_barrier(each) if each and each.value is None else each for each in op.operands])


def _barrier(x: Tensor) -> Tensor:
    """A copy that optimizers leave. They see through Identity, Reshape and Concat."""
    if x.dtype == "bool":
        return x & x
    if x.dtype in ("float16", "float32", "float64", "int32", "int64") and x.builder.has("Max", x.dtype):
        return apply("Max", x, x)
    return x.unsqueeze(0).take(0)


@on_op("computed in float32", *_ANY)
def in_float32(op: Op) -> list[Tensor]:
    return _in_dtypes(op, NARROW_FLOATS)


@on_op("computed in wider integers", *_ANY)
def in_wider_integers(op: Op) -> list[Tensor]:
    require(op.name != "GridSample" and op.node.op.startswith("onnx."))
    if op.name == "BitShift":
        return _in_dtypes(op, {"uint8": "uint32", "uint16": "uint32", "uint32": "uint64"})
    try:
        return _in_dtypes(op, NARROW_INTEGERS | {"bool": "int32"})
    except Declined:
        return _in_dtypes(op, {"int32": "int64"})


@on_op(
    "computed in floats",
    "Relu Clip Max Min Abs Sign Equal Less Greater LessOrEqual GreaterOrEqual Where ArgMax ArgMin TopK",
    "ReduceMax ReduceMin MaxPool Unique NonZero Pad Trilu OneHot",
)
def in_floats(op: Op) -> list[Tensor]:
    """For ops that only compare and choose, in floats that hold each of the integers."""
    require(op.name != "Abs" or op.result_types[0][0].startswith("uint"))  # That of the least integer wraps around.
    short = dict.fromkeys(("bool", "int8", "uint8", "int16", "uint16"), "float32")
    return _in_dtypes(op, short | {"int32": "float64", "uint32": "float64"})


@on_op("computed in float32 in place of float64", *_ANY, lossy=True)
def in_single_precision(op: Op) -> list[Tensor]:
    return _in_dtypes(op, {"float64": "float32"})


@on_op("computed in int32", "onnx.*", caveat="holds only for integers that fit in 32 bits")
def in_int32(op: Op) -> list[Tensor]:
    require(op.name != "Slice")  # Its ends are often the largest int64.
    return _in_dtypes(op, {"int64": "int32", "uint64": "int32"})


def _in_dtypes(op: Op, changes: Mapping[str, str]) -> list[Tensor]:
    """The op between casts, for each of its type variables that may take the new dtype."""
    facts, schema = info(op.node), schema_of(op.node.op, op.node.opset)
    require(not (facts.tied_to_type or facts.quantizes or op.node.unstable or op.name in ("Cast", "CastLike")))
    operands, dtypes = _with_bounds(op), [dtype for dtype, _ in op.result_types]
    if schema is None:
        require(facts.family != "other")  # Nothing is known of what its dtypes mean.
        cast = [each and each.to(changes.get(each.dtype, each.dtype)) for each in operands]
        dtypes = [changes.get(dtype, dtype) for dtype in dtypes]
    else:
        cast, changed = list(operands), {}
        for position, each in enumerate(operands):
            parameter = parameter_at(schema.inputs, position)
            if each and each.dtype in changes and admits(schema, parameter, changes[each.dtype]):
                cast[position] = each.to(changes[each.dtype])
                changed[parameter.type_str] = changes[each.dtype]
        variables = [parameter_at(schema.outputs, position).type_str for position in range(len(dtypes))]
        dtypes = [changed.get(variable, dtype) for variable, dtype in zip(variables, dtypes, strict=True)]
        if op.name.endswith("Like") or op.name in ("Shape", "Size"):  # They read no values, and may copy the dtype.
            raise Declined
    require(cast != operands)
    results = op.itself(cast, dtypes)
    before = op.result_types[0][0]
    if op.name in _SATURATING and dtype_named(before).kind in "biu" and "64" not in before:
        results[0] = clamp(results[0], *limits(before))
    return results


def _with_bounds(op: Op) -> list[Tensor | None]:
    """The operands. A bound that Clip lacks is the end of its dtype's range, so it must be stated before a cast."""
    if op.name != "Clip" or op.opset < 11 or not (x := op.operands[0]) or not x.is_float:
        return op.operands
    bounds = zip([*op.operands[1:], None, None], limits(x.dtype), strict=False)
    return [x, *(given or x.like(limit) for given, limit in bounds)]


@on_op("written as its definition in the standard", "onnx.*", "ai.onnx.*")
def as_defined(op: Op) -> list[Tensor]:
    require(op.name not in _NAIVELY_DEFINED.split() and not op.node.unstable)
    require(op.name not in ("Gelu", "HardSwish") or op.result_types[0][0] != "float64")  # Their numbers are float32.
    is_tied = info(op.node).tied_to_type or info(op.node).quantizes or op.name == "CastLike"
    wider = {} if is_tied else NARROW_FLOATS
    operands = [each and each.to(wider.get(each.dtype, each.dtype)) for each in op.operands]
    types = [each and helper.make_tensor_type_proto(code_of(dtype_named(each.dtype)), each.shape) for each in operands]
    try:
        function = definition(op.node, types, op.opset)
    except IrrunError:
        raise Declined from None
    if function is None:
        raise Declined
    body = GraphProto(node=function.node)
    results = [op.new_result(index, wider.get(dtype, dtype)) for index, (dtype, _) in enumerate(op.result_types)]
    names = {name: name and f"its_{name}" for name in names_in(body)} | dict.fromkeys(function.input, "")
    names.update((name, each.name) for name, each in zip(function.input, operands, strict=False) if each)
    names.update((name, each.name) for name, each in zip(function.output, results, strict=False))
    rename(body, names)
    require({each.name for each in results} <= {name for node in body.node for name in node.output})
    op.nodes += body.node
    return results


@on_op("replaced by the constant that it gives", "onnx.*")
def as_constant(op: Op) -> list[Tensor]:
    """Where its results are empty, or each of its operands is empty or constant."""
    require(op.name != "Constant" and not op.node.unstable)
    if all(0 in shape and None not in shape for _, shape in op.result_types):
        sources = op.operands[1:] if op.name not in ("NonZero", "Range") else op.operands
        is_fixed = all(each is None or each.value is not None for each in sources)
        shapes = [shape if is_fixed else op.declared_shape(index) for index, (_, shape) in enumerate(op.result_types)]
        return [op.constant(np.zeros(tuple(map(static, shape))), "float32") for shape in shapes]
    require(not op.site.program.missing)
    values: list[Any] = []
    for each in op.operands:
        if each and each.value is None:
            require(0 in each.shape or op.name in ("Shape", "Size"))
            values.append(np.broadcast_to(np.zeros((), dtype_named(each.dtype)), tuple(map(static, each.shape))))
        else:
            values.append(each and each.value)
    return [op.constant(result, result.dtype.name) for result in _results(op, values)]


@on_op("written as a gather of fixed indices", _MOVERS, *_MOVED, one_shape=True)
def as_gather(op: Op) -> list[Tensor]:
    """The engine runs the op on the positions of the elements, from 1. Where it gives 0, the op fills in a zero."""
    require(op.node.attrs.get("reduction", "none") == "none" and not op.node.attrs.get("value"))
    moved = range(len(op.operands))[_MOVED.get(op.name, slice(1))]
    values: list[Any] = []
    sources, start = [], 1
    for position, each in enumerate(op.operands):
        if each and position in moved:
            count = math.prod(map(static, each.shape))
            require(0 < count <= MAX_ELEMENTS)
            values.append(np.arange(start, start + count).reshape(tuple(map(static, each.shape))))
            sources.append(each.flatten())
            start += count
        else:
            require(each is None or (each.value is not None and not op.site.program.missing))
            values.append(each and each.value)
    tables = _results(op, values)
    if all(table.all() for table in tables):
        return [concat(sources, 0).take(table - 1) for table in tables]
    zero = sources[0].like([""] if sources[0].dtype == "object" else [0])
    return [concat([zero, *sources], 0).take(table) for table in tables]


def _results(op: Op, operands: list[Any]) -> list[Any]:
    require(op.node.op in KERNELS)
    require(all(math.prod(size or 1 for size in shape) <= MAX_ELEMENTS for _, shape in op.result_types))
    try:
        return list(evaluated(op.node, operands))
    except Exception:  # The kernel refuses these operands, or needs the rest of the engine for them.
        raise Declined from None
