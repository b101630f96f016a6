"""One program as dataflow: which values are data, weights or scales, and running a few of its ops at a time."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ...._dialects.quantization import Coded, Grid, Place, form_of, grid_of
from ...._engine.evaluator import Evaluator, Step
from ...._engine.executors import engine_for
from ...._graph.constant import Constant
from ...._graph.dataflow import Op, Slot, Tree, flatten, slots_in, upstream
from ...._graph.ops import info
from ...._graph.program import Program
from ...._graph.types import dtype_named, is_float

Values = dict[Slot, Any]


def declared_dtype(slot: Slot) -> np.dtype | None:
    name = getattr(slot.type, "dtype", None)
    return dtype_named(name) if name else None


def holds_floats(slot: Slot) -> bool:
    """It is taken to, if its file does not say."""
    dtype = declared_dtype(slot)
    return dtype is None or is_float(dtype)


def kind(op: Op) -> str:
    """The canonical op that it computes on real numbers. A product is the same with and without a bias."""
    form = form_of(op.node)
    name = form.name if form else info(op.node).name
    return "matmul" if name == "linear" else name


def real_operands(op: Op) -> list[Slot | None]:
    """Its operands as the float op has them: without scales and zero points."""
    form = form_of(op.node)
    operands = [op.operands[each.index] for each in form.operands] if form else op.operands
    return [each if isinstance(each, Slot) else None for each in operands]


def passes_values_on(op: Op) -> bool:
    """Whether its results lie on any grid that its first operand does."""
    return info(op.node).moves_data or kind(op) in ("max_pool", "relu", "clamp", "upsample_nearest")


class Side:
    """`constants` are computed from no input. `scales` are the scales and zero points that are found at run time."""

    def __init__(self, program: Program) -> None:
        self.program, self.graph = program, flatten(program)
        self._engine = engine_for(program)
        self.constants: set[Slot] = set()
        for op in self.graph.ops:
            if self.constants.issuperset(op.inputs):
                self.constants.update(op.outputs)
        self.scales = self._find_scales()
        self._codings = self._find_codings()
        self._named = {slot.name: slot for slot in self.constants}

    def is_data(self, slot: Slot | None) -> bool:
        return slot is not None and slot not in self.constants and slot not in self.scales

    def readers(self, slot: Slot) -> list[Op]:
        return list(dict.fromkeys(self.graph.readers.get(slot, ())))

    def converts(self, op: Op) -> bool:
        """Whether it only changes how real numbers are stored."""
        if kind(op) != "cast":
            return kind(op) in ("quantize", "dequantize")
        source = op.inputs[0]
        if source.op and info(source.op.node).name == "integer_product":
            return False
        before, after = declared_dtype(source), declared_dtype(op.outputs[0])
        return after is not None and is_float(after) and (before is None or is_float(before))

    def root(self, slot: Slot) -> Slot:
        """The value before any conversions."""
        while slot.op and slot.index == 0 and self.converts(slot.op):
            slot = slot.op.inputs[0]
        return slot

    def is_coded(self, slot: Slot) -> bool:
        """Whether its elements mean something only with a scale."""
        return slot in self._codings

    def grid(self, slot: Slot) -> Grid | None:
        """The grid of a coded value, if that is the same for all its elements and in every run."""
        if slot not in self._codings:
            return None
        op, coded = self._codings[slot]
        operands = [self.constant(each) if _is_parameter(op, coded, each) else None for each in op.operands]
        if any(each not in self.constants for each in op.inputs if _is_parameter(op, coded, each)):
            return None
        zero_point = operands[coded.zero_point] if coded.zero_point in range(len(operands)) else None  # type: ignore
        dtype = declared_dtype(slot) or getattr(zero_point, "dtype", np.dtype(np.uint8))
        grid = grid_of(op.node, coded, operands, dtype)
        return grid if grid and grid.scale.size == 1 else None

    def constant(self, slot: Tree) -> Any:
        """The contents of a value that depends on no input, else None."""
        if slot not in self.constants:
            return None
        return self.run(upstream([slot]), {})[slot]

    def run(self, ops: Iterable[Op], values: Values) -> Values:
        """Add the results of `ops` to `values`, and give those."""
        for op in ops:
            values.update(zip(op.outputs, self._results(op, values), strict=True))
        return values

    def _results(self, op: Op, values: Values) -> list[Any]:
        node = op.node
        if op.path is None:
            content = node.attrs["value"]
            return [content.array if isinstance(content, Constant) else content]
        inputs = [_gathered(tree, values) for tree in op.operands]
        if node.regions:
            captured = {slot.name: values[slot] for slot in op.inputs}
            names = [value.name for value in node.reads[len(inputs) :]]
            inputs += [captured[name] if name in captured else self._outer_constant(name) for name in names]
        # The other views of what it writes to are put in the frame, where the write reaches them.
        rewritten = [slot.earlier for slot in op.outputs if slot.earlier]
        edits = {op.path: {slot.name: values[slot] for slot in rewritten}}
        evaluator = Evaluator(self.program, self._engine, record=False, edits=edits)
        results = evaluator.rerun(Step(node, op.path, tuple(inputs), (), "kernel", 0)).outputs
        made = [leaf for tree, result in zip(op.results, results, strict=True) for leaf in _leaves(tree, result)]
        return made + [evaluator.frame.values[slot.name] for slot in rewritten]

    def _outer_constant(self, name: str) -> Any:
        return self.constant(self._named[name]) if name in self._named else self.program.constants[name]

    def _find_scales(self) -> set[Slot]:
        found: set[Slot] = set()
        for op in self.graph.ops:
            if kind(op) == "quantize":
                found.update(op.outputs[1:], op.inputs[1:])
        for op in self.graph.ops:
            if found.intersection(op.inputs) and all(each in found or each in self.constants for each in op.inputs):
                found.update(op.outputs)
        return found - self.constants

    def _find_codings(self) -> dict[Slot, tuple[Op, Coded]]:
        """For each coded value, an op that gives its scale: its maker if that does, else a reader."""
        found: dict[Slot, tuple[Op, Coded]] = {}
        for op in reversed(self.graph.ops):
            form = form_of(op.node)
            if form is None:
                is_moved = op.outputs and op.outputs[0] in found and passes_values_on(op) and kind(op) != "where"
                if is_moved and op.inputs:
                    found[op.inputs[0]] = found[op.outputs[0]]
                continue
            for coded, slot in zip(form.operands, real_operands(op), strict=True):
                if slot and (coded.scale is not None or coded.zero_point is not None):
                    found[slot] = op, coded
            if form.result and (form.name == "quantize" or _is_given(op, form.result.scale)):
                found[op.outputs[0]] = op, form.result
        return found


def _is_given(op: Op, place: Place) -> bool:
    if isinstance(place, int):
        return place < len(op.operands) and op.operands[place] is not None
    return isinstance(place, tuple)


def _is_parameter(op: Op, coded: Coded, operand: Tree) -> bool:
    """Whether that operand is the scale or the zero point of `coded`."""
    if isinstance(coded.scale, str):
        return operand is not op.operands[0]
    places = [place for place in (coded.scale, coded.zero_point) if isinstance(place, int) and _is_given(op, place)]
    return any(op.operands[place] is operand for place in places)


def _gathered(tree: Tree, values: Values) -> Any:
    if isinstance(tree, tuple):
        return tuple(_gathered(item, values) for item in tree)
    return None if tree is None else values[tree]


def _leaves(tree: Tree, result: Any) -> list[Any]:
    if isinstance(tree, tuple):
        return [leaf for item, part in zip(tree, result, strict=True) for leaf in _leaves(item, part)]
    return [result for _ in slots_in(tree)]
