"""Which inputs and results of two programs correspond, and one set of arguments for both."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..._formats.coerce import is_token
from ..._formats.inputs import arguments_of, checked_args
from ..._graph.program import Program
from ..._graph.types import ScalarType, TensorType, dtype_named, is_float
from ..._support.errors import IrrunError
from .align import Pair
from .graph import Graph, Slot, Tree, slots_in
from .numbering import outline


def paired(olds: Sequence[Slot], news: Sequence[Slot], by_name: bool) -> list[Pair]:
    """By position. Where the counts differ, positions say nothing, and a name or a unique type must do."""
    for ours, theirs in ((olds, news), (_tensors(olds), _tensors(news))):
        if len(ours) == len(theirs):
            return list(zip(ours, theirs, strict=True))
    named = {slot.name: slot for slot in news if by_name}
    if pairs := [(slot, named[slot.name]) for slot in olds if slot.name in named]:
        return pairs
    alone, other = _alone_of_type(olds), _alone_of_type(news)
    return [(slot, other[type]) for type, slot in alone.items() if type in other]


def _alone_of_type(slots: Sequence[Slot]) -> dict[Hashable, Slot]:
    counts = Counter(outline(slot.type) for slot in slots)
    return {outline(slot.type): slot for slot in slots if counts[outline(slot.type)] == 1}


def unpaired(slots: Sequence[Slot], pairs: Sequence[Pair]) -> list[Slot]:
    taken = {slot for pair in pairs for slot in pair}
    return [slot for slot in _tensors(slots) if slot not in taken]


def _tensors(slots: Sequence[Slot]) -> list[Slot]:
    """Exporters drop tokens, and the numbers that they specialise on."""
    return [slot for slot in slots if not isinstance(slot.type, ScalarType) and not is_token(slot.type)]


def tested(before: Graph, after: Graph) -> list[Pair]:
    """What the programs' own checks look at."""
    checks = zip(before.checks, after.checks, strict=False)
    return [pair for old, new in checks for pair in zip(old.inputs, new.inputs, strict=False)]


def written(before: Graph, after: Graph, inputs: Sequence[Pair]) -> list[Pair]:
    """The final state of the inputs that either program changes in place."""
    final: dict[Slot, Slot] = {}
    for graph in (before, after):
        final.update(zip(slots_in(graph.parameters), slots_in(graph.final), strict=False))
    return [(final[old], final[new]) for old, new in inputs if (final[old], final[new]) != (old, new)]


def shared_arguments(
    programs: Sequence[Program], graphs: Sequence[Graph], inputs: Sequence[Pair]
) -> tuple[list[Sequence[Any]], bool]:
    """Arguments for each program, and whether they were generated. Given ones come first, then those of `before`."""
    given = [side for side in (0, 1) if programs[side]._args is not None and not programs[side].inputs_generated]
    errors = []
    for side in given[:1] or (0, 1):  # One may have static shapes where the other's are dynamic.
        try:
            args = arguments_of(programs[side])
            values = dict(_leaves(graphs[side].parameters, args))
            values = {pair[1 - side]: values[pair[side]] for pair in inputs}
            others = checked_args(programs[1 - side], _filled(graphs[1 - side].parameters, values))
            return ([others, args] if side else [args, others]), not given and bool(args)
        except IrrunError as error:
            errors.append(error)
    raise errors[0]


def _leaves(tree: Tree, value: Any) -> Iterator[tuple[Slot, Any]]:
    if isinstance(tree, tuple):
        for item, part in zip(tree, value, strict=True):
            yield from _leaves(item, part)
    else:
        yield tree, value


def _filled(tree: Tree, values: Mapping[Slot, Any]) -> Any:
    if isinstance(tree, tuple):
        return tuple(_filled(item, values) for item in tree)
    if tree not in values and not is_token(tree.type):
        raise IrrunError(f"Input {tree.name} has no counterpart in the other program.")
    value = values.get(tree)
    if isinstance(tree.type, TensorType) and value is not None:
        with contextlib.suppress(TypeError, ValueError), np.errstate(all="ignore"):
            cast = np.asarray(value).astype(dtype_named(tree.type.dtype), copy=False)
            is_rounded = is_float(cast.dtype) and is_float(np.asarray(value).dtype)
            return cast if cast is value or is_rounded or np.array_equal(cast, value) else value
    return value
