"""Tell a layer's own error from that of an integer bias which was made for another input scale.

Such a bias is in units of the input's scale times the weights'. So a wrong scale on a value also spoils the bias of
every layer that reads it, by more than it harms the layer whose scale it is.
"""

from __future__ import annotations

import math

import numpy as np

from ...._dialects.quantization import form_of
from .layers import Layer
from .side import Side, Values

_LEAST_FACTOR = 1.2
_MOST_RESIDUAL = 0.1


def with_intended_bias(side: Side, layer: Layer, exact: Values, weights: Values) -> Values:
    """The layer's integer bias as its input's scale needs it, if that scale is what is off. Otherwise nothing."""
    op = next((each for each in layer.quantized_ops if form_of(each.node)), None)
    form = form_of(op.node) if op else None
    if not op or not form or form.integer_bias is None:
        return {}
    slot, wanted = (next(iter(each), None) for each in (op.operands[form.integer_bias :], layer.head.operands[2:]))
    link = next((link for link in layer.reads if op.operands[0] in link.grids), None)
    weight_scale = weights.get(op.operands[form.operands[1].index + 1])
    if link is None or slot not in weights or wanted not in exact or weight_scale is None:
        return {}
    grid, values = link.grids[op.operands[0]], exact[link.value]
    actual, intended = (weights[slot] * weight_scale * grid.step).ravel(), exact[wanted].astype(np.float64).ravel()
    if actual.shape != intended.shape or not intended.any() or not values.size:
        return {}
    factor = float(actual @ intended / (intended @ intended))
    is_multiple = np.linalg.norm(actual - factor * intended) < _MOST_RESIDUAL * np.linalg.norm(actual)
    if not is_multiple or factor <= 0 or 1 / _LEAST_FACTOR < factor < _LEAST_FACTOR:
        return {}
    # The bias or the weights' scale may be off instead. Then the input's range fits its values as it is.
    span = float(values.max(initial=0) - values.min(initial=0))
    excess = (grid.high - grid.low) / span if span else math.nan
    if not abs(math.log(excess / factor)) < abs(math.log(excess)):
        return {}
    return {slot: np.rint(weights[slot] / factor).astype(weights[slot].dtype)}
