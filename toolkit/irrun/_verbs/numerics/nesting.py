"""An executor that looks at each op that computes, in calls, branches and loops too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Executor, How
from ..._graph.model import Node
from ..._graph.roles import is_loop
from . import ops
from .events import Within
from .probes import Call, before_writes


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
