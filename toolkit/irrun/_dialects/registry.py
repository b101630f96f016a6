"""The table of irrun's own kernels.

A kernel is `fn(xp, *arguments)`, where `xp` is NumPy or a namespace like it. It never writes to its operands, and
leaves to the engine the check of its results, their layout in memory, and copying where an op promises a new tensor.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import numpy as np

from .._support.errors import IrrunError

Array = Any
Namespace = Any
_F = TypeVar("_F", bound=Callable[..., Any])

# The `xp` that executors hand to kernels. A GPU sets it for the time of one op, decompositions included.
NAMESPACE: ContextVar[Namespace] = ContextVar("namespace", default=np)


class Unsupported(Exception):
    """Raised by a kernel for arguments that it does not cover; the engine then decomposes or delegates the op."""


class Delegate(Unsupported):
    """Skips the decomposition too, for arguments on which that is known to disagree with the op itself."""


class NotCovered(IrrunError):
    """The engine cannot compute a node, through no fault of the program's."""


class NoKernel(NotCovered):
    """An executor cannot compute a node at all. The engine adds how to register a kernel, under the node's own name."""


class OutOfBounds(IrrunError):
    """The program reads or writes outside a tensor, which its dialect leaves undefined."""


@dataclass(frozen=True)
class Updated:
    """What a kernel returns when the op also writes operands that are not its results: their new values, by name."""

    results: Any
    operands: Mapping[str, Array]


@dataclass(frozen=True)
class Kernel:
    function: Callable[..., Any]
    widen: bool
    random: bool


KERNELS: dict[str, Kernel] = {}


def fusible(function: Callable[..., Array]) -> Callable[..., Array]:
    """For `function(xp, *operands)` that is only elementwise arithmetic: a GPU then takes one kernel, and rounds alike.

    An operand is an array, None, or a number that is only ever combined with an array.
    """

    @wraps(function)
    def call(xp: Namespace, *operands: Any) -> Array:
        return function(xp, *operands) if xp is np else xp.fused(function, operands)

    return call


def kernel(*ops: str, widen: bool = True, random: bool = False) -> Callable[[_F], _F]:
    """Register a kernel for `ops`.

    With `widen`, narrow floats reach it as float32 and the engine rounds its results once. Turn that off for views,
    data movement, and whatever must see the true dtype. With `random`, it gets a seeded generator as keyword `rng`.
    """

    def register(function: _F) -> _F:
        for op in ops:  # Again, if an interrupt cut the import short. A test sees that no op has two kernels.
            KERNELS[op] = Kernel(function, widen, random)
        return function

    return register
