"""The quantized program with some layers left in float, as its quantizer would make it if told to skip them.

A rounding stays for as long as the layer that makes the value, or any that reads it, is still quantized.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...._graph.dataflow import Op, Slot
from .. import ops
from ..lowering import rounded
from .layers import Layer, Layers, Link
from .measuring import leaves_of
from .side import Values

# ONNX Runtime quantizes the float weights of these as it loads a model, if their input and result are quantized.
_QUANTIZED_ON_LOADING = ("onnx.Conv", "onnx.ConvTranspose", "onnx.Gemm")


def needing(link: Link) -> set[Layer]:
    """The layers that must all be left in float for a link's value to be exact, when it is read or passed on."""
    found: set[Layer] = set()
    pending = [link]
    while pending:
        each = pending.pop()
        found.update(_wanting(each))
        pending += [result for layer in each.readers if layer.follows is each for result in layer.results]
    return found


def _wanting(link: Link) -> Iterator[Layer]:
    readers = [layer for layer in link.readers if link in layer.rounded_reads()]
    for layer in (*readers, *link.owners):
        if layer.is_quantized and not layer.follows:
            yield layer


class Mixed:
    """The program with the `kept` layers in float. A float16 converter may round the values between them even so."""

    def __init__(self, layers: Layers, kept: Collection[Layer], is_narrow_between: bool) -> None:
        self._layers, self._kept, self._is_narrow_between = layers, kept, is_narrow_between
        self._narrow_weights = {
            slot for layer in layers.layers if layer not in kept for op in layer.float_ops for slot in op.inputs
        }
        self._unrounded: dict[Link, Any] = {}  # Where the maker gives real numbers.
        self._forms: dict[Link, Values] = {}  # Where the rounding stays.

    @np.errstate(all="ignore")
    def run(self, args: Sequence[Any]) -> list[Any]:
        """Its outputs, as real numbers."""
        layers, last_uses = self._layers, self._layers.last_uses()
        given = dict(zip(layers.floats.graph.inputs, leaves_of(args), strict=True))
        for link in layers.inputs:
            self._hand_on(link, link.real(link.root, link.stored(link.root, given[link.value])))
        for layer in layers.layers:
            if layer in self._kept or (layer.follows and layer.follows not in self._forms):
                self._run_in_float(layer)
            else:
                self._run_quantized(layer)
            for link in last_uses[layer]:
                self._unrounded.pop(link, None)
                self._forms.pop(link, None)
        # An output keeps its dtype, whatever is left in float.
        return [link.real(form, link.stored(form, self._real(link, form))) for link, form in layers.outputs]

    def _run_in_float(self, layer: Layer) -> None:
        floats = self._layers.floats
        values = {link.value: self._real(link, next(iter(forms), link.measured)) for link, forms in layer.reads.items()}
        for op in layer.float_ops:
            if op is layer.head and self._is_quantized_on_loading(layer):
                values[op.inputs[1]] = _in_eight_bits(values[op.inputs[1]])
            floats.run([op], values)
            if layer.narrow_dtype and self._stays_narrow(op):
                lower = partial(rounded, dtype=layer.narrow_dtype)
                values.update({slot: ops.mapped(lower, values[slot]) for slot in op.outputs})
        for link in layer.results:
            self._hand_on(link, values[link.value])

    def _stays_narrow(self, op: Op) -> bool:
        """Of a kept layer's op. A weight is stored once, so it is narrow if any other layer needs it so."""
        return op.outputs[0] in self._narrow_weights if op.path is None else self._is_narrow_between

    def _run_quantized(self, layer: Layer) -> None:
        values = {}
        for link, forms in layer.reads.items():
            for form in forms:
                values[form] = (
                    self._forms[link][form] if link in self._forms else link.stored(form, self._unrounded[link])
                )
        self._layers.quantized.run((*layer.weight_ops, *layer.quantized_ops), values)
        for link in layer.results:
            if link.measured in link.rounded:
                self._forms[link] = link.converted(values[link.root])
            else:
                self._hand_on(link, link.real(link.root, values[link.root]))

    def _hand_on(self, link: Link, real: Any) -> None:
        if link.narrow_dtype and self._is_narrow_between:
            real = ops.mapped(partial(rounded, dtype=link.narrow_dtype), real)
        self._unrounded[link] = real
        if self._is_wanted(link):
            self._forms[link] = link.carried(real)

    def _is_wanted(self, link: Link) -> bool:
        return any(layer not in self._kept for layer in _wanting(link))

    def _real(self, link: Link, form: Slot) -> Any:
        """What a float op gets in place of that form. Integers are made only for the ops that compute with them."""
        is_rounded_for_all = form in link.grids and not link.side.is_coded(form) and not link.side.is_coded(link.root)
        if link in self._unrounded and not (link in self._forms and is_rounded_for_all):
            return self._unrounded[link]
        return link.real(form, self._forms[link][form])

    def _is_quantized_on_loading(self, layer: Layer) -> bool:
        head, result = layer.head, layer.results[0]
        if head.node.op not in _QUANTIZED_ON_LOADING or head.inputs[1] not in self._layers.floats.constants:
            return False
        is_fed = any(link in self._forms and link.grids for link in layer.reads)
        return is_fed and bool(result.grids) and self._is_wanted(result)


def _in_eight_bits(weights: np.ndarray) -> np.ndarray:
    low, high = weights.min(initial=0), weights.max(initial=0)
    step = (high - low) / 255 or 1
    first = np.rint(low / step)
    return (np.clip(np.rint(weights / step), first, first + 255) * step).astype(weights.dtype)
