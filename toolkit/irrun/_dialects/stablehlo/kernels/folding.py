"""Folding many elements into one with a region: what reductions, windows and scatters share.

The spec leaves the order open. A short fold goes from left to right and rounds after each element, as the region is
written. A long sum or product is accumulated in double precision instead, where the region's own would stall.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ...._graph.copies import copy_for_update
from ...._graph.types import is_float, is_inexact, is_narrow
from ...registry import Array, Namespace
from .constraints import require, require_same

if TYPE_CHECKING:
    from ..bodies import Body

SHORT = 32

Prepare = Callable[[Array], Array]
Fold = Callable[[Any, Prepare], Array]  # Folds prepared elements with a ufunc.

_BITWISE = {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
_ROUNDING = ("add", "multiply")


def inputs_and_inits(body: Body, operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    count = len(operands) // 2
    require(count and len(operands) == 2 * count, "It needs an initial value for each input.")
    require(all(init.ndim == 0 for init in operands[count:]), "The initial values must be scalars.")
    require_same("The inputs' shapes", [each.shape for each in operands[:count]])
    return body.promoted(operands[:count]), body.promoted(operands[count:])


def has_ufunc(body: Body, dtype: np.dtype, length: int) -> bool:
    """Whether `with_ufunc` is the way to fold `length` elements."""
    if body.combiner in _ROUNDING and is_inexact(dtype):
        return length > SHORT
    if body.combiner in ("maximum", "minimum") and is_float(dtype):
        return True
    return body.combiner not in (None, "second") and dtype.kind in "biu"


def with_ufunc(xp: Namespace, body: Body, dtype: np.dtype, fold: Fold) -> Array:
    name = str(body.combiner)
    wide = np.dtype("float32") if is_narrow(dtype) else dtype
    if name in _ROUNDING and is_inexact(dtype):
        wide = np.result_type(wide, "float64")
    result = fold(getattr(xp, _BITWISE.get(name, name)), lambda x: x.astype(wide, copy=False))
    if name not in _ROUNDING and is_float(dtype) and (result == 0).any():  # NumPy takes either of two zeros.
        negative = fold(xp.logical_and if name == "maximum" else xp.logical_or, lambda x: xp.signbit(x.astype(wide)))
        result = xp.where(result == 0, xp.where(negative, -0.0, 0.0), result)
    return xp.asarray(result).astype(dtype, copy=False)


def in_order(body: Body, totals: list[Array], elements: Iterable[Sequence[Array]]) -> list[Array]:
    for element in elements:
        totals = body.each(*totals, *element)
    return totals


def along_last_axis(xp: Namespace, body: Body, inputs: list[Array], inits: list[Array]) -> list[Array]:
    """With any region. Neighbours are paired until few are left, which keeps the operands in their order."""
    if inputs[0].shape[-1] > SHORT:
        while (length := inputs[0].shape[-1]) > 1:
            even = length - length % 2
            pairs = body.each(*(each[..., 0:even:2] for each in inputs), *(each[..., 1:even:2] for each in inputs))
            inputs = [xp.concatenate([pair, each[..., even:]], -1) for pair, each in zip(pairs, inputs, strict=True)]
    *shape, length = inputs[0].shape
    totals = [xp.broadcast_to(init, shape) for init in inits]
    return in_order(body, totals, ([each[..., position] for each in inputs] for position in range(length)))


def at_positions(
    xp: Namespace, body: Body, inputs: Sequence[Array], positions: Array, updates: Sequence[Array]
) -> list[Array]:
    """Fold vectors of updates, in their order, into flat `positions` of the inputs."""
    shape, dtype = inputs[0].shape, inputs[0].dtype

    def fold(ufunc: Any, prepare: Prepare) -> Array:
        result = prepare(inputs[0]).flatten()
        ufunc.at(result, positions, prepare(updates[0]))
        return result.reshape(shape)

    if has_ufunc(body, dtype, 0):
        return [with_ufunc(xp, body, dtype, fold)]
    if body.combiner in _ROUNDING and positions.size and has_ufunc(body, dtype, _most_repeats(xp, positions)):
        return [with_ufunc(xp, body, dtype, fold)]
    if body.combiner == "add" and dtype.kind in "fc":  # This too adds in order, in the dtype itself.
        return [fold(xp.add, lambda x: x)]
    results = [copy_for_update(each.reshape(-1), positions, positions) for each in inputs]
    if body.combiner == "second":
        results[0][positions] = updates[0]
    else:
        for chosen in _rounds(xp, positions):
            targets = positions[chosen]
            combined = body.each(*(each[targets] for each in results), *(each[chosen] for each in updates))
            for result, values in zip(results, combined, strict=True):
                result[targets] = values
    return [result.reshape(shape) for result in results]


def _most_repeats(xp: Namespace, positions: Array) -> int:
    return int(xp.bincount(positions).max())


def _rounds(xp: Namespace, positions: Array) -> list[Array]:
    """The first update of every position, then the second, and so on, so that no round has a position twice."""
    order = xp.argsort(positions, kind="stable")
    ordered = positions[order]
    turns = xp.arange(len(order)) - xp.searchsorted(ordered, ordered)
    return list(xp.split(order[xp.argsort(turns, kind="stable")], xp.cumsum(xp.bincount(turns))[:-1]))
