"""Run both programs in step, and each quantized layer once more on exact inputs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...._dialects.quantization import Coded, Grid, form_of, grid_of
from ...._graph.dataflow import Op, Slot
from ...._graph.types import is_float
from ...._support.errors import IrrunError, RunError
from .. import ops
from ..lowering import largest
from ..masks import Masks
from ..noise import Signal, noise_ratio, ratio
from .bias import with_intended_bias
from .layers import Layer, Layers, Link, is_same_grid
from .ranges import Range
from .side import Values, kind, passes_values_on

_TRUSTED = 0.01  # A layer with less noise than this on exact inputs was given the right ones.
_CONTRADICTED = 10  # One with so many times more noise on them than in the whole run was not.


@dataclass
class Measure:
    """The powers of a layer's result and of its errors, on one input.

    `own` is the error on exact inputs. `of_inputs` and `of_result` are the parts of it that come of rounding those.
    `accumulated` is the error in the whole run, and `handed_on` how far that run is from the one on exact inputs.
    """

    signal: float = 0.0
    own: float = 0.0
    of_inputs: float = 0.0
    of_result: float = 0.0
    of_activations: float = 0.0
    accumulated: float = 0.0
    handed_on: float = 0.0
    size: int = 0
    has_stale_bias: bool = False


@dataclass
class Run:
    """What one input showed. `doubted` are float values that turned out not to be what they were matched with."""

    measures: dict[Layer, Measure] = field(default_factory=dict)
    outputs: list[Any] = field(default_factory=list)
    output_noise: list[float] = field(default_factory=list)
    shapes: dict[Op, tuple[int, ...]] = field(default_factory=dict)
    doubted: set[Slot] = field(default_factory=set)


class Meter:
    """`ranges` gathers, over all runs, what each layer rounds and to what range."""

    def __init__(self, layers: Layers) -> None:
        self._layers, self._floats, self._quantized = layers, layers.floats, layers.quantized
        self.masks = Masks()
        self.ranges: dict[Layer, dict[Link, Range]] = {layer: {} for layer in layers.layers}
        self._exact: dict[Link, Any] = {}
        self._noisy: dict[Link, Values] = {}

    @np.errstate(all="ignore")
    def run(self, args: Sequence[Any]) -> Run:
        """`args` are those of the float program."""
        found, last_uses = Run(), self._layers.last_uses()
        given = dict(zip(self._floats.graph.inputs, leaves_of(args), strict=True))
        for link in self._layers.inputs:
            self._keep(link, given[link.value], link.stored(link.root, given[link.value]))
            for array in ops.floats([given[link.value]]):
                self.masks.learn_from(array)
        for layer in self._layers.layers:
            found.measures[layer] = self._measure(layer, found)
            for link in last_uses[layer]:
                del self._exact[link], self._noisy[link]
        for link, form in self._layers.outputs:
            found.outputs.append(self._exact[link])
            found.output_noise.append(self._output_noise(link, form))
        self._exact, self._noisy = {}, {}
        return found

    def _output_noise(self, link: Link, form: Slot) -> float:
        exact, actual = self._exact[link], link.real(form, self._noisy[link][form])
        if isinstance(exact, np.ndarray) and exact.shape != np.shape(actual):
            raise IrrunError(
                f"Output {link.value.name} has shape {exact.shape} in the float model and {np.shape(actual)} in the "
                "quantized one, so they are not two forms of one model."
            )
        return noise_ratio([actual], [exact], self.masks)

    def _keep(self, link: Link, exact: Any, root: Any) -> None:
        self._exact[link], self._noisy[link] = exact, link.converted(root)
        contents = {link.value: exact, **self._noisy[link]}
        link.dtypes.update({slot: each.dtype for slot, each in contents.items() if isinstance(each, np.ndarray)})

    def _measure(self, layer: Layer, run: Run) -> Measure:
        doubted = run.doubted
        exact = self._floats.run(layer.float_ops, {link.value: self._exact[link] for link in layer.reads})
        run.shapes.update({op: getattr(exact[op.outputs[0]], "shape", ()) for op in layer.members})
        self._learn_masks(layer, exact)
        weights = self._quantized.run(layer.weight_ops, {})
        read = {form: self._noisy[link][form] for link, forms in layer.reads.items() for form in forms}
        noisy = self._quantized.run(layer.quantized_ops, weights | read)
        for link in layer.results:
            self._keep(link, exact[link.value], noisy[link.root])
        results = [link for link in layer.results if isinstance(exact[link.value], np.ndarray)]
        if misfits := [link.value for link in results if not _fits(link, noisy[link.root], exact[link.value])]:
            doubted.update(misfits)
            return Measure(own=math.nan)
        if any(link.value in doubted for link in layer.reads):
            return Measure(own=math.nan)
        try:
            found = self._alone(layer, results, exact, weights)
        except RunError:
            found = Measure(own=math.inf)
        if ratio(found.own, found.signal) > _TRUSTED and found.own > _CONTRADICTED * found.accumulated:
            doubted.update(link.value for link in layer.reads if self._drift(link) > _TRUSTED)
        return found

    def _drift(self, link: Link) -> float:
        return noise_ratio([link.real(link.root, self._noisy[link][link.root])], [self._exact[link]], self.masks)

    def _alone(self, layer: Layer, results: list[Link], exact: Values, weights: Values) -> Measure:
        given, forced, paid = self._exact_inputs(layer)
        intended = with_intended_bias(self._quantized, layer, exact, weights)
        own = self._quantized.run(layer.quantized_ops, weights | intended | given)
        paid |= self._rounded_within(layer, own)
        reference = self._again(layer, exact, forced) if forced else exact
        on_rounded = self._again(layer, exact, forced | paid) if paid else reference
        found = Measure(has_stale_bias=bool(intended))
        for link in results:
            form, signal = link.measured, Signal(exact[link.value], self.masks)
            expected, unrounded = reference[link.value], on_rounded[link.value]
            actual = link.real(form, own[form] if form is link.root else link.converted(own[link.root])[form])
            noisy = link.real(form, self._noisy[link][form])
            rounded = unrounded
            if form in link.rounded:
                rounded = link.real(form, link.carried(unrounded)[form])
                self._observe(layer, link, signal.counted(exact[link.value]), link.grids.get(form))
            found.signal += signal.power
            found.size += expected.size
            found.own += signal.error(actual, expected)
            found.of_inputs += signal.error(unrounded, expected)
            found.of_result += signal.error(rounded, unrounded)
            found.of_activations += signal.error(rounded, expected)
            found.accumulated += signal.error(noisy, exact[link.value])
            found.handed_on += signal.error(noisy, actual)
        return found

    def _exact_inputs(self, layer: Layer) -> tuple[Values, Values, Values]:
        """What the quantized ops are to read, and the float values that this rounds: for others, and for itself.

        A layer is spared the roundings of others where it can be. Where not, so that it is still not blamed for
        them, the float ops get the same rounded values.
        """
        given, forced, paid = {}, {}, {}
        for link, forms in layer.reads.items():
            exact = self._exact[link]
            for form in forms:
                is_others = link.owners == [link.maker]
                is_unavoidable = self._quantized.is_coded(form) or self._shares_grid(layer, link)
                if form not in link.rounded or (is_others and form in link.grids and not is_unavoidable):
                    given[form] = link.stored(form, exact)
                    continue
                given[form] = link.carried(exact)[form]
                real = link.real(form, given[form])
                # An op that computes in a narrow float is judged on rounded operands, if their maker could hold them.
                computes = layer.is_quantized and not passes_values_on(layer.head)
                if is_others and (form in link.grids or not computes or _overflows(real, exact)):
                    forced[link.value] = real
                else:
                    paid[link.value] = real
                if layer in link.owners:
                    self._observe(layer, link, Signal(exact, self.masks).counted(exact), link.grids.get(form))
        return given, forced, paid

    def _shares_grid(self, layer: Layer, link: Link) -> bool:
        return not layer.has_weights and is_same_grid(link.grid, layer.results[0].grid)

    def _rounded_within(self, layer: Layer, own: Values) -> Values:
        """The float values that the layer quantizes with scales of this run, as it has rounded them."""
        found = {}
        links = {form: link for link, forms in layer.reads.items() for form in forms}
        for op in layer.quantized_ops:
            if kind(op) == "quantize" and (link := links.get(op.inputs[0])) and (grid := _grid_in_run(op, own)):
                stored = own[op.outputs[0]]
                self._observe(layer, link, self._exact[link], grid)
                if grid.scale.size == 1 or grid.scale.ndim == stored.ndim:
                    real = (stored.astype(np.float32) - grid.zero_point.astype(np.float32)) * grid.scale.astype("f")
                    found[link.value] = real.reshape(stored.shape).astype(link.dtypes[link.value], copy=False)
        return found

    def _again(self, layer: Layer, exact: Values, changed: Values) -> Values:
        computing = [op for op in layer.float_ops if not self._floats.constants.issuperset(op.inputs)]
        return self._floats.run(computing, exact | changed)

    def _observe(self, layer: Layer, link: Link, exact: np.ndarray, grid: Grid | None) -> None:
        found = self.ranges[layer].setdefault(link, Range("result" if link.maker is layer else "input"))
        if grid:
            found.add(exact, grid.low, grid.high, grid.step)
        elif link.narrow_dtype:
            found.add(exact, -largest(link.narrow_dtype), largest(link.narrow_dtype), 0.0)

    def _learn_masks(self, layer: Layer, exact: Values) -> None:
        for op in layer.float_ops:
            made = ops.floats(exact[slot] for slot in op.outputs)
            if made and op.is_literal and made[0].size == 1:
                self.masks.learn_from(made[0])
            elif made and not op.is_literal:
                self.masks.learn_at(op.node, [exact[slot] for slot in op.inputs], made[0])


def leaves_of(args: Sequence[Any]) -> list[Any]:
    """The arguments as a graph has them: with tuples taken apart."""
    return [leaf for each in args for leaf in (leaves_of(each) if isinstance(each, tuple) else [each])]


def _fits(link: Link, root: Any, exact: np.ndarray) -> bool:
    if not isinstance(root, np.ndarray) or root.shape != exact.shape:
        return False
    return link.side.is_coded(link.root) or is_float(root.dtype) == is_float(exact.dtype)


def _overflows(rounded: np.ndarray, exact: np.ndarray) -> bool:
    return bool((np.isinf(rounded) & np.isfinite(exact)).any())


def _grid_in_run(op: Op, values: Values) -> Grid | None:
    form, stored = form_of(op.node), values[op.outputs[0]]
    if form is None or form.result is None:
        return None
    if len(op.outputs) == 3:  # It gives the scale and the zero point that it chose.
        return grid_of(op.node, Coded(0, 1, 2), [values[slot] for slot in op.outputs], stored.dtype)
    return grid_of(op.node, form.result, [values.get(each) for each in op.operands], stored.dtype)
