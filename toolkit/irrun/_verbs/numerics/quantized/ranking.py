"""`QuantizationRanking`: the table of layers, its summary, and the choice of layers to leave in float."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ...._engine.columns import identify
from ...._graph.dataflow import Op
from ...._graph.model import Node
from ...._graph.program import Program
from ...._graph.roles import is_op, with_inner
from ...._judge.quantized.flow import quantizes
from ...._support.errors import IrrunError
from ...._support.text import count
from .. import keeping
from ..display import as_html
from ..noise import decibels, noise_ratio, ratio
from .effects import effects
from .layers import PRODUCTS, Layer, Layers, cut
from .matching import align, is_folded
from .measuring import Meter, Run
from .mixed import Mixed, needing
from .ranges import Histogram
from .side import Side, holds_floats, kind
from .unrounded import UNROUNDED

_COLUMNS = [
    "name",
    "op",
    "snr",
    "effect",
    "accumulated",
    "clipped",
    "cause",
    "layer",
    "note",
    "shape",
    "module",
    "source",
]
_LITTLE_REACH = 0.2
_FLOAT_ROUNDING = 1e-12  # Less noise than this is what float32 makes of the same sums in another order.


def rank_layers(program: Program, quantized: Program, calls: Sequence[Sequence[Any]]) -> QuantizationRanking:
    """Measure on each of `calls`, which are arguments of `program`. Values that were matched wrongly are cut anew."""
    if quantizes(program.entry) and not quantizes(quantized.entry):
        raise IrrunError("The source is quantized and quantized= is not. Give them the other way round.")
    sides = Side(program), Side(quantized)
    alignment, doubted = align(*sides), set[Any]()
    while True:
        layers = cut(*sides, alignment, doubted)
        meter = Meter(layers)
        runs = [meter.run(args) for args in calls]
        found = {value for run in runs for value in run.doubted if value.op}
        if found <= doubted:
            return QuantizationRanking(layers, meter, calls, runs)
        doubted |= found


class QuantizationRanking:
    """`table` has a row per op of the float program, worst first by `snr`: its layer's own, in dB, on exact inputs.

    `worst` is the node of the first row, or None if no layer adds any error. `output_snrs` has the SNR at each output.
    `ok` says that every layer was measured and none breaks; how many dB are enough is the user's to judge.
    """

    def __init__(self, layers: Layers, meter: Meter, calls: Sequence[Sequence[Any]], runs: Sequence[Run]) -> None:
        self._layers, self._meter, self._calls, self._runs = layers, meter, calls, runs
        self.program, self.quantized = layers.floats.program, layers.quantized.program
        self.inputs_generated = self.program.inputs_generated
        self.output_snrs = [decibels(max(each)) for each in zip(*(run.output_noise for run in runs), strict=True)]
        per_run = [effects(layers, run) for run in runs]
        self._effects = {layer: float(np.max([each[layer] for each in per_run])) for layer in layers.layers}
        self._layer_of = {op.node.name: layer for layer in layers.layers for op in layer.members}
        rows = sorted(self._rows(), key=lambda pair: (math.isnan(pair[1]["snr"]), np.nan_to_num(pair[1]["snr"])))
        self.table = pd.DataFrame([row for _, row in rows], columns=_COLUMNS)
        self.worst = rows[0][0] if rows and rows[0][1]["snr"] < math.inf else None
        self.notes = list(self._notes())
        self.ok = not self.notes and -math.inf not in (*self.output_snrs, *self.table["snr"])

    @property
    def summary(self) -> str:
        head = "On generated inputs, " if self.inputs_generated else ""
        if self.worst is None:
            finding = "no layer adds any error."
        else:
            row = self.table.iloc[0]
            verdict = (
                "breaks" if row["snr"] == -math.inf else f"is the worst layer, with {row['snr']:.1f} dB of its own"
            )
            clipped = f", and {row['clipped']:.1%} of its values are clipped" if row["clipped"] >= 0.0005 else ""
            finding = f"{self.worst.describe()} {verdict}. Its {row['cause']} are the cause{clipped}."
        if not head and self.worst is None:
            finding = finding.capitalize()
        sentences = [head + finding]
        worst = min(self.output_snrs, default=math.inf)
        if worst == -math.inf:
            sentences.append("The quantized run spoils an output with NaN or infinities.")
        elif worst < math.inf:
            sentences.append(f"The outputs have {worst:.1f} dB.")
        return " ".join([*sentences, *self.notes])

    def histogram(self, name: str) -> Histogram | None:
        """The values that this op's layer rounds, and their range. None if it rounds only weights, or nothing."""
        if name not in self._layer_of and name not in self.table["name"].to_numpy():
            raise IrrunError(f"The ranking has no row named {name!r}.")
        ranges = self._meter.ranges[self._layer_of[name]].values() if name in self._layer_of else ()
        worst = max(ranges, key=lambda each: (each.clipped, each.of == "result"), default=None)
        return worst.histogram() if worst else None

    def keep(self, snr: float = 30) -> list[str]:
        """The names of the fewest nodes found that, left in float, give `snr` dB at every output on every input.

        Each choice is tried by a run of that mix. Raises `IrrunError` if none reaches the target.
        """
        layers = self._layers.layers
        if any(layer.narrow_dtype for layer in layers):
            kept = set(keeping.whatever_the_casts(self.program, partial(self._fewest, snr)))
        else:
            kept = set(self._fewest(snr, False))
        ops = [op for layer in layers if layer in kept for op in self._to_name(layer)]
        names = keeping.names_of(node for op in ops for node in with_inner(op.node))
        return [*names, *(name for op in ops if (name := self._renamed(op)))]

    def __repr__(self) -> str:
        return f"<QuantizationRanking of {len(self.table)} ops. {self.summary}>"

    def _repr_html_(self) -> str:
        return as_html(self.summary, self.table)

    def _total(self, layer: Layer, power: str) -> float:
        return sum(getattr(run.measures[layer], power) for run in self._runs)

    def _own(self, layer: Layer) -> float:
        """Its noise over its signal. A float layer that only reads what was rounded for others adds none."""
        own = self._total(layer, "own")
        if not layer.is_quantized and own <= self._total(layer, "of_inputs") * 1.001:
            return 0.0
        found = ratio(own, self._total(layer, "signal"))
        return 0.0 if found < _FLOAT_ROUNDING else found

    def _differs(self, layer: Layer) -> bool:
        return not layer.follows and self._own(layer) != 0

    def _effect(self, layer: Layer) -> float:
        """With its share of what the float layers beside it suffer from the roundings that it asks for."""
        if not self._own(layer):
            return 0.0
        found = self._effects[layer]
        for link in layer.reads:
            if layer in link.owners:
                others = [each for each in link.readers if not each.is_quantized and link in each.rounded_reads()]
                found += sum(self._effects[each] / len(each.rounded_reads()) for each in others)
        return found

    def _rows(self) -> Iterator[tuple[Node, dict[str, Any]]]:
        floats = self._layers.floats
        heads: dict[Op, Layer] = {}
        for layer in sorted(self._layers.layers, key=self._own):
            heads[layer.head] = layer
        layer_of = {op: layer for layer in self._layers.layers for op in layer.members}
        unmeasured = dict.fromkeys(("snr", "effect", "accumulated", "clipped"), math.nan) | {"cause": ""}
        for op in floats.graph.ops:
            if not is_op(op.node) or not any(map(floats.is_data, op.outputs)):
                continue
            if op in heads:
                facts = self._facts(heads[op])
            elif op in layer_of:
                name = layer_of[op].head.node.name
                facts = unmeasured | {"layer": name, "note": f"measured as part of {name}"}
            else:
                facts = unmeasured | {"layer": op.node.name, "note": "not measured: no output depends on it"}
            shape = self._runs[0].shapes.get(op)
            yield op.node, identify(op.node, ()) | facts | {"shape": shape}

    def _facts(self, layer: Layer) -> dict[str, Any]:
        own, activations = self._own(layer), self._total(layer, "of_activations")
        is_weights = layer.looks_up or (layer.has_weights and self._total(layer, "own") > 2 * activations)
        return {
            "snr": decibels(own),
            "effect": decibels(self._effect(layer)),
            "accumulated": decibels(ratio(self._total(layer, "accumulated"), self._total(layer, "signal"))),
            "clipped": max((each.clipped for each in self._meter.ranges[layer].values()), default=0.0),
            "cause": ("weights" if is_weights else "activations") if own > 0 else "",
            "layer": layer.head.node.name,
            "note": "; ".join(self._remarks(layer)),
        }

    def _remarks(self, layer: Layer) -> Iterator[str]:
        if math.isnan(self._own(layer)):
            yield "not measured: its values could not be matched"
        if others := self._unmatched(layer):
            yield f"measured together with {count(len(others), 'op')} whose results the quantized model lacks"
        if layer.head.node.regions:
            yield "measured together with the ops inside it"
        if any(run.measures[layer].has_stale_bias for run in self._runs):
            yield "its integer bias was made for another scale of its input, which is not counted here"
        for link, seen in self._meter.ranges[layer].items():
            if link.grid and 0 < seen.reach < _LITTLE_REACH:
                yield f"the range of its {seen.of} is {1 / seen.reach:.3g} times as wide as these values need"
        if not layer.is_quantized:
            yield "not quantized, but its results differ" if self._own(layer) > 0 else "not quantized"

    def _unmatched(self, layer: Layer) -> list[Op]:
        return [op for op in layer.members if op is not layer.head and not is_folded(self._layers.floats, op)]

    def _notes(self) -> Iterator[str]:
        layers = self._layers.layers
        if not any(layer.is_quantized for layer in layers):
            yield "Nothing in the second model is quantized or narrowed."
        if UNROUNDED in self.program.notes:
            yield UNROUNDED
        if merged := [each for each in layers if any(kind(op) in PRODUCTS for op in self._unmatched(each))]:
            yield (
                f"In {count(len(merged), 'place')}, first at {merged[0].head.node.name}, several layers could not be "
                "matched one by one and were measured as one."
            )
        if missed := [layer for layer in layers if math.isnan(self._own(layer))]:
            yield f"{count(len(missed), 'layer')} could not be measured, first {missed[0].head.node.name}."
        for program, which in ((self.program, "float"), (self.quantized, "quantized")):
            if program.missing:
                yield f"The {which} model lacks the values of some weights, so these figures are of stand-ins."

    def _sources(self, items: set[Layer]) -> Iterator[keeping.Source[Layer]]:
        """Each layer's effect, split by what must be left in float to be rid of it."""
        for layer in self._layers.layers:
            power, own = self._effects[layer], self._total(layer, "own")
            if math.isnan(power):
                power = self._own(layer)
            if not own > 0:
                continue
            itself = frozenset({layer} & items)
            of_result = frozenset(each for link in layer.results for each in needing(link)) | itself
            rounded = [link for link in layer.rounded_reads() if link.owners != [link.maker]]
            of_inputs = frozenset(each for link in rounded for each in needing(link)) | itself
            if own == math.inf:
                yield keeping.Source(math.inf, of_result)
                continue
            result, inputs = (min(self._total(layer, part) / own, 1) for part in ("of_result", "of_inputs"))
            yield keeping.Source(power * result, of_result)
            yield keeping.Source(power * inputs, of_inputs)
            yield keeping.Source(power * (1 - result - inputs), itself)

    def _fewest(self, snr: float, is_narrow_between: bool) -> list[Layer]:
        layers = self._layers.layers
        items = [layer for layer in layers if (layer.is_quantized and not layer.follows) or self._differs(layer)]
        size = sum(measure.size for run in self._runs for measure in run.measures.values())
        runs = keeping.runs_allowed(len(layers) * len(self._runs), size)
        noise = partial(self._noise, is_narrow_between)
        return keeping.fewest(items, list(self._sources(set(items))), noise, snr, runs)

    def _noise(self, is_narrow_between: bool, kept: frozenset[Layer]) -> float:
        if not kept:
            return max(noise for run in self._runs for noise in (0.0, *run.output_noise))
        outputs = (Mixed(self._layers, kept, is_narrow_between).run(args) for args in self._calls)
        with np.errstate(all="ignore"):
            pairs = zip(outputs, self._runs, strict=True)
            return max(noise_ratio(ours, run.outputs, self._meter.masks) for ours, run in pairs)

    def _to_name(self, layer: Layer) -> list[Op]:
        """An activation that was fused into the layer is quantized only if the layer is, so it needs no name."""
        if layer.narrow_dtype:
            return [op for op in layer.float_ops if op.path is not None and any(map(holds_floats, op.outputs))]
        return [layer.head, *self._unmatched(layer)]

    def _renamed(self, op: Op) -> str:
        """ONNX Runtime's dynamic quantizer makes a Gemm a MatMul, and skips it only by the name of that."""
        twin, name = self._layers.alignment.twin.get(op), f"{op.node.name}_MatMul"
        return name if twin and op.node.op == "onnx.Gemm" and twin.node.name.startswith(name) else ""
