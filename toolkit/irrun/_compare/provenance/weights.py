"""Which weight makes a span of the file wrong: the one whose replacement by the module's makes it right."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..._engine.evaluator import Evaluator
from ..._engine.executors import engine_for
from ..._errors import RunError
from ..._graph.model import Function, Node
from ..._graph.program import Program
from ..._graph.types import is_float
from ..metrics import distance

_MOST_TRIED = 6
_SAMPLE = 1024


def changed_weight(
    file: Program,
    span: Sequence[Node],
    read: Callable[[str], Any],
    varying: Collection[str],
    theirs: Mapping[str, Any],
    result: str,
    expected: Any,
) -> tuple[str, str] | None:
    """Its name in the file, and in the module. `theirs` has the weights that the module reads for `result`."""
    outputs = tuple(value for value in span[-1].outputs if value.name == result)
    inputs = Function("span", (), tuple(span), outputs).captures
    program = replace(file, entry=replace(file.entry, inputs=inputs, nodes=tuple(span), outputs=outputs))
    args = [read(value.name) for value in inputs]
    ours = {value.name: content for value, content in zip(inputs, args, strict=True) if value.name not in varying}

    def error(edits: Mapping[str, Any]) -> float:
        before = {(p,): edits for p, node in enumerate(span) if any(value.name in edits for value in node.reads)}
        evaluator = Evaluator(program, engine_for(program), record=False, edits=before)
        for step in evaluator.steps(args):
            if step.node.role == "constant" and not edits:
                ours.update(zip((value.name for value in step.node.outputs), step.outputs, strict=True))
        return float(distance(evaluator.outputs[0], expected).max(initial=0))

    try:
        as_it_is = error({})
        candidates = sorted(_replacements(ours, theirs), key=lambda candidate: candidate[0])
        for _, one, other, content in candidates[:_MOST_TRIED]:
            if error({one: content}) < as_it_is / 8:
                return one, other
    except (RunError, ValueError):  # An op or a shape that only the backend has.
        pass
    return None


def _replacements(
    ours: Mapping[str, Any], theirs: Mapping[str, Any]
) -> Iterator[tuple[tuple[bool, float], str, str, np.ndarray]]:
    """Each with a rank: a weight that the module also has comes last, and a similar replacement first."""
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
