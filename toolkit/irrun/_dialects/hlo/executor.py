"""Run one HLO node. Most go to a StableHLO kernel; the functions here are for what HLO does in its own way."""

from __future__ import annotations

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.memory import require_room
from ..._graph.model import Node, Value, map_attribute
from ..._graph.storage import as_tensor
from ..._graph.types import TensorType, TupleType, Type, dtype_named, iinfo, is_integer, leaves
from ..._support.errors import IrrunError
from ..executor import Context, How
from ..registry import NoKernel
from ..results import widen
from ..stablehlo import executor as stablehlo
from ..stablehlo.formulas import untupled
from . import bounds, layouts
from .attributes import TRANSLATIONS, Attrs

# A handler gives the instruction's one result, which may be a tuple.
Handler = Callable[[Node, Sequence[Any], Context], Any]
_HANDLERS: dict[str, Handler] = {}
_CONFIG_ENTRY = re.compile(r"""(\w++)"?\s*+[=:]\s*+(-?\d{1,18}|true|false)(?![\w.])""")


def execute(node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
    if len(node.outputs) == 1 and node.outputs[0].name == node.name:
        return [_compute(node, operands, context)], "kernel"
    whole = Value(node.name, TupleType(tuple(value.type for value in node.outputs)))  # The entry's ROOT.
    return list(leaves([_compute(replace(node, outputs=(whole,)), operands, context)])), "kernel"


def has_kernel(name: str) -> bool:
    dialect, _, opcode = name.partition(".")
    return name in ("TopK", "PadToStatic", "SliceToDynamic") or (
        dialect == "hlo" and opcode in _HANDLERS | TRANSLATIONS
    )


def _compute(node: Node, operands: Sequence[Any], context: Context) -> Any:
    opcode = node.op.removeprefix("hlo.")
    if opcode in _HANDLERS:
        return _HANDLERS[opcode](node, operands, context)
    if opcode in TRANSLATIONS:
        return _translated(node, operands, context)
    if opcode.endswith("-start"):
        return _start(node, operands, context)
    if opcode.endswith(("-update", "-done")) and len(operands) == 1 and isinstance(operands[0], tuple):
        return operands[0][1] if opcode.endswith("-done") else operands[0]
    raise NoKernel(f"It has no kernel for {node.op}.")


def _translated(node: Node, operands: Sequence[Any], context: Context, **attrs: Any) -> Any:
    op, translate = TRANSLATIONS[node.op.removeprefix("hlo.")]
    return _as_stablehlo(op, {**translate(node.attrs), **attrs}, node, operands, context)


def _as_stablehlo(op: str, attrs: Attrs, node: Node, operands: Sequence[Any], context: Context) -> Any:
    """Where HLO has a tuple, StableHLO has several results."""
    type, outputs = node.outputs[0].type, node.outputs
    if is_tuple := isinstance(type, TupleType) and op != "while":
        outputs = tuple(Value(f"{node.name}#{index}", item) for index, item in enumerate(_items(type)))
    twin, operands = bounds.adjusted(replace(node, op=f"stablehlo.{op}", attrs=attrs, outputs=outputs), operands)
    results, _ = stablehlo.execute(twin, operands, context)
    return tuple(results) if is_tuple or len(results) != 1 else results[0]


def _items(type: Type) -> tuple[Type, ...]:
    return type.items if isinstance(type, TupleType) else (type,)


def _handles(*opcodes: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(opcodes, handler))
        return handler

    return register


@_handles("constant")
def _constant(node: Node, operands: Sequence[Any], context: Context) -> Any:
    if node.attrs["value"] is None and str(node.outputs[0].type) != "token[]":
        raise IrrunError(f"It cannot hold values of type {node.outputs[0].type}.")
    return map_attribute(node.attrs["value"], lambda leaf: leaf.array if isinstance(leaf, Constant) else leaf)


@_handles("tuple")
def _tuple(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return tuple(operands)


@_handles("get-tuple-element")
def _get_tuple_element(node: Node, operands: Sequence[Any], context: Context) -> Any:
    (operand,), index = operands, node.attrs["index"]
    if not isinstance(operand, tuple) or index not in range(len(operand)):
        raise IrrunError(f"Its operand has no element {index}.")
    return operand[index]


@_handles("tuple-select")
def _tuple_select(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return operands[1 if operands[0] else 2]


@_handles("copy", "domain", "opt-barrier", "add-dependency")
def _identity(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return operands[0]


@_handles("bitcast")
def _bitcast(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return layouts.bitcast(operands[0], node.attrs["operand_layout"], node.outputs[0].type, node.attrs["result_layout"])


@_handles("call", "fusion", "async")
def _call(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return _run_region(0, node, operands, context)


def _run_region(index: int, node: Node, operands: Sequence[Any], context: Context) -> Any:
    if (taken := len(node.regions[index].inputs)) != len(operands):
        raise IrrunError(f"{node.regions[index].name} takes {taken} parameter(s), but is given {len(operands)}.")
    (result,) = context.regions[index](*operands)
    return result


@_handles("conditional")
def _conditional(node: Node, operands: Sequence[Any], context: Context) -> Any:
    selector, *arguments = operands
    if len(arguments) != len(node.regions) or selector.shape or selector.dtype.name not in ("bool", "int32"):
        raise IrrunError("It takes a pred[] or an s32[], and then one operand for each branch.")
    index = int(not selector) if selector.dtype == bool else int(selector)
    index = index if 0 <= index < len(arguments) else len(arguments) - 1
    return _run_region(index, node, [arguments[index]], context)


@_handles("map")
def _map(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return _translated(node, operands, context, dimensions=tuple(range(operands[0].ndim)))


@_handles("scan")
def _scan(node: Node, operands: Sequence[Any], context: Context) -> Any:
    (body,) = context.regions
    return _translated(node, operands, replace(context, regions=(lambda *args: untupled(body(*args)),)))


@_handles("dynamic-slice", "dynamic-update-slice")
def _dynamic_slice(node: Node, operands: Sequence[Any], context: Context) -> Any:
    """The start indices may also come as one vector."""
    if len(operands) == (2 if node.op == "hlo.dynamic-slice" else 3) and operands[-1].ndim == 1:
        operands = [*operands[:-1], *map(as_tensor, operands[-1])]
    return _translated(node, operands, context)


@_handles("dynamic-reshape")
def _dynamic_reshape(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return _translated(node, [operands[0], np.array(list(map(int, operands[1:])), np.int64)], context)


@_handles("rng")
def _rng(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return _translated(node, [*operands, np.array(bounds.at_bounds(node.outputs[0].type).shape, np.int64)], context)


@_handles("rng-get-and-update-state")
def _rng_state(node: Node, operands: Sequence[Any], context: Context) -> Any:
    """XLA's is a counter that starts anywhere. This one is seeded, and differs from one execution to the next."""
    return np.random.default_rng([zlib.crc32(node.name.encode()), *context.path]).integers(0, 2**64, 2, np.uint64)


@_handles("stochastic-convert")
def _stochastic_convert(node: Node, operands: Sequence[Any], context: Context) -> Any:
    """Away from zero where the random bits, read as a fraction, are below the operand's own fraction."""
    (operand, random), dtype = operands, dtype_named(getattr(node.outputs[0].type, "dtype", "object"))
    if not is_integer(dtype) or dtype.itemsize > 4 or random.dtype.kind != "u" or random.shape != operand.shape:
        raise IrrunError("Only conversion to integers of up to 32 bits is covered, with unsigned random bits.")
    wide = np.nan_to_num(widen(operand).astype(np.float64))
    fraction, whole = np.modf(np.abs(wide))
    rounded = np.copysign(whole + (random < np.ldexp(fraction, 8 * random.itemsize).astype(np.uint64)), wide)
    return np.clip(rounded, iinfo(dtype).min, iinfo(dtype).max).astype(dtype)


@_handles("copy-start")
def _copy_start(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return operands[0], operands[0], *map(_blank, _items(node.outputs[0].type)[2:])


@_handles("copy-done")
def _copy_done(node: Node, operands: Sequence[Any], context: Context) -> Any:
    return _get_tuple_element(replace(node, attrs={"index": 0}), operands, context)


def _start(node: Node, operands: Sequence[Any], context: Context) -> Any:
    """An asynchronous op runs at once. It gives its operands, its result, and whatever state a backend keeps."""
    items = _items(node.outputs[0].type)
    inner = replace(node, op=node.op.removesuffix("-start"), outputs=(Value(node.name, items[min(1, len(items) - 1)]),))
    result = _compute(inner, operands, context)
    return tuple(operands) if isinstance(items[0], TupleType) else operands[0], result, *map(_blank, items[2:])


def _blank(type: Any) -> Any:
    if isinstance(type, TupleType):
        return tuple(map(_blank, type.items))
    if not isinstance(type, TensorType):
        return None
    require_room(static := bounds.at_bounds(type))
    return np.zeros(static.shape, dtype_named(type.dtype))


@_handles("custom-call")
def _custom_call(node: Node, operands: Sequence[Any], context: Context) -> Any:
    target = node.attrs.get("custom_call_target", "")
    first: Any = _items(node.outputs[0].type)[:1]
    if target == "TopK":
        return _as_stablehlo("topk", {"k": first[0].shape[-1]}, node, operands, context)
    if target == "PadToStatic":
        padded = _blank(first[0])
        padded[tuple(map(slice, operands[0].shape))] = operands[0]
        return padded, *(np.array(size, np.int32) for size in operands[0].shape)
    if target == "SliceToDynamic":
        if not all(0 <= size <= bound for size, bound in zip(operands[1:], operands[0].shape, strict=True)):
            raise IrrunError(f"The sizes {list(map(int, operands[1:]))} are outside the bounds.")
        return operands[0][tuple(slice(int(size)) for size in operands[1:])]
    attrs = {"call_target_name": target, "backend_config": config_of(node)}
    return _as_stablehlo("custom_call", attrs, node, operands, context)


def config_of(node: Node) -> dict[str, Any]:
    """Those of a custom call's options that are integers or booleans."""
    entries = _CONFIG_ENTRY.findall(str(node.attrs.get("backend_config", "")))
    return {key: value == "true" if value.isalpha() else int(value) for key, value in entries}
