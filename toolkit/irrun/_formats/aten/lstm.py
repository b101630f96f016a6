"""`torch.lstm` step by step. oneDNN's and cuDNN's keep their gates in a workspace that nothing else can read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear


def unrolled(x: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    """Takes the arguments of either overload. Torch itself unrolls packed sequences that differ in length."""
    if not isinstance(arguments[0], Tensor):
        *rest, batch_first = arguments
        output, *state = _layers(x.transpose(0, 1) if batch_first else x, *rest)
        return output.transpose(0, 1) if batch_first else output, *state
    sizes = arguments[0].tolist()
    if sizes[0] != sizes[-1]:
        return torch.lstm(x, *arguments)
    output, *state = _layers(x.unflatten(0, (len(sizes), sizes[0])), *arguments[1:])
    return output.flatten(0, 1), *state


def _layers(
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    directions = 2 if bidirectional else 1
    count = len(weights) // (num_layers * directions)
    finals = []
    for layer in range(num_layers):
        if layer and train and dropout:
            x = torch.dropout(x, dropout, True)
        outputs = []
        for direction in range(directions):
            index = layer * directions + direction
            own = weights[index * count : (index + 1) * count]
            output, *final = _layer(x, state[0][index], state[1][index], own, has_biases, reverse=direction == 1)
            outputs.append(output)
            finals.append(final)
        x = torch.cat(outputs, -1) if bidirectional else outputs[0]
    return x, torch.stack([h for h, _ in finals]), torch.stack([c for _, c in finals])


def _layer(
    x: Tensor, h: Tensor, c: Tensor, weights: Sequence[Tensor], has_biases: bool, reverse: bool
) -> tuple[Tensor, Tensor, Tensor]:
    input_bias, hidden_bias = weights[2:4] if has_biases else (None, None)
    steps = linear(x, weights[0], input_bias).unbind()
    c = c.to(steps[0].dtype)  # Under autocast the fused kernels keep the whole state narrow.
    outputs = []
    for step in reversed(steps) if reverse else steps:
        admit, forget, candidate, emit = (step + linear(h, weights[1], hidden_bias)).chunk(4, -1)
        c = forget.sigmoid() * c + admit.sigmoid() * candidate.tanh()
        h = emit.sigmoid() * c.tanh()
        if len(weights) % 2:
            h = linear(h, weights[-1])
        outputs.append(h)
    return torch.stack(outputs[::-1] if reverse else outputs), h, c
