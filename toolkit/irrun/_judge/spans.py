"""The ops between the last values that a subject showed and the next one, as a program of their own."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .._engine.evaluator import Step
from .._graph import roles
from .._graph.analysis import Dependencies
from .._graph.model import ABSENT, Node, Value
from .._graph.program import Program, derive
from .._graph.storage import Tensor
from .._graph.types import UnrankedType, is_inexact, is_narrow, type_of
from .jitter import is_short
from .opinions import Opinions, tensors_in
from .subjects import slots

# By position: a node, and what it read from outside the span.
Span = Mapping[int, tuple[Node, Mapping[Value, Any]]]

_MOST_REOPENED = 6


class Spans:
    """Tracks the ops that each verdict covers.

    Mostly a span is one op. An op whose results are not shown stays in the spans of the ops that read them.
    """

    def __init__(self, program: Program, narrow: np.dtype | None = None) -> None:
        self._program, self._narrow = program, narrow
        self.dependencies = dependencies = Dependencies(program.entry)
        random = (position for position, node in enumerate(program.nodes) if node.unstable)
        self._varying = dependencies.tainted_from((value.name for value in program.entry.inputs), random)
        self._literals = {v.name for node in program.nodes if node.role == "constant" for v in node.outputs}
        self._last = {value.name: position for position, node in enumerate(program.nodes) for value in node.reads}
        self._open: dict[str, Span] = {}
        self._written: dict[str, Span] = {}
        self.reopened: set[Node] = set()

    def ending_in(self, step: Step) -> Span:
        node, outside = step.node, {}
        span: dict[int, Any] = {}
        for value, content in zip(node.reads, step.inputs, strict=True):
            span.update(self._open.get(value.name, {}))
            span.update(self._written.get(self.dependencies.base(value.name), {}))
            if value.name not in self._open and value is not ABSENT:
                outside[value] = content
        return {**span, step.path[0]: (node, outside)}

    def close(self, step: Step, span: Span, unseen: Mapping[str, Any]) -> None:
        """Finish with a step. `unseen` has the contents of its slots that the subject did not show."""
        node, position = step.node, step.path[0]
        # A constant or a size is the same for everyone.
        is_sure = node.role == "constant" or roles.asks_size(node)
        is_sure |= len(span) == 1 and not any(isinstance(each, Tensor) for each in tensors_in([*unseen.values()]))
        for value in node.outputs:
            if value.name in unseen and value.name in self._last and not is_sure:
                self._open[value.name] = span
        for index in node.writes:
            base = self.dependencies.base(node.inputs[index].name)
            if unseen:
                self._written[base] = span
            else:
                self._written.pop(base, None)
        for value in node.reads:
            if self._last[value.name] == position:
                self._open.pop(value.name, None)

    def reopen(self, step: Step, span: Span) -> None:
        """The step's results left the range of their dtype. A fused op after it may have had the true values."""
        if len(span) <= _MOST_REOPENED and not step.node.writes:
            self.reopened.add(step.node)
            self._open.update((value.name, span) for value in step.node.outputs if value.name in self._last)

    def opinions(self, span: Span, fuses: bool) -> Opinions:
        """Second opinions on what the last op of a span leaves behind."""
        nodes = tuple(span[position][0] for position in sorted(span))
        made = {value.name for node in nodes for value in node.outputs}
        inputs: dict[str, tuple[Value, Any]] = {}
        constants = {}
        for position in sorted(span):
            for value, content in span[position][1].items():
                if value.name in made or value.name in inputs or value.name in constants:
                    continue
                if self._is_constant(value, content):
                    constants[value.name] = content
                else:
                    is_untyped = isinstance(value.type, UnrankedType) and isinstance(content, Tensor)
                    inputs[value.name] = Value(value.name, type_of(content)) if is_untyped else value, content
        program, producers = self._program, self._program.entry.producers
        given = tuple(value for value, _ in inputs.values())
        entry = replace(program.entry, inputs=given, nodes=nodes, outputs=tuple(slots(nodes[-1]).values()))
        args = tuple(content for _, content in inputs.values())
        loose = [name for name, (_, content) in inputs.items() if fuses and name in producers and _is_rounded(content)]
        part = derive(program, entry=entry, constants=constants, args=args)
        return Opinions(part, loose if self._narrow is None else (), self._narrow)

    def _is_constant(self, value: Value, content: Any) -> bool:
        """Whether a span takes the value as a constant. A computed float never is, so that it can be nudged."""
        if value.name in self._program.constants or value.name in self._literals:
            return True
        if not isinstance(content, Tensor | tuple | list):
            return True
        is_whole = isinstance(content, Tensor) and not is_inexact(content.dtype)
        return is_whole and self.dependencies.base(value.name) not in self._varying


def _is_rounded(content: Any) -> bool:
    """Whether the value may have been rounded. Several wide floats do not all end in zeros by chance."""
    is_telling = isinstance(content, Tensor) and is_inexact(content.dtype) and content.size >= 4
    return not (is_telling and not is_narrow(content.dtype) and is_short(content))
