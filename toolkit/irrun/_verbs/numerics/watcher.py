"""Look at each op that computes, in calls, branches and loops too, and run it again on other operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Executor, How
from ..._graph.model import Node
from ..._graph.roles import is_loop
from . import ops
from .events import Within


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


class Watcher:
    """Gives the results of `engine` unchanged. `within` says where the op being looked at lies."""

    def __init__(self, engine: Executor) -> None:
        self.engine, self.name = engine, engine.name
        self.within: Within = ()
        self._inside_op = False

    def look(self, call: Call, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """`operands` are as the op left them, and those of `call` as it got them."""
        raise NotImplementedError

    def left_region(self, results: Sequence[Any]) -> None:
        """A region of the innermost holder gave these."""

    def left_holder(self, results: Sequence[Any]) -> None:
        """A call, branch or loop gave these, and its ops have been looked at."""

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if self._inside_op:
            return self.engine(node, operands, context)
        call = Call(self.engine, node, before_writes(node, operands), context)
        entered = [0] * len(context.regions)
        if holds := ops.holds_steps(node):
            regions = (partial(self._enter, node, entered, index, run) for index, run in enumerate(context.regions))
            context = replace(context, regions=tuple(regions))
        try:
            self._inside_op = not holds
            results, how = self.engine(node, operands, context)
            self._inside_op = True
            with np.errstate(all="ignore"):
                if holds and (any(entered) or how != "delegated"):
                    self.left_holder(results)
                else:
                    self.look(call, operands, results)
        finally:
            self._inside_op = False
        return results, how

    def _enter(
        self, node: Node, entered: list[int], index: int, run: Callable[..., list[Any]], *args: Any
    ) -> list[Any]:
        entered[index] += 1
        outer, self.within = self.within, (*self.within, (node, entered[index] if is_loop(node) else None))
        try:
            results = run(*args)
        finally:
            self.within = outer
        self.left_region(results)
        return results


def spelled(within: Within) -> str:
    """`iteration 3 of loop, in call`, innermost first."""
    places = (node.name if turn is None else f"iteration {turn} of {node.name}" for node, turn in within[::-1])
    return ", in ".join(places)
