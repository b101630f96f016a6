"""A run at low precision with some ops left in float32, as a converter makes it when it is told to skip them."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._engine.evaluator import Context, Evaluator, How
from ..._graph.model import Node
from ..._graph.program import Program
from ..._support.errors import RunError
from . import keeping, ops
from .lowering import Lowered, rounded
from .meter import INHERITED, Meter
from .noise import noise_ratio


@dataclass
class Mix:
    """What `meter` saw of `program` on `calls`, and the exact `outputs`. `originals` gives the user's nodes."""

    program: Program
    originals: Mapping[Node, Node]
    meter: Meter
    calls: Sequence[Sequence[Any]]
    outputs: Sequence[Sequence[Any]]

    def fewest(self, snr: float) -> list[Node]:
        rows = self.meter.rows
        sources = [
            keeping.Source(math.inf if INHERITED in row.note else row.error.size**2, frozenset([node]))
            for node, row in rows.items()
        ]
        size = sum(math.prod(row.identity["shape"] or ()) for row in rows.values())
        runs = keeping.runs_allowed(len(rows) * len(self.calls), size * len(self.calls))
        kept = set(keeping.fewest(list(rows), sources, self._noise, snr, runs))
        return [self.originals.get(node, node) for node in rows if node in kept]

    def _noise(self, kept: frozenset[Node]) -> float:
        executor = _Partly(Lowered(self.meter.engine, self.meter.dtype), kept, self.meter.rows.keys() - kept)
        found = 0.0
        for args, exact in zip(self.calls, self.outputs, strict=True):
            try:
                outputs = Evaluator(self.program, executor, record=False).run(args)
            except RunError:
                return math.inf
            with np.errstate(all="ignore"):
                found = max(found, noise_ratio(outputs, exact, self.meter.masks))
        return found


@dataclass
class _Partly:
    """The `kept` ops as declared, and all others at low precision."""

    lowered: Lowered
    kept: frozenset[Node]
    narrow: set[Node]

    @property
    def name(self) -> str:
        return self.lowered.name

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        if node in self.kept:
            return self.lowered.engine(node, operands, context)
        results, how = self.lowered(node, operands, context)
        if node in self.narrow and not node.aliases and ops.moves_data(node, operands):
            # `Lowered` leaves this to the op that computes with them, which here may be one that is kept.
            results = ops.mapped(lambda array: rounded(array, self.lowered.dtype), list(results))
        return results, how
