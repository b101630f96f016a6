"""What the evaluator and a dialect's executor know of each other."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Protocol

import numpy as np

from .._graph.model import Node
from .._graph.ops import Dialect

How = Literal["kernel", "decomposed", "delegated", "host"]
Path = tuple[int, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Check:
    """The verdict of one of a program's own `check.*` ops. `message` says how a failed one differs."""

    node: Node
    passed: bool
    message: str
    actual: Any
    expected: Any

    def __repr__(self) -> str:
        return f"<Check {self.node.describe()} {'passed' if self.passed else f'failed: {self.message}'}>"


@dataclass(slots=True)
class Context:
    """What an executor gets besides the operands. Each of `regions` maps a region's inputs to its outputs.

    `scope` holds the live values by name, for an executor that evaluates a region in its own way. A `check.*` op
    appends its verdict to `checks`, and an `interpreter.probe` its value to `probes`. `evaluator` makes one for
    another program, such as an op's decomposition. Inside `shard_map`, `device` is the one that this execution is for.
    """

    regions: tuple[Callable[..., list[Any]], ...]
    constants: Mapping[str, Any]
    path: Path
    evaluator: Callable[..., Any]
    scope: Mapping[str, Any] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    probes: dict[str, list[Any]] = field(default_factory=dict)
    device: int = 0
    filling: int = 0  # Varies what memory holds that was never written.

    def uninitialised(self, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
        """By default all its bits are set, which is NaN in floats, so that a value that hangs on it shows."""
        byte = self.filling ^ 0xFF if dtype.kind != "b" else not self.filling
        return np.broadcast_to(np.full(dtype.itemsize, byte, np.uint8).view(dtype).reshape(()), shape)


class Executor(Protocol):
    @property
    def name(self) -> str:
        """Who it is, for error messages."""

    def __call__(self, node: Node, operands: Sequence[Any], context: Context) -> tuple[Sequence[Any], How]:
        """The node's results. Operands that it declares as written are the executor's to change in place."""


@cache
def executor_of(dialect: Dialect) -> Any:
    """The dialect's module `executor`, with `execute(node, operands, context)` and `has_kernel(op)`."""
    return importlib.import_module(f"{dialect.package}.executor")
