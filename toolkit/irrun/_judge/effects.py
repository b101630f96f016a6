"""What a run did besides computing values: to its inputs, and to the memory that its results lie in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._graph import storage
from .._graph.program import arguments_of
from .metrics import by_slices, distance, index_of
from .reference import Reference, Wrong
from .tolerance import Difference


@dataclass(frozen=True)
class Effects:
    """What a backend's run did to memory.

    `overwritten` has the inputs that changed though the program does not write them, by place.

    For each output, `shared` has the name of the input or weight, or the position of the earlier output, in whose
    memory it lies; and `strides` has its strides. Either is empty where the backend does not show or promise them.
    """

    overwritten: Mapping[int, np.ndarray] = field(default_factory=dict)
    shared: Sequence[str | int | None] = ()
    strides: Sequence[Sequence[int] | None] = ()


def wrong_effects(effects: Effects, results: Sequence[Any], reference: Reference) -> Iterator[Wrong]:
    for index, actual in effects.overwritten.items():
        position = len(reference.expected) + index
        yield reference.fault(position, _overwritten(reference.result(position)[1], actual))
    for position, owner in enumerate(effects.shared):
        if owner is not None and not _may_share(reference, position, owner):
            other = reference.label(owner) if isinstance(owner, int) else owner
            detail = f"it must be a tensor of its own, but shares its memory with {other}"
            yield reference.fault(
                position, Difference("alias", reference.expected[position], results[position], detail=detail)
            )
    for position, actual_strides in enumerate(effects.strides):
        expected = reference.expected[position]
        if actual_strides is None or not np.size(expected) or np.shape(expected) != results[position].shape:
            continue
        strides = storage.strides(np.asarray(expected))
        if any(size > 1 and a != b for size, a, b in zip(np.shape(expected), strides, actual_strides, strict=True)):
            detail = f"expected strides {list(strides)}, actual {list(actual_strides)}"
            yield reference.fault(position, Difference("strides", expected, results[position], detail=detail))


def _overwritten(before: np.ndarray, after: np.ndarray) -> Difference:
    found = Difference("shape", before, after)
    if before.shape == after.shape:
        off = by_slices(distance, after, before)
        found = Difference("values", before, after, int(np.count_nonzero(off)), index_of(off.argmax(), off.shape))
    return replace(found, kind="overwritten", detail=f"the program leaves it alone, but it was overwritten; {found}")


def _may_share(reference: Reference, position: int, owner: str | int) -> bool:
    """Whether a result may lie in its owner's memory: by the ops' schemas, or because the reference's does."""
    program, base = reference.program, reference.dependencies.base
    given = dict(zip((value.name for value in program.entry.inputs), arguments_of(program), strict=True))
    given.update(program.constants)
    value, content = reference.result(position)
    name, other = (reference.values[owner].name, reference.expected[owner]) if isinstance(owner, int) else (owner, None)
    if base(value.name) == base(name):
        return True
    # A write moves the reference's tensor to a copy, so ask also about the inputs that the two are views of.
    ours, theirs = _roots(content, given.get(base(value.name))), _roots(other, given.get(base(name)))
    return not ours.isdisjoint(theirs)


def _roots(*values: Any) -> set[int]:
    return {id(storage.root(each)) for each in values if isinstance(each, np.ndarray)}
