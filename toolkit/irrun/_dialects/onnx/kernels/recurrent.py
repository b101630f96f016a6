"""RNN, GRU and LSTM: three cells, and one loop over time and direction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...maths.contraction import matmul
from ...maths.special import library
from ...registry import Array, Namespace, kernel

Activation = Callable[[Array], Array]
States = tuple[Array, ...]
# From the direction, its activations, the projected input of one step and the states, to the next states.
Cell = Callable[[int, Sequence[Activation], Array, States], States]
# From the direction and an array, to its product with that direction's weight.
Product = Callable[[int, Array], Array]

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda xp, x: xp.maximum(x, 0), ()),
    "tanh": (lambda xp, x: xp.tanh(x), ()),
    "sigmoid": (lambda xp, x: library(xp).expit(x), ()),
    "affine": (lambda xp, x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda xp, x, alpha: xp.where(x >= 0, x, alpha * x), (0.01,)),
    "thresholdedrelu": (lambda xp, x, alpha: xp.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda xp, x, alpha, beta: alpha * xp.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda xp, x, alpha, beta: xp.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda xp, x, alpha: xp.where(x >= 0, x, alpha * xp.expm1(x)), (1.0,)),
    "softsign": (lambda xp, x: x / (1 + abs(x)), ()),
    "softplus": (lambda xp, x: xp.logaddexp(x, 0), ()),
}
_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}


def named_activations(
    xp: Namespace, names: Sequence[str], alphas: Sequence[float], betas: Sequence[float], clip: float | None = None
) -> list[Activation]:
    """Those that take an alpha or a beta take the next one. `clip` bounds their inputs."""
    supplies = iter(alphas), iter(betas)

    def bind(name: str) -> Activation:
        if name.lower() not in _ACTIVATIONS:
            raise ValueError(f"unknown activation {name!r}")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(xp, x if clip is None else xp.clip(x, -clip, clip), *parameters)

    return [bind(name) for name in names]


def _unroll(
    xp: Namespace,
    cell: Cell,
    defaults: tuple[str, ...],
    project: Product,
    sizes: tuple[int, int],
    x: Array,
    bias: Array | None,
    sequence_lens: Array | None,
    initial: Sequence[Array | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> States:
    """All the hidden states, then the last of each kind of state. `sizes` count the directions and the hidden units."""
    backwards, (directions, hidden) = _BACKWARDS[direction], sizes
    if directions != len(backwards) or hidden_size not in (None, hidden):
        raise ValueError(f"the weights are for {directions} direction(s) and a hidden size of {hidden}")
    functions = named_activations(xp, activations or defaults * directions, activation_alpha, activation_beta, clip)
    if layout:
        x, initial = x.swapaxes(0, 1), [state if state is None else state.swapaxes(0, 1) for state in initial]
    steps, batch = x.shape[:2]
    lengths = xp.full((batch, 1), steps) if sequence_lens is None else sequence_lens[:, None]
    if ((lengths < 0) | (lengths > steps)).any():
        raise ValueError(f"sequence_lens must lie between 0 and {steps}")
    shortest = int(lengths.min(initial=steps))
    y = xp.zeros((steps, directions, batch, hidden), x.dtype)
    last = xp.zeros((len(initial), directions, batch, hidden), x.dtype)
    for index, backward in enumerate(backwards):
        projected = project(index, x) + (0 if bias is None else bias[index])
        own = functions[index * len(defaults) : (index + 1) * len(defaults)]
        states = tuple(xp.zeros((batch, hidden), x.dtype) if state is None else state[index] for state in initial)
        for t in range(steps)[:: -1 if backward else 1]:
            following = cell(index, own, projected[t], states)
            if t < shortest:
                states, y[t, index] = following, following[0]
            else:
                states = tuple(xp.where(t < lengths, new, old) for new, old in zip(following, states, strict=True))
                y[t, index] = xp.where(t < lengths, states[0], 0)
        last[:, index] = xp.where(lengths > 0, xp.stack(states), 0)
    return (y.transpose(2, 0, 1, 3), *last.swapaxes(1, 2)) if layout else (y, *last)


def _product_with(xp: Namespace, weights: Array) -> Product:
    return lambda index, x: matmul(xp, x, weights[index].T)


def _summed(b: Array | None) -> Array | None:
    """The input's biases plus the recurrence's."""
    return None if b is None else b.reshape(len(b), 2, -1).sum(1)


@kernel("onnx.RNN")
def rnn(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    **attrs: Any,
) -> States:
    def cell(index: int, functions: Sequence[Activation], projected: Array, states: States) -> States:
        return (functions[0](projected + states[0] @ r[index].T),)

    project, sizes = _product_with(xp, w), (len(w), r.shape[2])
    return _unroll(xp, cell, ("Tanh",), project, sizes, x, _summed(b), sequence_lens, [initial_h], **attrs)


@kernel("onnx.GRU")
def gru(
    xp: Namespace,
    x: Array,
    w: Array,
    r: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    *,
    linear_before_reset: int = 0,
    **attrs: Any,
) -> States:
    size = r.shape[2]
    input_bias, bias = xp.split(xp.zeros((len(w), 6 * size), x.dtype) if b is None else b, 2, 1)
    gates, candidate = slice(2 * size), slice(2 * size, None)

    def cell(index: int, functions: Sequence[Activation], projected: Array, states: States) -> States:
        (f, g), (h,) = functions, states
        opened = f(projected[:, gates] + h @ r[index, gates].T + bias[index, gates])
        update, reset = opened[:, :size], opened[:, size:]
        linear = (h if linear_before_reset else reset * h) @ r[index, candidate].T + bias[index, candidate]
        proposed = g(projected[:, candidate] + (reset * linear if linear_before_reset else linear))
        return ((1 - update) * proposed + update * h,)

    project, sizes = _product_with(xp, w), (len(w), size)
    return _unroll(xp, cell, ("Sigmoid", "Tanh"), project, sizes, x, input_bias, sequence_lens, [initial_h], **attrs)


@kernel("onnx.LSTM")
def lstm(xp: Namespace, x: Array, w: Array, r: Array, *operands: Array | None, **attrs: Any) -> States:
    return lstm_by(xp, _product_with(xp, w), _product_with(xp, r), (len(w), r.shape[2]), x, *operands, **attrs)


def lstm_by(
    xp: Namespace,
    project: Product,
    recur: Product,
    sizes: tuple[int, int],
    x: Array,
    b: Array | None = None,
    sequence_lens: Array | None = None,
    initial_h: Array | None = None,
    initial_c: Array | None = None,
    p: Array | None = None,
    *,
    input_forget: int = 0,
    **attrs: Any,
) -> States:
    """An LSTM whose products, with the input and with the hidden state, are those given."""
    size = sizes[1]

    def peeping(gate: Array, index: int, which: int, c: Array) -> Array:
        return gate if p is None else gate + p[index, which * size : (which + 1) * size] * c

    def cell(index: int, functions: Sequence[Activation], projected: Array, states: States) -> States:
        (f, g, h), (hidden, c) = functions, states
        i, o, forget, candidate = (projected + recur(index, hidden)).reshape(len(c), 4, size).swapaxes(0, 1)
        i = f(peeping(i, index, 0, c))
        c = (1 - i if input_forget else f(peeping(forget, index, 2, c))) * c + i * g(candidate)
        return f(peeping(o, index, 1, c)) * h(c), c

    defaults = ("Sigmoid", "Tanh", "Tanh")
    return _unroll(xp, cell, defaults, project, sizes, x, _summed(b), sequence_lens, [initial_h, initial_c], **attrs)
