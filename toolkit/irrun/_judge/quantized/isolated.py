"""Run a quantized program on the values of its float original, so that each layer shows only its own noise."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._dialects.quantization import Coded, Grid, form_of, grid_of, rounds_operand
from ..._engine.evaluator import Evaluator, Step
from ..._engine.executors import engine_for
from ..._graph.dataflow import Op, Slot, Tree, contents_of, upstream
from ..._graph.ops import info
from ..._graph.types import is_float, is_integer
from ..metrics import distance, largest_magnitude, limits
from .flow import Flow, converts
from .grids import decoded, dithered, encoded, encoded_badly, key_of

_LEVELS = 255  # Of an op that quantizes its operand within itself.


class Isolated:
    """The values of `quantized`, in which a slot in `pairs` holds the value of its counterpart in `floats`.

    `grids` has the grid of each computed tensor of integers that has one scale.
    """

    def __init__(self, floats: Flow, quantized: Flow) -> None:
        self.floats, self.quantized = floats, quantized
        self.pairs: dict[Slot, Slot] = {}
        self.grids: dict[Slot, Grid] = {}
        self._computed: dict[Slot, Any] = {}
        self._evaluator = Evaluator(quantized.program, engine_for(quantized.program), record=False)

    def content(self, slot: Slot) -> Any:
        if slot in self.pairs:
            exact, own = self._exact(slot), self.quantized.values[slot]
            if slot in self.grids:
                return encoded(exact, self.grids[slot], own.dtype)
            if is_float(own.dtype) and own.itemsize < exact.itemsize:
                largest = float(limits(own.dtype).max)
                exact = np.where(np.isfinite(exact), np.clip(exact, -largest, largest), exact)
            return exact.astype(own.dtype, copy=False)
        if slot.op is None or slot not in self.quantized.varying:
            return self.quantized.values[slot]
        if slot not in self._computed:
            self.compute(slot.op)
        return self._computed[slot]

    def real(self, slot: Slot, content: Any) -> Any:
        """The numbers that a slot's content stands for."""
        return decoded(content, self.grids[slot]) if slot in self.grids else content

    def compute(self, op: Op) -> None:
        results = self._results(op, self.content)
        self._computed.update(results)
        for slot, result in results.items():
            if isinstance(result, np.ndarray) and is_integer(result.dtype) and (grid := self._grid(op, result.dtype)):
                self.grids[slot] = grid

    def release(self, op: Op) -> None:
        """Forget what `op` was the last to read. It is computed again if it is asked for."""
        for slot in op.inputs:
            if self.quantized.graph.readers[slot][-1] is op:
                self._computed.pop(slot, None)

    def misread(self, op: Op) -> tuple[Slot, Grid] | None:
        """An operand that the op reads on another grid than it was written on, with the op's grid."""
        form = form_of(op.node)
        for coded in form.operands if form else ():
            if (slot := op.operands[coded.index]) in self.grids:
                grid = self._given_grid(op, coded, self.quantized.values[slot].dtype)
                if grid and key_of(grid) != key_of(self.grids[slot]):
                    return slot, grid
        return None

    def stretch(self, slot: Slot) -> list[Op]:
        """The ops that compute a slot from those that have counterparts."""
        assert slot.op is not None
        return [*upstream(slot.op.inputs, self.pairs), slot.op]

    def probes(self, slot: Slot) -> Iterator[np.ndarray]:
        """Without end, how far a slot moves when what is quantized in its stretch is off by a step."""
        ops, plain = self.stretch(slot), self.real(slot, self.content(slot))
        rng, is_first = np.random.default_rng(0), True
        while True:
            moved = self._shaken(ops, rng, is_first).get(slot)
            is_comparable = moved is not None and np.shape(moved) == plain.shape
            yield distance(self.real(slot, moved), plain) if is_comparable else np.zeros(plain.shape)
            is_first = False

    def _shaken(self, ops: list[Op], rng: np.random.Generator, is_first: bool) -> dict[Slot, Any]:
        """The values in a stretch that a step here and there changes."""
        moved: dict[Slot, Any] = {}
        for slot in dict.fromkeys(slot for op in ops for slot in op.inputs):
            if slot in self.pairs and slot in self.grids:
                dtype = self.quantized.values[slot].dtype
                moved[slot] = encoded_badly(self._exact(slot), self.grids[slot], dtype, None if is_first else rng)
            elif slot in self._stored:
                moved[slot] = dithered(self.quantized.values[slot], rng, self._stored[slot])

        def read(slot: Slot, given: Mapping[Slot, Any] = {}) -> Any:
            if slot in given:
                return given[slot]
            return moved[slot] if slot in moved else self.content(slot)

        for op in ops:
            form = form_of(op.node)
            if not form and moved.keys().isdisjoint(op.inputs):
                continue
            given = {}
            is_dynamic = form and not converts(op) and not form.result and info(op.node).family == "divides"
            if is_dynamic or rounds_operand(op.node):
                given = {op.inputs[0]: _as_if_quantized(read(op.inputs[0]), rng)}
            results = self._results(op, partial(read, given=given))
            if form and form.result and op is not ops[-1] and not self.quantized.holds_floats(op.outputs[0]):
                results[op.outputs[0]] = dithered(results[op.outputs[0]], rng)
            moved.update((slot, result) for slot, result in results.items() if slot not in self.pairs)
        return moved

    def _exact(self, slot: Slot) -> np.ndarray:
        return arranged(np.asarray(self.floats.values[self.pairs[slot]]), np.shape(self.quantized.values[slot]))

    def _results(self, op: Op, read: Callable[[Slot], Any]) -> dict[Slot, Any]:
        captured = [self.quantized.graph.named.get(value.name) for value in op.node.reads[len(op.operands) :]]
        step = Step(op.node, op.path or (), _filled((*op.operands, *captured), read), (), "kernel", 0)
        results = dict(contents_of(op.results, self._evaluator.rerun(step).outputs))
        for slot in op.outputs:  # An operand that was written has a slot of its own afterwards.
            if slot.earlier:
                results[slot] = self._evaluator.frame.values.get(slot.name, self.quantized.values.get(slot))
        return results

    def _grid(self, op: Op, dtype: np.dtype) -> Grid | None:
        """The grid of an op's result. An op that knows nothing of scales, such as a transpose, keeps its operand's."""
        if form := form_of(op.node):
            return self._given_grid(op, form.result, dtype) if form.result else None
        alike = (slot for slot in op.inputs if slot in self.grids and self.quantized.values[slot].dtype == dtype)
        return next((self.grids[slot] for slot in alike), None)

    def _given_grid(self, op: Op, coded: Coded, dtype: np.dtype) -> Grid | None:
        """The grid that the op names, if that has one scale."""
        grid = grid_of(op.node, coded, _filled(op.operands, self.content), dtype)
        return grid if grid and grid.scale.size == grid.zero_point.size == 1 and 0 < grid.step < np.inf else None

    @cached_property
    def _stored(self) -> dict[Slot, int]:
        """The constants that hold quantized numbers, each with the bits that one of those takes of a byte."""
        found = {}
        for op in self.quantized.graph.ops:
            form = form_of(op.node)
            is_packed = info(op.node).name in ("matmul_nbits", "quantized_gather")
            for coded in form.operands if form else ():
                slot = op.operands[coded.index]
                while slot.op and slot.op.inputs and info(slot.op.node).moves_data:
                    slot = slot.op.inputs[0]
                value = self.quantized.values.get(slot)
                if slot.is_literal and isinstance(value, np.ndarray) and _holds_codes(value, coded):
                    found[slot] = op.node.attrs.get("bits", 4) if is_packed and value.dtype == np.uint8 else 8
        return found


def arranged(exact: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A float tensor as a quantized program holds it: as it is, with its channels last, or reshaped."""
    if exact.shape != shape and exact.ndim > 3 and (moved := np.moveaxis(exact, 1, -1)).shape == shape:
        return moved
    return exact.reshape(shape)


def _holds_codes(value: np.ndarray, coded: Coded) -> bool:
    """Whether an operand is quantized, as a condition, an index or a float is not."""
    if value.itemsize == 1:
        return value.dtype != bool
    return coded.scale is not None and is_integer(value.dtype)


def _as_if_quantized(value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if not is_float(value.dtype):
        return value
    step = 2 * largest_magnitude(value) / _LEVELS
    return (value + step * rng.uniform(-1, 1, value.shape) * (value != 0)).astype(value.dtype)


def _filled(tree: Tree, read: Callable[[Slot], Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_filled(item, read) for item in tree)
    return None if tree is None else read(tree)
