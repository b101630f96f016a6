"""A program that returns its intermediates, so that one compile shows them all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._engine.evaluator import Evaluator
from .._engine.observer import Observer
from .._graph import roles
from .._graph.analysis import Dependencies
from .._graph.bodies import inlined
from .._graph.cutting import is_bounded
from .._graph.model import Node, Value
from .._graph.program import Program, arguments_of, derive, format_of
from .._graph.types import TensorType, TupleType, Type, UnrankedType, dtype_named, is_float, leaves
from .subjects import slots

_MOST_INLINED = 200_000


@dataclass(frozen=True)
class Exposure:
    """`program` returns the values with these `keys`, which are those of `slots`."""

    program: Program
    keys: tuple[str, ...]

    def values(self, results: Sequence[Any]) -> Mapping[str, Any] | None:
        """By key, each read from `results` when it is asked for. None if there are not as many as were asked for."""
        values = _Values(self, results)
        return values if values.count == len(results) else None


def flattened(program: Program) -> tuple[Program, list[int]]:
    """The program with every call inlined, and for each node the position of the one that it is, or was inside of."""
    owners = list(range(len(program.nodes)))
    while True:
        calls = {
            p for p, node in enumerate(program.nodes) if roles.is_call(node) and not (node.problems or node.refusal)
        }
        counts = [len(node.regions[0].nodes) if p in calls else 1 for p, node in enumerate(program.nodes)]
        if not calls or sum(counts) > _MOST_INLINED:
            break
        program = inlined(program, calls)
        owners = [owner for owner, count in zip(owners, counts, strict=True) for _ in range(count)]
    return program, owners


def exposed(program: Program, *, plain: bool = False) -> Exposure:
    """The program with its intermediates as outputs, but for those that nothing reads: they are often unspecified.

    With `plain` it returns only its outputs and the floats that some op has computed, which any backend can return.
    """
    entry, dependencies = program.entry, Dependencies(program.entry)
    outputs = {value.name for value in entry.outputs}
    used = outputs | {value.name for node in entry.nodes for value in node.reads}
    types = _returnable(program)
    nodes: list[Node] = []
    shown: dict[str, Value] = {}
    for position, node in enumerate(entry.nodes):
        nodes.append(node)
        is_hidden = roles.is_plumbing(node) or node.unstable == "uninitialised" or (plain and node.is_view)
        for key, value in slots(node).items():
            type = types.get(value.name)
            if type is None or not (value.name in used or node.writes):
                continue
            if key not in outputs and (is_hidden or (plain and not _holds_floats(type))):
                continue
            value = Value(value.name, type)
            if node.writes or max(dependencies.writers.get(dependencies.base(value.name), [0])) > position:
                if (copy := format_of(program).copy_of(value, f"irrun_seen_{len(shown)}")) is None:
                    continue
                nodes.append(copy)
                value = copy.outputs[0]
            shown[key] = value
    entry = replace(entry, nodes=tuple(nodes), outputs=tuple(shown.values()))
    return Exposure(derive(program, entry=entry), tuple(shown))


def _returnable(program: Program) -> dict[str, Type]:
    """The values that can be outputs. IR does not declare enough to tell, so there it takes a run."""
    if format_of(program).is_module:
        values = (value for node in program.nodes for value in (*node.inputs, *node.outputs))
        return {value.name: value.type for value in values if isinstance(value.type, TensorType)}
    types: dict[str, Type] = {}
    executor = Observer(program)
    for step in Evaluator(program, executor, record=False).steps(arguments_of(program)):
        is_known = step.node not in executor.failed
        for value, content in zip(step.node.outputs, step.outputs, strict=True):
            type = value.type
            is_tensor = isinstance(content, np.ndarray) or (isinstance(type, TupleType) and _is_flat(type))
            is_opaque = getattr(type, "quantization", None) and not format_of(program).runs_on_stored_integers
            if not is_tensor or is_bounded(value) or is_opaque:
                continue
            if format_of(program).can_hold(value, content, constant=False):
                is_untyped = type == UnrankedType() and is_known
                types[value.name] = UnrankedType(content.dtype.name) if is_untyped else type
    return types


def _is_flat(type: TupleType) -> bool:
    return all(isinstance(item, TensorType) and not is_bounded(Value("", item)) for item in type.items)


def _holds_floats(type: Type) -> bool:
    return bool(name := getattr(type, "dtype", None)) and is_float(dtype_named(name))


class _Values(Mapping[str, Any]):
    def __init__(self, exposure: Exposure, results: Sequence[Any]) -> None:
        self._results, self.count = results, 0
        self._places: dict[str, int | range] = {}
        for key, value in zip(exposure.keys, exposure.program.entry.outputs, strict=True):
            start, self.count = self.count, self.count + len(list(leaves([value.type])))
            self._places[key] = range(start, self.count) if isinstance(value.type, TupleType) else start

    def __getitem__(self, key: str) -> Any:
        place = self._places[key]
        return self._results[place] if isinstance(place, int) else tuple(self._results[index] for index in place)

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
