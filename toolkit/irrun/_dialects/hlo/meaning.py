"""How ops of HLO are compared: as the StableHLO that they translate to."""

import contextlib
from dataclasses import replace

from ..._graph.dataflow import Op
from ..._support.errors import IrrunError
from ..stablehlo import meaning as stablehlo
from .attributes import TRANSLATIONS

# What `TRANSLATIONS` restates in other words, or gives for the sake of another op's kernel.
_RESTATED = {
    **dict.fromkeys(("broadcast_in_dim", "transpose", "concatenate", "sort", "scan", "map"), ("dimensions",)),
    **dict.fromkeys(("get_dimension_size", "set_dimension_size"), ("dimensions",)),
    **dict.fromkeys(("reduce_window", "select_and_scatter"), ("window", "lhs_dilation", "rhs_dilation")),
    "compare": ("direction", "type", "order"),
    "convolution": ("window", "dim_labels", "window_dimensions", "base_dilations", "window_dilations"),
    "dot_general": ("lhs_batch_dims", "rhs_batch_dims", "lhs_contracting_dims", "rhs_contracting_dims"),
    "dynamic_slice": ("dynamic_slice_sizes",),
    "pad": ("padding",),
    "rng": ("distribution",),
    "rng_bit_generator": ("algorithm",),
    "scatter": ("whole_windows",),
    "slice": ("slice",),
}


def _restate(op: Op, translate: bool) -> None:
    if translation := TRANSLATIONS.get(op.kind.removeprefix("hlo.")):
        name, restated = translation
        op.kind = f"stablehlo.{name}"
        with contextlib.suppress(IrrunError, LookupError, TypeError):  # Damaged attributes stay as they were written.
            if translate:
                attrs = {**op.attrs, **restated(op.attrs)}
                op.attrs = {key: value for key, value in attrs.items() if key not in _RESTATED.get(name, ())}
    stablehlo.restate(op, translate)


MEANING = replace(stablehlo.MEANING, namespaces=("hlo",), restate=_restate)
