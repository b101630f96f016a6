"""Which values a reproducer has: stand-ins wherever the failure survives them, and as few real ones as will do."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from .._formats import hollow
from .._formats.hollow import Hollow
from .._formats.npz import pack
from .._graph.program import Program
from .._graph.types import flattened, is_integer, ordinary
from .._support.files import replacing
from .stand_ins import SHORT, StandIn, stand_in_for, tells_nothing

_FEW = 1 << 16  # Floats. More are not worth searching for whole ones.

Kept = Mapping[int, np.ndarray | None]  # For some tensors, the flat positions of their real values, or None for all.


@dataclass(frozen=True, eq=False)
class Values:
    """`stand_ins` has one for each tensor of `parts` that is the user's data. With `is_whole`, none is used."""

    parts: Hollow
    stand_ins: Mapping[int, StandIn]
    kept: Kept = field(default_factory=dict)
    is_whole: bool = False

    @classmethod
    def of(cls, parts: Hollow, round: int = 0) -> Values:
        """Stand-ins throughout. Each `round` has other seeds."""
        private = [(number, each) for number, each in enumerate(parts.tensors) if not tells_nothing(each)]
        seed = round * len(private)
        return cls(parts, {number: stand_in_for(each, seed + at) for at, (number, each) in enumerate(private)})

    def whole(self) -> Values:
        return replace(self, kept=dict.fromkeys(self.stand_ins), is_whole=True)

    @cached_property
    def arrays(self) -> dict[int, np.ndarray]:
        return {number: self._array(number) for number in self.stand_ins}

    @cached_property
    def program(self) -> Program:
        """What the script runs."""
        return self.parts.filled(self._replaced)

    @cached_property
    def public(self) -> Program:
        """What the program's own file holds."""
        return replace(self, kept={}).program if self.are_hidden else self.program

    @property
    def counts(self) -> dict[int, int]:
        """How many real values each kept tensor has."""
        return {number: (self._real(number) if at is None else at).size for number, at in sorted(self.kept.items())}

    @property
    def are_hidden(self) -> bool:
        """Whether there are real values, which only the `.npz` files may show."""
        return bool(self.kept) and not self.is_whole

    @property
    def files(self) -> list[str]:
        """Those that have the real values."""
        return sorted(
            {"inputs.npz" if self.parts.tensors[number].is_input else hollow.CONSTANTS for number in self.kept}
        )

    @property
    def holds_constants(self) -> bool:
        return hollow.CONSTANTS in self.files

    def real_values(self, number: int) -> np.ndarray:
        at = self.kept[number]
        return self._real(number) if at is None else self._real(number).reshape(-1)[at]

    def write_constants(self, folder: Path) -> None:
        """docs/stored-formats.md specifies the file."""
        if not self.holds_constants:
            return
        members = {"version": np.array(hollow.VERSION)}
        for number, at in sorted(self.kept.items()):
            if not self.parts.tensors[number].is_input:
                members[f"real_{number}"] = pack([""], [self.real_values(number)])[1]["arr_0"]
                members |= {} if at is None else {f"at_{number}": at.astype(np.int64)}
        with replacing(folder / hollow.CONSTANTS) as file:
            np.savez(file, allow_pickle=False, **members)

    @property
    def _replaced(self) -> dict[int, np.ndarray]:
        """A constant that is kept whole stays as the source spells it."""
        return {number: array for number, array in self.arrays.items() if array is not self._real(number)}

    def _real(self, number: int) -> np.ndarray:
        return self.parts.tensors[number].array

    def _array(self, number: int) -> np.ndarray:
        if number not in self.kept:
            return self.stand_ins[number].array
        if (at := self.kept[number]) is None:
            return self._real(number)
        mixed = self.stand_ins[number].array.copy()
        mixed.reshape(-1)[at] = self.real_values(number)
        return mixed


def integers_in(contents: Iterable[Any]) -> set[int]:
    """The whole numbers in some tensors, such as token ids, which a message may quote."""
    arrays = (ordinary(each) for each in flattened(contents) if isinstance(each, np.ndarray))
    with np.errstate(invalid="ignore"):
        whole = [
            each[each % 1 == 0]
            for each in arrays
            if is_integer(each.dtype) or (each.dtype.kind == "f" and each.size <= _FEW)
        ]
    return {int(number) for each in whole for number in np.unique(each).tolist()}


def fewest(values: Values, survives: Callable[[Values], bool], tries: int) -> Values | None:
    """With the fewest real values that so many `tries` find to do. None if not even all of them show the failure."""
    tensors = values.parts.tensors
    kept: Kept = {number: tensors[number].visible for number in values.stand_ins}
    best: Values | None = None

    def will_do(these: Kept) -> bool:
        nonlocal best, kept
        if is_enough := survives(candidate := replace(values, kept=these)):
            best, kept = candidate, these
        return is_enough

    def attempt(fewer: Kept) -> bool:
        nonlocal tries
        tries -= bool(fewer)
        return bool(fewer) and tries >= 0 and will_do(fewer)

    by_size = sorted(kept, key=lambda number: -tensors[number].array.size)
    length = len(by_size) // 2 if len(by_size) > 4 else 1
    while length:
        left = [number for number in by_size if number in kept]
        for start in range(0, len(left), length):
            attempt({number: at for number, at in kept.items() if number not in left[start : start + length]})
        length //= 2
    if best is None and not will_do(kept):  # An op may read past the end of a view.
        return best if any(at is not None for at in kept.values()) and will_do(dict.fromkeys(kept)) else None
    large = [number for number in by_size if number in kept and tensors[number].array.size > SHORT]
    for number in large if tries > 0 else ():
        any(attempt({**kept, number: at}) for at in _guesses(replace(values, kept=kept), number))
    while large and tries > 0:  # By turns, so that a limit on the calls leaves no tensor whole.
        for number in list(large):
            at = np.arange(tensors[number].array.size) if (at := kept[number]) is None else at
            if at.size <= SHORT or not any(attempt({**kept, number: half}) for half in np.array_split(at, 2)):
                large.remove(number)
    return best


def _guesses(values: Values, number: int) -> Iterator[np.ndarray]:
    """The rows of a table that some indices name, and then the values that stand out."""
    tensor, is_whole = values.parts.tensors[number], values.kept[number] is None
    array = tensor.array
    if array.dtype.hasobject or array.dtype.kind == "c":
        return
    others = (values.arrays.get(at, each.array) for at, each in enumerate(values.parts.tensors) if at != number)
    indices = [ordinary(each).ravel() for each in others if is_integer(each.dtype) and each.size < array.size]
    indices = [each.astype(np.int64) for each in indices if each.size and abs(each).max() < len(array)]
    if is_whole and indices and (rows := np.unique(np.concatenate(indices) % len(array))).size < len(array):
        width = array.size // len(array)
        yield (rows[:, None] * width + np.arange(width)).ravel()
    sizes = np.abs(ordinary(values.real_values(number)).ravel().astype(np.float64))
    usual = np.partition(sizes, sizes.size // 2)[sizes.size // 2]
    if 0 < (odd := np.flatnonzero(~(sizes <= 8 * usual))).size < sizes.size / 4:
        yield odd if (at := values.kept[number]) is None else at[odd]
