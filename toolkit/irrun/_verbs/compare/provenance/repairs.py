"""What makes a span of the file wrong, shown by a repair that makes it right: another weight, or an op left out."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...._engine.evaluator import Evaluator
from ...._engine.executors import engine_for
from ...._graph.model import Function, Node
from ...._graph.program import Program
from ...._graph.types import is_float, type_of
from ...._judge.metrics import distance
from ...._support.errors import RunError

_MOST_TRIED = 6
_SAMPLE = 1024


class Repairs:
    """Tries changes to a span of the file, to see which makes its result right.

    `result` is the value that ends `span`, and `expected` what it should hold.
    """

    def __init__(
        self, file: Program, span: Sequence[Node], read: Callable[[str], Any], result: str, expected: Any
    ) -> None:
        outputs = tuple(value for value in span[-1].outputs if value.name == result)
        inputs = Function("span", (), tuple(span), outputs).captures
        self._program = replace(file, entry=replace(file.entry, inputs=inputs, nodes=tuple(span), outputs=outputs))
        self._expected, self._args = expected, [read(value.name) for value in inputs]
        self._values = dict(zip((value.name for value in inputs), self._args, strict=True))
        self._as_it_is = self._error({})

    def changed_weight(self, varying: Collection[str], theirs: Mapping[str, Any]) -> tuple[str, str] | None:
        """The weight whose replacement by one of `theirs` is a repair: its name in the file, and in the module."""
        computed = {value.name for node in self._program.nodes if node.role != "constant" for value in node.outputs}
        ours = {name: each for name, each in self._values.items() if name not in varying and name not in computed}
        candidates = sorted(_replacements(ours, theirs), key=lambda candidate: candidate[0])[:_MOST_TRIED]
        return next(((one, other) for _, one, other, content in candidates if self._is_repair(one, content)), None)

    def needless(self, nodes: Sequence[Node]) -> Node | None:
        """The one of `nodes` that should have passed an operand on as it was."""
        values = self._values
        candidates = [
            (node, values[operand.name])
            for node in nodes
            for operand in node.inputs
            if len(node.outputs) == 1
            and isinstance(result := values.get(node.outputs[0].name), np.ndarray)
            and type_of(values.get(operand.name)) == type_of(result)
        ]
        repairs = (node for node, x in candidates[: 2 * _MOST_TRIED] if self._is_repair(node.outputs[0].name, x))
        return next(repairs, None)

    def _is_repair(self, name: str, content: Any) -> bool:
        return self._error({name: content}) < self._as_it_is / 8

    def _error(self, edits: Mapping[str, Any]) -> float:
        program = self._program
        readers = (position for position, node in enumerate(program.nodes) if any(v.name in edits for v in node.reads))
        evaluator = Evaluator(program, engine_for(program), record=False, edits={(each,): edits for each in readers})
        try:
            for step in evaluator.steps(self._args):
                if not edits:
                    self._values.update(zip((value.name for value in step.node.outputs), step.outputs, strict=True))
        except RunError:
            return np.nan
        result = evaluator.outputs[0]
        fits = np.shape(result) == np.shape(self._expected)
        return float(distance(result, self._expected).max(initial=0)) if fits else np.nan


def _replacements(
    ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> Iterator[tuple[tuple[bool, float], str, str, np.ndarray]]:
    """The module's weights that could replace each of ours, ranked: the similar first, and the unchanged last."""
    weights = {name: each for name, each in theirs.items() if isinstance(each, np.ndarray) and is_float(each.dtype)}
    for one, weight in ours.items():
        if not isinstance(weight, np.ndarray):
            continue
        forms = [
            (other, form.reshape(weight.shape))
            for other, each in weights.items()
            for form in ((each, each.T) if each.ndim == 2 else (each,))
            if form.dtype == weight.dtype and form.squeeze().shape == weight.squeeze().shape
        ]
        apart = [float(distance(form.flat[:_SAMPLE], weight.flat[:_SAMPLE]).sum()) for _, form in forms]
        is_same = [not far and np.array_equal(form, weight) for far, (_, form) in zip(apart, forms, strict=True)]
        for (other, form), far, same in zip(forms, apart, is_same, strict=True):
            if not same:
                yield (any(is_same), far / min(weight.size, _SAMPLE)), one, other, form
