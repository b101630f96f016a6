"""How a program is called, and what its weights are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from .model import Function, Value, original_name

Role = Literal["input", "parameter", "buffer", "constant"]


@dataclass(frozen=True, eq=False)
class Call:
    """The user's own call, from which a program's flat inputs were made.

    `arguments` holds each argument by name, nested as it was given. A leaf is a `Value`, which stands for the input of
    its name, or the constant that tracing fixed it to.
    `guards` are the Python expressions that tracing assumed to be true of the arguments' sizes, beyond their ranges.
    """

    inputs: tuple[Value, ...]
    arguments: Mapping[str, Any]
    guards: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Signature:
    """What a program's graph does not say about its inputs and weights.

    `call` is None where the entry function's inputs are all that there is to know. `weights` gives the role of each
    parameter and buffer, by the name of its value.

    The rest says how a backend is to call it. A program that `is_second_call` comes after a call on other inputs, for
    which it is compiled. `trainable` is None unless it is differentiated, and then names every value that requires a
    gradient, so that those still do when a cut is fed them. `varying` has the inputs and axes whose sizes differ in
    later calls. `device` is torch's name for where the model was, though the program's own tensors are on the host.
    """

    call: Call | None = None
    weights: Mapping[str, Role] = field(default_factory=dict)
    is_second_call: bool = False
    trainable: frozenset[str] | None = None
    varying: frozenset[tuple[str, int]] = frozenset()
    device: str = "cpu"

    def role(self, value: Value, entry: Function) -> Role:
        """The role of an input of `entry`, or of a constant that it reads."""
        if any(each.name == value.name for each in entry.inputs):
            return "input"
        return self.weights.get(original_name(value.name), "constant")

    def fitted_to(self, entry: Function) -> Signature:
        """What still holds of an edited function.

        The roles always do. The call does while the inputs have the same names, and its guards while they have the same
        types too.
        """
        if self.call is None or self.call.inputs == entry.inputs:
            return self
        if [value.name for value in self.call.inputs] != [value.name for value in entry.inputs]:
            return replace(self, call=None)
        return replace(self, call=replace(self.call, inputs=entry.inputs, guards=()))
