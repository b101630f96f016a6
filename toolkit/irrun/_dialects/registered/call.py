"""Run a registered kernel. Nothing that it does is taken on trust: its values decide whether a compiler is blamed."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np

from ..._graph.model import Node, Value
from ..._graph.storage import NeedsHost, Tensor, as_tensor
from ..._graph.types import ScalarType, TensorType, TupleType, Type, UnrankedType, is_float, is_narrow
from ..._support.errors import IrrunError, RunError, summarize
from ..executor import Context
from ..registry import NAMESPACE
from ..results import as_declared, widen
from ..torch_mlir.declared import as_meant
from .arguments import Arguments, for_call
from .table import Function, label


@np.errstate(all="ignore")
def call(kernel: Function, arguments: Arguments, node: Node, operands: Sequence[Any], context: Context) -> list[Any]:
    """The node's results. The kernel gives those, then the new value of each other operand that the op writes."""
    returned = {operand for _, operand in node.aliases}
    written = [index for index in node.writes if index not in returned]
    wanted = (*node.outputs, *(node.inputs[index] for index in written))
    try:
        args, keywords = for_call(arguments, kernel, node, operands, context)
        results = _one_for_each(_guarded(kernel, args, keywords, node.is_view), wanted)
        results = _checked(replace(node, outputs=wanted), _rounded(results, wanted, operands))
    except (RunError, NeedsHost):  # From a region, or from the GPU.
        raise
    except IrrunError as error:
        raise IrrunError(f"The kernel {label(kernel)}, on {node.name}, {error}") from error.__cause__
    for index, result in zip(written, results[len(node.outputs) :], strict=True):
        operands[index][...] = result
    return results[: len(node.outputs)]


def _guarded(kernel: Function, args: list[Any], keywords: dict[str, Any], is_view: bool) -> Any:
    """It works on copies, since a read-only flag does not stop torch or C. Only a view needs the storage itself."""
    originals = args, keywords
    given = _mapped(_read_only if is_view else lambda array: widen(array).copy(), originals)
    before = list(_tensors(given))
    try:
        result = kernel(NAMESPACE.get(), *given[0], **given[1])
    except (RunError, NeedsHost):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:2]
        place = "".join(f" in line {frame.lineno} of {_file(frame.filename)}" for frame in frames)
        raise IrrunError(f"failed{place}: {summarize(error)}") from error
    if is_view:
        return result
    for original, after in zip(_tensors(originals), before, strict=True):
        if original.shape != after.shape or _bytes(widen(original)) != _bytes(after):
            raise IrrunError("wrote to an operand. It must leave them as they are, and return new arrays.")
    return _mapped(lambda array: as_tensor(array).copy(), result)  # It may fill the same buffer at its next call.


def _bytes(tensor: Any) -> bytes:
    return (tensor if isinstance(tensor, np.ndarray) else tensor.device.fetch(tensor)).tobytes()


def _one_for_each(result: Any, wanted: Sequence[Value]) -> list[Any]:
    if len(wanted) == 1:
        (type,) = (value.type for value in wanted)
        if isinstance(type, TupleType):
            return [tuple(result) if isinstance(result, list | tuple) else (result,)]
        if not isinstance(result, tuple) and not (result is None and _is_numeric(type)):
            return [result]
    results = list(result) if isinstance(result, tuple | list) else [] if result is None else [result]
    if len(results) != len(wanted):
        raise IrrunError(f"returned {len(results)} result(s) where the op has {len(wanted)}.")
    return results


def _rounded(results: list[Any], wanted: Sequence[Value], operands: Sequence[Any]) -> list[Any]:
    """Where the program declares no dtype, an op on one narrow float type is taken to give that type."""
    floats = {each.dtype for each in _tensors(operands) if is_float(each.dtype)}
    if len(floats) != 1 or not is_narrow(dtype := floats.pop()):
        return results
    return [
        result.astype(dtype)
        if getattr(result, "dtype", "") == "float32" and not getattr(value.type, "dtype", "")
        else result
        for value, result in zip(wanted, results, strict=True)
    ]


def _checked(node: Node, results: list[Any]) -> list[Any]:
    for value, result in zip(node.outputs, results, strict=True):
        if _is_numeric(value.type) and not isinstance(result, Tensor | np.generic | int | float | complex):
            kind = f"{type(result).__module__}.{type(result).__name__}".removeprefix("builtins.")
            raise IrrunError(f"returned a {kind} where the op has an array of xp.")
    try:
        return as_declared(as_meant(node, results), results)
    except (IrrunError, TypeError, ValueError) as error:
        raise IrrunError(f"returned the wrong type. {error}") from None


def _is_numeric(type: Type) -> bool:
    return isinstance(type, TensorType | ScalarType) or (isinstance(type, UnrankedType) and bool(type.dtype))


def _file(path: str) -> str:
    """A notebook cell's file has only a number or a hash for a name."""
    return "its cell" if "ipykernel_" in path or path.startswith("<ipython") else PurePath(path).name


def _read_only(array: np.ndarray) -> np.ndarray:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _mapped(change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return (tuple if isinstance(value, tuple) else list)(_mapped(change, item) for item in value)
    return change(value) if isinstance(value, Tensor) else value


def _tensors(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
    elif isinstance(value, Tensor):
        yield value
