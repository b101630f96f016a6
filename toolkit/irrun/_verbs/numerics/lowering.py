"""A run at another precision.

The engine computes a narrow op in float32 and rounds once. So values can stay in their declared types, rounded to what
the narrow one holds: no op needs a kernel for the new type, and a weight is rounded only while an op reads it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Executor, How
from ..._engine.retype import with_types
from ..._graph.bodies import rebuilt
from ..._graph.constant import Constant
from ..._graph.model import Function, Node, Token, map_attribute
from ..._graph.ops import info
from ..._graph.program import Program, arguments_of, derive, with_fixed_arguments
from ..._graph.types import TensorType, TupleType, Type, UnrankedType, dtype_named, finfo
from ..._support.errors import IrrunError
from . import ops

HALVES = ("float16", "bfloat16")
_SPELLINGS = {"f16": "float16", "fp16": "float16", "half": "float16", "bf16": "bfloat16", "f32": "float32"}
_ONNX_HALVES, _ONNX_FLOAT = (10, 16), 1
_SIZED_BY_FLOATS = ("onnx.Resize", "onnx.Upsample")  # Their scales are float32 in a model of any precision.


def precision(dtype: Any, allowed: Sequence[str]) -> np.dtype:
    """From a name, or a dtype of NumPy, JAX or torch."""
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if (name := _SPELLINGS.get(name, name)) not in allowed:
        raise IrrunError(f"dtype must be {' or '.join(allowed)}, not {name!r}.")
    return dtype_named(name)


def largest(dtype: np.dtype) -> float:
    return float(finfo(dtype).max)


def rounded(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`finfo.min` and `finfo.max` become those of `dtype`, as they would in a model that was written for it."""
    if array.dtype.kind != "f" or array.dtype.itemsize <= dtype.itemsize:
        return array
    with np.errstate(all="ignore"):
        result = array.astype(dtype).astype(array.dtype)
        if np.isinf(result).any():
            extreme = np.abs(array) == largest(array.dtype)
            result[extreme] = np.copysign(largest(dtype), array[extreme])
    return result


def exceeds(array: np.ndarray, dtype: np.dtype) -> bool:
    """Whether some finite element is beyond the range of `dtype`."""
    if array.dtype.kind != "f" or array.dtype.itemsize <= dtype.itemsize or not array.size:
        return False
    limit = largest(dtype)
    if -limit <= array.min() and array.max() <= limit:
        return False
    return bool(((np.abs(array) > limit) & np.isfinite(array)).any())


def data_operands(node: Node, operands: Sequence[Any]) -> int:
    """How many of the first operands take the precision of the run."""
    return 1 if node.op in _SIZED_BY_FLOATS else len(operands)


def rounds_results(node: Node, operands: Sequence[Any]) -> bool:
    """Whether `Lowered` rounds all that the op gives."""
    return not (node.role == "constant" or ops.holds_steps(node) or ops.moves_data(node, operands))


@dataclass
class Lowered:
    """Every float op in `dtype`. What is only moved about is rounded by the op that computes with it."""

    engine: Executor
    dtype: np.dtype

    @property
    def name(self) -> str:
        return f"{self.engine.name}, in {self.dtype.name},"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node.role == "constant" or ops.holds_steps(node):
            return self.engine(node, operands, context)
        moves = ops.moves_data(node, operands)
        written = [operands[index] for index in node.writes]

        def lower(array: np.ndarray) -> np.ndarray:
            if moves and (any(np.may_share_memory(array, each) for each in kept) or not exceeds(array, self.dtype)):
                return array
            if any(array is each for each in written):
                array[...] = rounded(array, self.dtype)
                return array
            return rounded(array, self.dtype)

        kept = [] if written else ops.floats(operands)  # A view must stay a view.
        count = 0 if moves else data_operands(node, operands)
        results, how = self.engine(node, [*ops.mapped(lower, list(operands[:count])), *operands[count:]], context)
        return ops.mapped(lower, list(results)), how


def widened(program: Program) -> tuple[Program, dict[Node, Node]]:
    """With float32 for float16 and bfloat16, and for each of its nodes the original. Its inputs are settled."""
    program = with_fixed_arguments(program)
    wide = with_types(program, lambda value: _wide(value.type))
    pairs = list(zip(program.entry.walk(), wide.entry.walk(), strict=True))
    if wide is program or any(_reads_bits(old) and old is not new for old, new in pairs):
        return program, {}

    def with_attributes(function: Function) -> Function:
        return replace(function, nodes=tuple(replace(node, attrs=_attributes(node)) for node in function.nodes))

    entry = rebuilt(wide.entry, with_attributes)
    constants = {value.name: ops.mapped(_float32, program.constants[value.name]) for value in entry.captures}
    wide = derive(wide, entry=entry, constants=constants, args=ops.mapped(_float32, arguments_of(program)))
    return wide, dict(zip(entry.walk(), program.entry.walk(), strict=True))


def widened_arguments(wide: Program, original: Program) -> list[Any]:
    """The arguments of `original`, for the program that `widened` made of it."""
    pairs = zip(wide.entry.inputs, original.entry.inputs, arguments_of(original), strict=True)
    return [given if new.type == old.type else ops.mapped(_float32, given) for new, old, given in pairs]


def _reads_bits(node: Node) -> bool:
    return info(node).name == "bitcast"


def _wide(type: Type) -> Type:
    if isinstance(type, TupleType):
        return TupleType(tuple(map(_wide, type.items)))
    if isinstance(type, TensorType | UnrankedType) and type.dtype in HALVES:
        return replace(type, dtype="float32")
    return type


def _float32(array: np.ndarray) -> np.ndarray:
    return array.astype(np.float32) if array.dtype.name in HALVES else array


def _attributes(node: Node) -> dict[str, Any]:
    def leaf(item: Any) -> Any:
        if isinstance(item, Token) and item.kind == "dtype" and item.name in HALVES:
            return Token("dtype", "float32")
        if isinstance(item, Constant) and item.type.dtype in HALVES:
            return Constant(replace(item.type, dtype="float32"), lambda: _float32(item.array))
        return item

    attrs = {name: map_attribute(value, leaf) for name, value in node.attrs.items()}
    if node.op.startswith("onnx."):
        attrs |= {name: _ONNX_FLOAT for name in ("to", "dtype", "output_dtype") if attrs.get(name) in _ONNX_HALVES}
    return attrs
