"""Runs in which every op rounds badly on purpose. What they change, a correct backend may change too."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._engine.evaluator import Context, Executor, How
from .._graph.model import Node
from .._graph.types import is_inexact, is_narrow
from .budgets import budget_of, family_of, kind_of, unit
from .metrics import limits, slices, typical

# PyTorch leaves open which of several equal elements these give the index of.
_UNORDERED = ("topk", "sort", "argsort", "kthvalue", "median", "nanmedian", "mode")
# A compiler may multiply by a reciprocal, or take a root by Newton's method, where the result would have been exact.
_NEVER_EXACT = ("div", "divide", "truedivide", "reciprocal", "sqrt", "mean", "reducemean")


@dataclass(frozen=True)
class Shaker:
    """Two with the same `seed` and opposite `sign`s make opposite changes, so that a tie falls each way once."""

    seed: tuple[int, ...]
    sign: int

    def within(self, *path: int) -> Shaker:
        return Shaker((*self.seed, *path), self.sign)

    def shaken(self, array: np.ndarray, amount: float, least: float = 0.0) -> np.ndarray:
        """Each finite element moved by between half of `amount` and all of it, relative to its size or to `least`."""
        rng, result = np.random.default_rng(self.seed), np.empty(array.size, array.dtype)
        with np.errstate(all="ignore"):
            for start, (part,) in slices(array):
                values = part.astype(np.float32) if is_narrow(part.dtype) else part
                noise = rng.random(part.size, np.float32) - np.float32(0.5)
                noise = (noise + np.copysign(np.float32(0.5), noise)) * np.float32(self.sign * amount)
                size = np.abs(values)
                # A mask holds the largest finite number, and means it.
                is_kept = (size == 0) | ~(size < float(limits(part.dtype).max) * (1 - 2 * amount))
                result[start : start + part.size] = np.where(is_kept, values, values + noise * np.maximum(size, least))
        return _laid_out_like(array, result.reshape(array.shape))

    def nudged(self, value: Any) -> Any:
        """As it may have been before it was rounded to its dtype."""
        if isinstance(value, tuple | list):
            return type(value)(self.within(index).nudged(item) for index, item in enumerate(value))
        if not _is_floats(value):
            return value
        amount = unit(value.dtype) * (2 if is_narrow(value.dtype) else 8)
        return self.shaken(value, amount, float(limits(value.dtype).tiny))


@dataclass
class Jittered:
    """Moves each result by up to twice its op's budget."""

    inner: Executor
    shaker: Shaker
    name: str = "The reference, with rounding errors added"

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        family, kind, shaker = family_of(node), kind_of(node), self.shaker.within(*context.path)
        if (
            kind in _UNORDERED
            and node.op.startswith("aten.")
            and len(node.outputs) > (kind != "argsort")
            and not node.attrs.get("stable")
        ):
            return self._shuffled(node, operands, context, shaker)
        if family == "divides" and not _divides_exactly(node, operands):
            operands = [x if i in node.writes else shaker.within(i).nudged(x) for i, x in enumerate(operands)]
        results, how = self.inner(node, operands, context)
        if family in ("moves", "steps", "divides", "casts") or node.unstable:
            return results, how
        may_be_exact = family != "function" and kind not in _NEVER_EXACT
        shaken = list(results)
        for index, result in enumerate(results):
            if _is_floats(result) and not (may_be_exact and is_short(result)):
                least = typical(result) if family in ("product", "sum", "norm") and "softmax" not in kind else 0
                amount = 2 * budget_of(node, operands, result).relative
                moved = shaker.within(index).shaken(result, min(amount, 0.5), least)
                if node.writes and result.flags.writeable:
                    result[...] = moved
                else:
                    shaken[index] = moved
        return shaken, how

    def _shuffled(
        self, node: Node, operands: Sequence[Any], context: Context, shaker: Shaker
    ) -> tuple[Sequence[Any], How]:
        given, axis = operands[0], node.attrs.get("dim", -1)
        if node.writes or not given.ndim or not isinstance(axis, int):
            return self.inner(node, operands, context)
        order = np.random.default_rng(shaker.seed).permutation(given.shape[axis])[:: shaker.sign]
        (*values, indices), how = self.inner(node, [np.take(given, order, axis), *operands[1:]], context)
        return [*values, np.asarray(order[indices])], how


def _laid_out_like(model: np.ndarray, values: np.ndarray) -> np.ndarray:
    """With the same order of strides, on which a later `view` may rely."""
    if model.flags.c_contiguous:
        return values
    result = np.empty_like(model)
    result[...] = values
    return result


def is_short(array: np.ndarray) -> bool:
    """Whether the last third of every element's bits is zero, as with counters: then nothing was rounded."""
    if array.dtype.kind == "c":
        return is_short(array.real) and is_short(array.imag)
    bits = array.view(f"u{array.dtype.itemsize}")
    return not (bits & ((1 << (limits(array.dtype).nmant + 1) // 3) - 1)).any() and array.dtype.itemsize > 1


def _is_floats(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_inexact(value.dtype) and bool(value.size)


def _divides_exactly(node: Node, operands: Sequence[Any]) -> bool:
    """By a power of two. Then a tie is a true one, and the op's rounding mode says how it falls."""
    divisor = operands[1] if len(operands) > 1 else node.attrs.get("other", node.attrs.get("scale"))
    if not isinstance(divisor, np.ndarray | int | float) or np.iscomplexobj(divisor):
        return False
    return bool((np.abs(np.frexp(np.asarray(divisor).astype(np.float64))[0]) == 0.5).all())
