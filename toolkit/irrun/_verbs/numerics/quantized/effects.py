"""Share the noise at the outputs among the layers, with no further run.

The noise of a layer's result is partly its own and partly handed on from its inputs, and both parts were measured.
Taking later layers to treat both alike, the noise at an output can be followed back to where it was made.
"""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np

from ..noise import ratio
from .layers import Layer, Layers
from .measuring import Measure, Run
from .side import kind

# Their operands' errors add up as they are. Those of any other op count in proportion to the operand.
_ADDITIVE = ("add", "sub", "elementwise_sum", "cat", "stack", "where", "maximum", "minimum")


def effects(layers: Layers, run: Run) -> dict[Layer, float]:
    """For each layer, its noise over the signal at the output where that is worst.

    If an output is not finite there is nothing to share, and only the layers that break have an effect that is known.
    """
    measures = run.measures
    if not all(map(math.isfinite, run.output_noise)):
        return {layer: math.inf if each.own == math.inf else math.nan for layer, each in measures.items()}
    arriving: dict[Layer, np.ndarray] = defaultdict(lambda: np.zeros(len(layers.outputs)))
    for index, (link, _) in enumerate(layers.outputs):
        if link.maker:
            arriving[link.maker][index] += run.output_noise[index]
    found = {}
    for layer in reversed(layers.layers):
        measure = measures[layer]
        makers = [link.maker for link in layer.reads if link.maker]
        weights = {maker: _weight(layer, measures[maker]) for maker in makers}
        total = sum(weights.values())
        share = _share(measure.own, measure.own + measure.handed_on) if total else 1.0
        found[layer] = float((arriving[layer] * share).max(initial=0))
        for maker, weight in weights.items():
            arriving[maker] += arriving[layer] * (1 - share) * _share(weight, total)
    return found


def _weight(reader: Layer, read: Measure) -> float:
    if kind(reader.head) in ("cat", "stack"):
        return read.accumulated
    return (
        read.accumulated / (read.size or 1) if kind(reader.head) in _ADDITIVE else ratio(read.accumulated, read.signal)
    )


def _share(part: float, whole: float) -> float:
    if part == math.inf:
        return 1.0
    return part / whole if part > 0 and whole > 0 else 0.0
