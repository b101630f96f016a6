"""The inconsistencies that show in the types alone. A run finds the rest, since it checks every result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..._graph.constant import Constant
from ..._graph.model import Node, Value
from ..._graph.types import Dim, OpaqueType, TensorType, Type
from .tree import Spelled

Shape = Sequence[int | Dim]

_SAME_TYPE = """add and atan2 cbrt ceil cosine count_leading_zeros divide exponential exponential_minus_one floor log
log_plus_one logistic maximum minimum multiply negate not or popcnt power remainder reverse round_nearest_afz
round_nearest_even rsqrt shift_left shift_right_arithmetic shift_right_logical sign sine sqrt subtract tan tanh xor"""
_SAME_SHAPE = "abs compare complex convert imag is_finite real"
_BUFFER_VIEW = OpaqueType("!hal.buffer_view")  # A value of this type has that of its tensor, where that is known.


def same(one: Type, other: Type) -> bool:
    if one is other or one == other:
        return True
    if _BUFFER_VIEW in (one, other) and isinstance(other if one == _BUFFER_VIEW else one, TensorType):
        return True
    is_opaque = isinstance(one, OpaqueType) and isinstance(other, OpaqueType)
    return is_opaque and _bare(str(one)) == _bare(str(other))


def returned(name: str, values: Sequence[Spelled | None], declared: Sequence[Spelled]) -> list[Any]:
    """Check a function's results against its type. Each problem comes with its result's position, if any."""
    if len(values) != len(declared):
        return [f"It returns {len(values)} value(s), but @{name} declares {len(declared)}."]
    return [
        (index, f"It is returned as {value.text}, but the signature of @{name} has {expected.text} for result {index}.")
        for index, (value, expected) in enumerate(zip(values, declared, strict=True))
        if value is not None and not same(value.type, expected.type)
    ]


def problems(node: Node) -> list[str]:
    dialect, _, kind = node.op.partition(".")
    if kind == "call" and node.regions:
        callee = node.regions[0]
        found = _differences(node.inputs, callee.inputs, "operand", f"@{callee.name} takes")
        return [*found, *_differences(node.outputs, callee.outputs, "result", f"@{callee.name} returns")]
    if dialect not in ("stablehlo", "mhlo"):
        return []
    if kind == "while" and len(node.regions) == 2:
        return list(_differences(node.outputs, node.regions[1].outputs, "result", "the body returns"))
    if kind in ("if", "case"):
        each = (_differences(node.outputs, branch.outputs, "result", "a branch returns") for branch in node.regions)
        return [problem for found in each for problem in found]
    if kind not in _RULES or not node.outputs:
        return []
    types = [value.type for value in (*node.inputs, *node.outputs) if isinstance(value.type, TensorType)]
    if len(types) != len(node.inputs) + len(node.outputs):
        return []
    try:
        problem = _RULES[kind](types[: len(node.inputs)], types[len(node.inputs)], node.attrs)
    except (KeyError, IndexError, TypeError, ValueError, ZeroDivisionError):
        problem = "Its attributes are missing, or do not fit its operands."
    return [problem] if problem else []


def _bare(text: str) -> str:
    """Inside another torch type, `!torch.` may be left out."""
    return "".join(text.replace("!torch.", "").split())


def _differences(ours: Sequence[Value], theirs: Sequence[Value], what: str, whose: str) -> Iterator[str]:
    if len(ours) != len(theirs):
        yield f"It has {len(ours)} {what}(s), but {whose} {len(theirs)}."
        return
    for index, (one, other) in enumerate(zip(ours, theirs, strict=True)):
        a, b = one.type, other.type
        if (
            a is not b
            and isinstance(a, TensorType)
            and isinstance(b, TensorType)
            and (a.dtype != b.dtype or not _fit(a.shape, b.shape))
        ):
            yield f"Its {what} {index} is {a}, but {whose} {b}."


def _fit(one: Shape, other: Shape) -> bool:
    return tuple(one) == tuple(other) or (
        len(one) == len(other)
        and all(a == b or isinstance(a, Dim) or isinstance(b, Dim) for a, b in zip(one, other, strict=True))
    )


def _gives(shape: Shape, result: TensorType) -> str | None:
    if _fit(shape, result.shape):
        return None
    return f"Its operands give the shape [{', '.join(map(str, shape))}], but it declares {result}."


def _elementwise(operands: Sequence[TensorType], result: TensorType, same_dtype: bool) -> str | None:
    for operand in operands:
        if operand is result:
            continue
        is_plain = same_dtype and not (operand.quantization or result.quantization)
        if not _fit(operand.shape, result.shape) or (is_plain and operand.dtype != result.dtype):
            return f"An operand is {operand} and the result {result}, but the op neither broadcasts nor converts."
    return None


def _constant(_: Any, result: TensorType, attrs: Any) -> str | None:
    value = attrs["value"]
    if isinstance(value, Constant) and (value.type.dtype, value.type.shape) != (result.dtype, result.shape):
        return f"Its value is {value.type}, but it declares {result}."
    return None


def _reshape(operands: Sequence[TensorType], result: TensorType, _: Any) -> str | None:
    if operands[0].is_dynamic or result.is_dynamic:
        return None
    before, after = (math.prod(map(int, map(str, each.shape))) for each in (operands[0], result))
    return None if before == after else f"It reshapes {before} element(s) into {after}."


def _broadcast_in_dim(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    for size, axis in zip(operands[0].shape, attrs["broadcast_dimensions"], strict=True):
        if size != 1 and not _fit([size], [result.shape[axis]]):
            return f"It cannot broadcast a size of {size} to the {result.shape[axis]} of dimension {axis}."
    return None


def _transpose(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    if sorted(attrs["permutation"]) != list(range(len(operands[0].shape))):
        return f"{list(attrs['permutation'])} is no permutation of the dimensions of {operands[0]}."
    return _gives([operands[0].shape[axis] for axis in attrs["permutation"]], result)


def _slice(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    ranges = list(zip(operands[0].shape, attrs["start_indices"], attrs["limit_indices"], attrs["strides"], strict=True))
    for size, start, limit, _ in ranges:
        if not 0 <= start <= limit or (isinstance(size, int) and limit > size):
            return f"The range {start}:{limit} does not lie within a size of {size}."
    return _gives([-((start - limit) // stride) for _, start, limit, stride in ranges], result)


def _concatenate(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    axis = attrs["dimension"]
    sizes: Any = [operand.shape[axis] for operand in operands]
    total = sum(sizes) if all(isinstance(size, int) for size in sizes) else Dim()
    shapes = ([*operand.shape[:axis], total, *operand.shape[axis + 1 :]] for operand in operands)
    return next(filter(None, (_gives(shape, result) for shape in shapes)), None)


def _reduce(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    return _gives([size for axis, size in enumerate(operands[0].shape) if axis not in attrs["dimensions"]], result)


def _dot_general(operands: Sequence[TensorType], result: TensorType, attrs: Any) -> str | None:
    paired, free = [], []
    for side, operand in zip(("lhs", "rhs"), operands, strict=True):
        axes = [*attrs.get(f"{side}_batching_dimensions", ()), *attrs.get(f"{side}_contracting_dimensions", ())]
        paired.append([operand.shape[axis] for axis in axes])
        free += [size for axis, size in enumerate(operand.shape) if axis not in axes]
    if not _fit(*paired):
        return f"The batching and contracting sizes of {operands[0]} and {operands[1]} differ."
    return _gives(paired[0][: len(attrs.get("lhs_batching_dimensions", ()))] + free, result)


_RULES: dict[str, Callable[[Sequence[TensorType], TensorType, Any], str | None]] = {
    **dict.fromkeys(_SAME_TYPE.split(), lambda operands, result, _: _elementwise(operands, result, True)),
    **dict.fromkeys(_SAME_SHAPE.split(), lambda operands, result, _: _elementwise(operands, result, False)),
    "broadcast_in_dim": _broadcast_in_dim,
    "concatenate": _concatenate,
    "constant": _constant,
    "dot_general": _dot_general,
    "reduce": _reduce,
    "reshape": _reshape,
    "slice": _slice,
    "transpose": _transpose,
}
