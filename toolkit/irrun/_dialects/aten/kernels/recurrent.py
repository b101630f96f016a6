"""LSTM, GRU and plain recurrent layers. A cell maps its input's projection and its state to the next state."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...maths.contraction import affine
from ...registry import Array, Namespace, kernel
from .dropout import drop

State = tuple[Array, ...]  # The hidden state, then for an LSTM the cell state.
Cell = Callable[[Namespace, Array, Array, State], State]


def _sigmoid(xp: Namespace, x: Array) -> Array:
    return 1 / (1 + xp.exp(-x))


def _lstm(xp: Namespace, from_input: Array, from_hidden: Array, state: State) -> State:
    write, forget, candidate, read = xp.split(from_input + from_hidden, 4, -1)
    memory = _sigmoid(xp, forget) * state[1] + _sigmoid(xp, write) * xp.tanh(candidate)
    return _sigmoid(xp, read) * xp.tanh(memory), memory


def _gru(xp: Namespace, from_input: Array, from_hidden: Array, state: State) -> State:
    (reset_x, update_x, new_x), (reset_h, update_h, new_h) = xp.split(from_input, 3, -1), xp.split(from_hidden, 3, -1)
    candidate = xp.tanh(new_x + _sigmoid(xp, reset_x + reset_h) * new_h)
    return (candidate + _sigmoid(xp, update_x + update_h) * (state[0] - candidate),)


def _tanh(xp: Namespace, from_input: Array, from_hidden: Array, state: State) -> State:
    return (xp.tanh(from_input + from_hidden),)


def _relu(xp: Namespace, from_input: Array, from_hidden: Array, state: State) -> State:
    return (xp.maximum(from_input + from_hidden, 0),)


def _scan(
    xp: Namespace, cell: Cell, sequence: Array, state: State, params: Sequence[Array], has_biases: bool
) -> tuple[Array, State]:
    """One direction of one layer. `params` are two weights, two biases if it has any, and perhaps a projection."""
    w_ih, w_hh, b_ih, b_hh, *projection = params if has_biases else (*params[:2], None, None, *params[2:])
    outputs = []
    for from_input in affine(xp, sequence, w_ih, b_ih):
        state = cell(xp, from_input, affine(xp, state[0], w_hh, b_hh), state)
        if projection:
            state = (affine(xp, state[0], projection[0], None), *state[1:])
        outputs.append(state[0])
    return xp.stack(outputs), state


def _register(name: str, cell: Cell) -> None:
    @kernel(f"aten.{name}_cell.default")
    def step(xp: Namespace, input: Array, hx: Any, w_ih: Array, w_hh: Array, b_ih: Array, b_hh: Array) -> Any:
        state = hx if cell is _lstm else (hx,)
        state = cell(xp, affine(xp, input, w_ih, b_ih), affine(xp, state[0], w_hh, b_hh), state)
        return state if cell is _lstm else state[0]

    @kernel(f"aten.{name}.input", random=True)
    def layers(
        xp: Namespace,
        input: Array,
        hx: Any,
        params: Sequence[Array],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
        *,
        rng: Any,
    ) -> Sequence[Array]:
        directions = (1, -1) if bidirectional else (1,)
        count = len(params) // (num_layers * len(directions))
        initial = list(zip(*hx, strict=True)) if cell is _lstm else [(hidden,) for hidden in hx]
        sequence = input.swapaxes(0, 1) if batch_first else input
        finals = []
        for layer in range(num_layers):
            if layer and train and dropout:
                sequence = drop(xp, sequence, dropout, rng)[0]
            halves = []
            for index, direction in enumerate(directions, layer * len(directions)):
                own = params[index * count : (index + 1) * count]
                outputs, final = _scan(xp, cell, sequence[::direction], initial[index], own, has_biases)
                halves.append(outputs[::direction])
                finals.append(final)
            sequence = xp.concatenate(halves, -1)
        return sequence.swapaxes(0, 1) if batch_first else sequence, *map(xp.stack, zip(*finals, strict=True))


_register("lstm", _lstm)
_register("gru", _gru)
_register("rnn_tanh", _tanh)
_register("rnn_relu", _relu)
