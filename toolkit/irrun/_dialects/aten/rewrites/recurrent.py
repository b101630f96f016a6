"""Recurrent layers and cells, unrolled over a fixed length into products and activations."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...rewrites import rewrite
from ._axes import cast, widened
from ._numbers import is_fixed, op_name

UNROLLED = "unrolled into products and activations"
KINDS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
MOST_STEPS = 200


def cell_step(kind: str, from_input: Tensor, state: Sequence[Tensor], w_hh: Tensor, b_hh: Any) -> list[Tensor]:
    """The next state. `from_input` is the input's part of the gates."""
    from_state = F.linear(state[0], w_hh, b_hh)
    if kind == "lstm":
        admit, forget, new, show = (from_input + from_state).chunk(4, -1)
        memory = forget.sigmoid() * state[1] + admit.sigmoid() * new.tanh()
        return [show.sigmoid() * memory.tanh(), memory]
    if kind == "gru":
        ours, theirs = from_input.chunk(3, -1), from_state.chunk(3, -1)
        new = (ours[2] + (ours[0] + theirs[0]).sigmoid() * theirs[2]).tanh()
        return [new + (ours[1] + theirs[1]).sigmoid() * (state[0] - new)]
    return [(from_input + from_state).tanh() if kind == "rnn_tanh" else (from_input + from_state).relu()]


def states_of(hx: Any) -> list[Tensor]:
    return [widened(each) for each in ([hx] if isinstance(hx, torch.Tensor) else hx)]


@rewrite(
    "written as products and activations",
    *[f"aten.{kind}_cell.default" for kind in KINDS],
)
def cell_by_products(
    op: Any, x: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None = None, b_hh: Tensor | None = None
) -> Any:
    b_ih, b_hh = [None if bias is None else widened(bias) for bias in (b_ih, b_hh)]
    from_input = F.linear(widened(x), widened(w_ih), b_ih)
    state = cell_step(op_name(op).split("_cell")[0], from_input, states_of(hx), widened(w_hh), b_hh)
    return tuple(cast(each, x.dtype) for each in state) if len(state) == 2 else cast(state[0], x.dtype)


def run_direction(
    kind: str, x: Tensor, state: list[Tensor], weights: Sequence[Tensor], has_biases: bool, is_reversed: bool
) -> tuple[Tensor, list[Tensor]]:
    """One layer in one direction: all its outputs, and its last state. An odd weight at the end is a projection."""
    b_ih, b_hh = weights[2:4] if has_biases else (None, None)
    steps, outputs = F.linear(x, weights[0], b_ih).unbind(0), []
    for from_input in reversed(steps) if is_reversed else steps:
        state = cell_step(kind, from_input, state, weights[1], b_hh)
        if len(weights) % 2:
            state[0] = F.linear(state[0], weights[-1])
        outputs.append(state[0])
    return torch.stack(outputs[::-1] if is_reversed else outputs), state


@rewrite(UNROLLED, *[f"aten.{kind}.input" for kind in KINDS])
def recurrence_unrolled(
    op: Any,
    x: Tensor,
    hx: Any,
    params: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    kind, directions = op_name(op), 2 if bidirectional else 1
    sequence = widened(x.transpose(0, 1) if batch_first else x)
    length, count = sequence.shape[0], len(params) // (num_layers * directions)
    if (train and dropout) or not is_fixed(length) or length * num_layers * directions > MOST_STEPS:
        return NotImplemented
    starts, ends = states_of(hx), []
    for layer in range(num_layers):
        outputs = []
        for at in range(layer * directions, (layer + 1) * directions):
            weights = [widened(each) for each in params[at * count : (at + 1) * count]]
            state = [each[at] for each in starts]
            output, state = run_direction(kind, sequence, state, weights, has_biases, at % directions == 1)
            outputs.append(output)
            ends.append(state)
        sequence = torch.cat(outputs, -1)
    results = [sequence.transpose(0, 1) if batch_first else sequence, *map(torch.stack, zip(*ends, strict=True))]
    return tuple(cast(each, x.dtype) for each in results)
