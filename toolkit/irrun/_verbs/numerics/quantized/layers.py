"""Both programs cut at the values that they share, and whose each rounding is.

The rounding of a value belongs to the layer that makes it, if that is quantized: the scale is that layer's output
scale. Otherwise it is there for the quantized layers that read the value, and belongs to them.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...._dialects.quantization import Grid, form_of
from ...._graph.dataflow import Op, Slot, upstream
from ...._graph.ops import info
from ...._graph.roles import asks_size, with_inner
from ...._graph.types import is_float, is_integer
from ...._judge.alignment.matching import Alignment
from .matching import is_folded, same_values
from .side import Side, Values, declared_dtype, holds_floats, kind, passes_values_on

PRODUCTS = ("matmul", "conv", "conv_transpose")


@dataclass(eq=False)
class Link:
    """A float `value`, and its forms in the quantized program: `root`, and what the conversions in `chain` make of it.

    `rounded` are the forms that hold less than the value does. `grids` has those of them that are on a grid.
    `measured` is the form by which the maker is judged, and `owners` are the layers that the rounding belongs to.
    """

    side: Side
    value: Slot
    root: Slot
    chain: list[Op] = field(default_factory=list)
    rounded: set[Slot] = field(default_factory=set)
    grids: dict[Slot, Grid] = field(default_factory=dict)
    maker: Layer | None = None
    readers: list[Layer] = field(default_factory=list)
    owners: list[Layer] = field(default_factory=list)
    measured: Slot = field(init=False)
    dtypes: dict[Slot, np.dtype] = field(default_factory=dict)  # As seen in a run: a file need not declare them.

    @property
    def forms(self) -> list[Slot]:
        return [self.root, *(op.outputs[0] for op in self.chain)]

    @property
    def grid(self) -> Grid | None:
        return next(iter(self.grids.values()), None)

    @property
    def narrow_dtype(self) -> np.dtype | None:
        """The narrow float that it is rounded to, if that is how it is rounded."""
        if self.grids or not self.rounded:
            return None
        return min((self.dtypes[form] for form in self.rounded), key=lambda dtype: dtype.itemsize)

    def stored(self, form: Slot, real: Any) -> Any:
        """Real numbers as that form holds them. A float form gets them with no rounding but its dtype's."""
        if not isinstance(real, np.ndarray):
            return real
        dtype = self.dtypes.get(form) or declared_dtype(form) or real.dtype
        if not self.side.is_coded(form):
            return real.astype(dtype, copy=False)
        grid = self.grids[form]
        steps = real / np.float32(grid.step)
        steps = (np.rint(steps) if is_integer(dtype) else steps) + np.float32(grid.zero_point.item())
        return np.asarray(np.clip(steps, grid.least, grid.most)).astype(dtype)

    def real(self, form: Slot, content: Any) -> Any:
        """What the contents of that form stand for, in the dtype of the float program."""
        if not isinstance(content, np.ndarray):
            return content
        dtype = self.dtypes[self.value]
        if not self.side.is_coded(form):
            return content.astype(dtype, copy=False)
        grid = self.grids[form]
        real = (content.astype(np.float32) - np.float32(grid.zero_point.item())) * np.float32(grid.step)
        return np.asarray(real, dtype)

    def converted(self, root: Any) -> Values:
        """All its forms, given the contents of the first."""
        values = self.side.run(self._conversions, {self.root: root})
        return {form: values[form] for form in self.forms}

    def carried(self, real: Any) -> Values:
        """All its forms, had the maker computed `real`."""
        return self.converted(self.stored(self.root, real))

    @property
    def _conversions(self) -> list[Op]:
        return upstream(self.forms, {self.root})


@dataclass(eq=False)
class Layer:
    """The ops of both programs that make `results` from other links. `head` is the float op that it is named after.

    `reads` has the forms that the quantized ops read, for every link that either side reads. A layer that `follows`
    only passes on the rounded values of its first operand, and is quantized as long as that is.
    """

    head: Op
    members: list[Op]
    float_ops: list[Op]
    weight_ops: list[Op]
    quantized_ops: list[Op]
    results: list[Link]
    reads: dict[Link, list[Slot]]
    has_weights: bool
    is_quantized: bool = False
    follows: Link | None = None

    @property
    def looks_up(self) -> bool:
        """Whether its results are rows of its weights, as an embedding's are."""
        return self.has_weights and not any(holds_floats(link.value) for link in self.reads)

    @property
    def narrow_dtype(self) -> np.dtype | None:
        return self.results[0].narrow_dtype

    def rounded_reads(self) -> list[Link]:
        return [link for link, forms in self.reads.items() if not link.rounded.isdisjoint(forms)]


@dataclass
class Layers:
    """`outputs` pairs each output's link with the form that the quantized program returns."""

    floats: Side
    quantized: Side
    alignment: Alignment
    inputs: list[Link]
    layers: list[Layer]
    outputs: list[tuple[Link, Slot]]

    def last_uses(self) -> dict[Layer, list[Link]]:
        """The links that nothing needs after each layer."""
        found: dict[Layer, list[Link]] = {layer: [] for layer in self.layers}
        returned = {link for link, _ in self.outputs}
        for link in (each for layer in self.layers for each in layer.results):
            if link not in returned and link.maker:
                found[link.readers[-1] if link.readers else link.maker].append(link)
        return found


def cut(floats: Side, quantized: Side, alignment: Alignment, doubted: Collection[Slot] = ()) -> Layers:
    """The layers between the values that both programs have. No cut is made at the float values that are `doubted`."""
    cutter = _Cutter(floats, quantized, alignment)
    inputs = [cutter.link(alignment.source[new], new) for new in quantized.graph.inputs]
    returned = {(old, quantized.root(new)) for old, new in alignment.results}
    pending: dict[Op | None, list[tuple[Slot, Slot]]] = {}
    for old, root in same_values(alignment, floats, quantized):
        is_readable = not quantized.is_coded(root) or quantized.grid(root) is not None
        is_inner = old in doubted or _is_before_activation(quantized, root)
        if is_readable and (not is_inner or (old, root) in returned):
            pending.setdefault(old.op, []).append((old, root))
    for pairs in pending.values():
        cutter.add_layer(pairs)
    outputs = [(cutter.output(old, new), new) for old, new in alignment.results if floats.is_data(old)]
    found = Layers(floats, quantized, alignment, inputs, cutter.layers, outputs)
    _assign_roundings(found)
    return found


class _Cutter:
    def __init__(self, floats: Side, quantized: Side, alignment: Alignment) -> None:
        self._floats, self._quantized, self._alignment = floats, quantized, alignment
        self.layers: list[Layer] = []
        self._of_value: dict[Slot, Link] = {}
        self._of_form: dict[Slot, Link] = {}
        self._placed: set[Op] = set()

    def link(self, value: Slot, root: Slot, *, converts: bool = True) -> Link:
        side = self._quantized
        link = Link(side, value, root)
        link.measured = root
        width = (declared_dtype(value) or np.dtype(np.float32)).itemsize
        forms = [root]
        for form in forms:
            source = form.op.inputs[0] if form.op and form is not root else None
            if grid := side.grid(form) or (link.grids.get(source) if source else None):
                link.grids[form] = grid
            dtype = declared_dtype(form)
            if grid or source in link.rounded or (dtype is not None and is_float(dtype) and dtype.itemsize < width):
                link.rounded.add(form)
            conversions = [op for op in side.readers(form) if converts and self._is_fixed_conversion(op)]
            link.chain += conversions
            forms += [op.outputs[0] for op in conversions]
        self._of_value.setdefault(value, link)
        for form in forms:
            self._of_form.setdefault(form, link)
        return link

    def add_layer(self, pairs: list[tuple[Slot, Slot]]) -> None:
        """The layer that makes those pairs' values, of one op, unless it is there already."""
        fresh: dict[Slot, Slot] = {}
        for old, root in pairs:
            if old not in self._of_value and root not in self._of_form and root not in fresh.values():
                fresh.setdefault(old, root)
        if fresh:
            self._layer(fresh, converts=True)

    def output(self, old: Slot, new: Slot) -> Link:
        """The link of an output. One whose values are other links' gets a layer of its own, with what ops are left."""
        link = self._of_value.get(old)
        if link and new in link.forms:
            return link
        return self._layer({old: new}, converts=False).results[0]

    def _layer(self, made: dict[Slot, Slot], *, converts: bool) -> Layer:
        floats, side = self._floats, self._quantized
        float_ops, ops = upstream(made, self._of_value), upstream(made.values(), self._of_form)
        reads: dict[Link, list[Slot]] = {}
        for slot in (*(each for op in float_ops for each in op.inputs), *made):
            if slot in self._of_value:
                reads.setdefault(self._of_value[slot], [])
        for slot in dict.fromkeys((*(each for op in ops for each in op.inputs), *made.values())):
            if slot in self._of_form:
                reads.setdefault(self._of_form[slot], []).append(slot)
        computing = [op for op in float_ops if any(map(floats.is_data, op.outputs))]
        members = [op for op in computing if op not in self._placed]
        self._placed.update(members)
        constants = [slot for op in computing for slot in op.inputs if slot in floats.constants]
        layer = Layer(
            head=self._head(members or computing or [slot.op for slot in made if slot.op] or ops or side.graph.ops),
            members=members,
            float_ops=float_ops,
            weight_ops=[op for op in ops if side.constants.issuperset(op.inputs)],
            quantized_ops=[op for op in ops if not side.constants.issuperset(op.inputs)],
            results=[self.link(old, root, converts=converts) for old, root in made.items()],
            reads=reads,
            has_weights=any(map(holds_floats, constants)),
        )
        for link in layer.results:
            link.maker = layer
        for link in reads:
            link.readers.append(layer)
        self.layers.append(layer)
        return layer

    def _head(self, ops: list[Op]) -> Op:
        twin = self._alignment.twin
        return max(ops, key=lambda op: (kind(op) in PRODUCTS, not is_folded(self._floats, op), op in twin))

    def _is_fixed_conversion(self, op: Op) -> bool:
        """One that depends on the run, as in dynamic quantization, is part of the layer that reads its result."""
        side = self._quantized
        if not side.converts(op) or not side.constants.issuperset(op.inputs[1:]):
            return False
        return not side.is_coded(op.outputs[0]) or side.grid(op.outputs[0]) is not None


def _is_before_activation(side: Side, root: Slot) -> bool:
    """Whether it is rounded only after the activation that follows, which makes the two one layer."""
    readers = side.readers(root)
    if len(readers) != 1 or kind(readers[0]) not in ("relu", "clamp") or side.is_coded(root):
        return False
    return any(kind(op) == "quantize" and len(op.outputs) == 1 for op in side.readers(readers[0].outputs[0]))


def _assign_roundings(found: Layers) -> None:
    for layer in found.layers:
        layer.is_quantized = _computes_quantized(layer) or _is_between_grids(layer)
        first, grid = next(iter(layer.reads), None), layer.results[0].grid
        if first and grid and passes_values_on(layer.head) and is_same_grid(first.grid, grid):
            layer.follows = first if first in layer.rounded_reads() and len(layer.rounded_reads()) == 1 else None
    returned = {form for _, form in found.outputs}
    for link in (*found.inputs, *(each for layer in found.layers for each in layer.results)):
        if not link.rounded:
            continue
        readers = [layer for layer in link.readers if link in layer.rounded_reads()]
        read = [form for layer in link.readers if not asks_size(layer.head.node) for form in layer.reads[link]]
        read += [form for form in link.forms if form in returned]
        is_all_rounded = link.rounded.issuperset(read) and bool(link.grids)
        wanting = [layer for layer in readers if layer.is_quantized]
        if link.maker and (link.root in link.rounded or (link.maker.is_quantized and is_all_rounded) or not wanting):
            link.owners = [link.maker]
            link.measured = next((form for form in read if form in link.rounded), link.root)
            if link.root in link.rounded:
                link.measured = link.root
        else:
            link.owners = wanting or readers
        for layer in link.owners:
            layer.is_quantized = True


def _computes_quantized(layer: Layer) -> bool:
    ops = (*layer.weight_ops, *layer.quantized_ops)
    if any(info(node).quantizes or form_of(node) for op in ops for node in with_inner(op.node)):
        return True
    return any(link.root in link.rounded for link in layer.results)


def _is_between_grids(layer: Layer) -> bool:
    """Whether it is a float op that reads and makes only quantized values, which a runtime fuses into one."""
    if layer.has_weights and info(layer.head.node).family in ("arithmetic", "product", "norm"):
        return False
    read = [(link, form) for link, forms in layer.reads.items() for form in forms if holds_floats(link.value)]
    is_fed = bool(read) and all(form in link.grids for link, form in read)
    return is_fed and any(link.grids for link in layer.results)


def is_same_grid(one: Grid | None, other: Grid | None) -> bool:
    return bool(one and other and (one.step, one.low, one.high) == (other.step, other.low, other.high))
