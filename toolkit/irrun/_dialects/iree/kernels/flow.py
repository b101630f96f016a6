"""Dispatches, globals, and the boundary to the runtime. A buffer view is its tensor, and a fence or device is None."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...._graph.model import Node
from ...._graph.types import TensorType, Type, is_integer
from ...._support.errors import IrrunError
from ...executor import Context
from ...linalg.kernels.tensor import Sizes, reshaped, shape_of, window
from ...registry import Array, Namespace, NotCovered, kernel
from ...stablehlo.kernels.constraints import element_type
from ...stablehlo.kernels.elements import from_bits, to_bits, width_of


@kernel("flow.tensor.constant", "flow.tensor.dynamic_constant", widen=False)
def constant(xp: Namespace, *, value: Any) -> Array:
    if not isinstance(value, np.ndarray):
        raise NotCovered("The text does not hold its value.")
    return value


@kernel("util.optimization_barrier", "util.assume.int", widen=False)
def barrier(xp: Namespace, *operands: Any) -> list[Any]:
    return list(operands)


@kernel("flow.tensor.tie_shape", "flow.dispatch.tie_shape", widen=False)
def tie_shape(xp: Namespace, tensor: Array, *sizes: Array, result_type: Type, result_dims: Sizes = ()) -> Array:
    if (shape := shape_of(result_type, sizes or result_dims)) != tensor.shape:
        raise IrrunError(f"It ties the shape {list(shape)} to a tensor of {list(tensor.shape)}.")
    return tensor


@kernel("flow.tensor.clone", "flow.tensor.transfer", "flow.tensor.barrier", "hal.tensor.alias", widen=False)
@kernel("iree_tensor_ext.compute_barrier.start", "iree_tensor_ext.compute_barrier.end", widen=False)
@kernel("flow.dispatch.workload.ordinal", "iree_tensor_ext.dispatch.workload.ordinal", widen=False)
@kernel("util.global.load.indirect", widen=False)
def identity(xp: Namespace, operand: Any, *sizes: Any) -> Any:
    return operand


@kernel("flow.tensor.reshape", widen=False)
def reshape(xp: Namespace, source: Array, *, result_type: Type, result_dims: Sizes = ()) -> Array:
    return reshaped(source, shape_of(result_type, result_dims))


@kernel("flow.tensor.bitcast", "iree_tensor_ext.bitcast", widen=False)
def bitcast(xp: Namespace, source: Array, *, result_type: Type, result_dims: Sizes = ()) -> Array:
    """Elements of under a byte are packed, with the first in the lowest bits."""
    dtype, flat = element_type(result_type), np.ascontiguousarray(source).reshape(-1, 1).view(np.uint8)
    bits = np.unpackbits(flat, axis=1, count=width_of(source.dtype), bitorder="little").reshape(-1, width_of(dtype))
    elements = np.packbits(bits, axis=1, bitorder="little").view(dtype)
    return reshaped(elements, shape_of(result_type, result_dims))


@kernel("flow.tensor.slice", widen=False)
def slice_(xp: Namespace, source: Array, *places: Array) -> Array:
    return source[window(source.shape, places[: source.ndim], places[source.ndim :])]


@kernel("flow.tensor.update", widen=False)
def update(xp: Namespace, part: Array, target: Array, *offsets: Array) -> Array:
    result = target.copy()
    result[window(target.shape, offsets, part.shape)] = part
    return result


@kernel("flow.dispatch.region", widen=False)
def region(xp: Namespace, *restated: Array, context: Context) -> list[Any]:
    return context.regions[0]()


@kernel("flow.dispatch", "flow.dispatch.workgroups", widen=False)
def dispatch(
    xp: Namespace, *args: Any, tied_operands: Sequence[int] = (), result_dims: Sizes = (), node: Node, context: Context
) -> list[Any]:
    """The function takes the arguments and then each result that is tied to none, and gives those that it may write."""
    function, given, places, sizes = node.regions[0], list(args), [], list(result_dims)
    for index, value in enumerate(node.outputs):
        count = sum(not isinstance(size, int) for size in getattr(value.type, "shape", ()))
        own, sizes, tied = sizes[:count], sizes[count:], tied_operands[index] if index < len(tied_operands) else -1
        places.append(len(given) if tied < 0 else tied)
        if tied < 0:
            given.append(context.uninitialised(shape_of(value.type, own), element_type(value.type)))
    if len(given) != len(function.inputs):
        raise IrrunError(f"Its function takes {len(function.inputs)} argument(s), and is given {len(given)}.")
    results = context.regions[0](*map(_as_bound, given, (value.type for value in function.inputs)))
    written = dict(zip(node.attrs["written"], results, strict=True))
    return [_as_bound(written.get(at, given[at]), each.type) for at, each in zip(places, node.outputs, strict=True)]


def _as_bound(tensor: Any, type: Type) -> Any:
    """A dispatch sees memory, so its function may give a tensor another shape."""
    if isinstance(type, TensorType) and not type.is_dynamic and tensor.shape != type.shape:
        return reshaped(tensor, type.shape)
    return tensor


@kernel("util.global.load", "util.global.address", widen=False)
def load(xp: Namespace, *, symbol: Sequence[str], value: Any = None, node: Node, context: Context) -> Any:
    """The reader has found its value, or the initializer that stores that."""
    if not node.regions:
        return value
    stored = [each.attrs["symbol"] for each in node.regions[0].nodes if each.op == "util.global.store"]
    return context.regions[0]()[stored.index(symbol)]


@kernel("util.global.store", widen=False)
def store(xp: Namespace, value: Any) -> None:
    """What an initializer stores is its result. A load of any other global that is stored to does not run."""


@kernel("hal.tensor.import", widen=False)
def import_(xp: Namespace, view: Any, *others: Any, result_type: Type) -> Array:
    """Its integers lose their sign."""
    if not isinstance(view, np.ndarray):
        raise IrrunError("It is given no tensor for its buffer view.")
    dtype = element_type(result_type)
    return from_bits(np, to_bits(view), dtype) if is_integer(dtype) and view.itemsize == dtype.itemsize else view


@kernel("hal.tensor.export", widen=False)
def export(xp: Namespace, tensor: Array, *others: Any) -> Array:
    return tensor


@kernel("hal.tensor.barrier", widen=False)
def tensor_barrier(xp: Namespace, *operands: Any, join: Sequence[Array] = ()) -> list[Array]:
    return list(join or operands[:-1])


@kernel("hal.buffer_view.dim", widen=False)
def view_dim(xp: Namespace, view: Array, *, list: Sequence[int] = (), index: int = 0) -> Array:
    return np.asarray(view.shape[list[0] if list else index], np.int64)


@kernel("util.null", "hal.devices.get", "hal.fence.create", "hal.fence.signal", widen=False)
def nothing(xp: Namespace, *operands: Any, node: Node) -> list[None]:
    return [None] * len(node.outputs)


@kernel("hal.fence.await", widen=False)
def await_(xp: Namespace, *operands: Any) -> Array:
    """All work is done by the time that it is waited for, so the status is that of success."""
    return np.zeros((), np.int32)
