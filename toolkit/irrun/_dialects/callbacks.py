"""Call a JAX function's Python callbacks for the engine, on copies, so that the user's own stay as they are."""

from __future__ import annotations

import contextlib
import pickle
import random
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from .._formats.jit.call import call_of
from .._formats.jit.callbacks import gives_results, index_of
from .._graph.model import Node
from .._graph.program import Program
from .._graph.types import OpaqueType, TupleType, leaves
from .._support.errors import IrrunError, summarize
from .registry import NoKernel, NotCovered


class Host:
    """The callbacks of one run, from their state at the time of `load`.

    Each is called on a second copy too. Where the two disagree, a backend's run would not get these results either.
    """

    def __init__(self, program: Program | None) -> None:
        call = program and call_of(program)
        self._program, self._callbacks = program, call.callbacks if call else None
        self._copies: dict[object, list[Any]] = {}

    def __call__(self, node: Node, operands: Sequence[Any], device: int) -> list[Any]:
        types = list(leaves(value.type for value in node.outputs))
        if gives_results(node) or index_of(node) in self._needed:
            results = self._called(node, operands, device)
        else:
            results = [None] * len(types)
        is_tuple = [type(value.type) for value in node.outputs] == [TupleType]
        return [tuple(results)] if is_tuple else results

    @cached_property
    def _needed(self) -> set[int]:
        return self._callbacks.needed_by(self._program) if self._callbacks and self._program else set()

    def _called(self, node: Node, operands: Sequence[Any], device: int) -> list[Any]:
        callbacks, index = self._callbacks, index_of(node)
        if callbacks is None:
            raise NoKernel("It calls a Python function, which the text does not hold. Pass the JAX function itself.")
        if index not in callbacks.held:
            raise NotCovered("Its Python callback cannot be pickled, so irrun cannot call a copy of it.")
        import jax

        # Only callbacks that pass a token on are called in a known order, and so may share a state.
        is_ordered = any(isinstance(value.type, OpaqueType) for value in node.inputs)
        runs = []
        with jax.enable_x64(callbacks.x64), keeping_random_state():
            for key in ("all", ("ordered" if is_ordered else index, device)):
                if key not in self._copies:
                    self._copies[key] = pickle.loads(callbacks.pickled)
                try:
                    made = self._copies[key][index](*(None if x is None else np.array(x) for x in operands))
                except Exception as error:
                    raise IrrunError(f"Its Python callback raised {summarize(error)}") from error
                runs.append([None if each is None else np.array(each) for each in made])
        if any(ours is not None and ours.tobytes() != theirs.tobytes() for ours, theirs in zip(*runs, strict=True)):
            raise NotCovered(
                "Its Python callback gives other results each time, or hangs on the order of unordered callbacks."
            )
        return runs[0]


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Around the user's code, which may draw from NumPy's or Python's global generator."""
    numpys, pythons = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(numpys)
        random.setstate(pythons)
