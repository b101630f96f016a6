"""Which elements of a result an op spoiled itself, and which it was handed.

No op needs a rule for this: it runs again with chosen NaNs and infinities replaced by harmless numbers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Executor
from ..._graph.model import Node
from . import ops


@dataclass(frozen=True)
class Call:
    """One execution of an op, with `operands` as they were before it wrote to any."""

    engine: Executor
    node: Node
    operands: Sequence[Any]
    context: Context

    def on(self, replacements: Sequence[np.ndarray]) -> list[np.ndarray]:
        """What the op makes with these in place of its float operands."""
        pending = iter(replacements)
        operands = ops.mapped(lambda _: next(pending), list(self.operands))
        for index in self.node.writes:
            operands[index] = operands[index].copy("K")
        results, _ = self.engine(self.node, operands, self.context)
        return made_by(self.node, operands, results)

    def without(self, hidden: Sequence[np.ndarray], like: Sequence[np.ndarray], ones: bool = False) -> list[np.ndarray]:
        """The float results with the `hidden` elements of each float operand made harmless.

        Where the op refuses such operands, or gives other shapes than `like`, all are taken to be finite.
        """
        rng = np.random.default_rng(0)
        replacements = []
        for array, where in zip(ops.floats(self.operands), hidden, strict=True):
            if where.any():
                array = array.copy("K")
                array[where] = 1 if ones else rng.uniform(0.25, 0.75, np.count_nonzero(where))
            replacements.append(array)
        try:
            results = ops.floats(self.on(replacements))
        except Exception:
            results = []
        if [each.shape for each in results] != [each.shape for each in like]:
            return [np.zeros(each.shape, np.float32) for each in like]
        return results


def made_by(node: Node, operands: Sequence[Any], results: Sequence[Any]) -> list[np.ndarray]:
    """The results, and the operands that were written and not returned."""
    made = ops.arrays(results)
    return made + [operands[index] for index in node.writes if not any(operands[index] is each for each in made)]


def before_writes(node: Node, operands: Sequence[Any]) -> list[Any]:
    return [each.copy("K") if index in node.writes else each for index, each in enumerate(operands)]


def from_finite(call: Call, results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The elements that are as bad without any NaN or infinity among the operands."""
    new = [~np.isfinite(each) for each in results]
    hidden = [~np.isfinite(each) for each in ops.floats(call.operands)]
    if any(each.any() for each in hidden):
        # No one number suits all ops: a fraction is a bad exponent and a bad argument to acosh, and 1 is bad for atanh.
        for ones in (False, True):
            if any(each.any() for each in new):
                again = zip(new, results, call.without(hidden, results, ones), strict=True)
                new = [was & ~np.isfinite(now) & (np.isnan(now) == np.isnan(result)) for was, result, now in again]
    return new


def from_infinities(call: Call, results: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The NaNs that are gone once the operands have no infinity."""
    nans = [np.isnan(each) for each in results]
    hidden = [np.isinf(each) & ~np.isnan(each) for each in ops.floats(call.operands)]
    if not any(each.any() for each in hidden) or not any(each.any() for each in nans):
        return [np.zeros_like(each) for each in nans]
    return [was & ~np.isnan(now) for was, now in zip(nans, call.without(hidden, results), strict=True)]
