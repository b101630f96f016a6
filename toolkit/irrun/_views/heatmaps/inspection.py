"""A tensor beside its reference, and the part of it that is on show, as plain values."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._graph.types import type_of
from ..._support.errors import IrrunError
from .elements import as_array, is_text
from .field import Field, Index, Window
from .scale import Histogram, Scale

STRIP = 96  # Cells in the strip that stands for a whole axis.


class Inspection:
    """A tensor, and its reference if it has one.

    `fields` has "actual", and with a reference of the same shape "expected" and "difference" too.
    """

    def __init__(self, actual: Any, expected: Any = None) -> None:
        self.actual = as_array(actual)
        self.expected = None if expected is None else as_array(expected)
        self.fields = {"actual": Field(self.actual)}
        self.note = ""
        self._strips: dict[int, np.ndarray] = {}
        if self.expected is None:
            return
        if self.expected.shape != self.actual.shape or is_text(self.expected) != is_text(self.actual):
            self.note = f"The reference is {type_of(self.expected)}, so the two cannot be subtracted."
        else:
            self.fields |= {"expected": Field(self.expected), "difference": Field(self.actual, self.expected)}

    @cached_property
    def telling(self) -> str:
        """The field in which to look for trouble: the difference, if there is any."""
        difference = self.fields.get("difference")
        return "difference" if difference and difference.statistics.nonzero else "actual"

    @property
    def worst(self) -> Index | None:
        """Where the two differ most, a lone NaN first. If nowhere: the first NaN, or the largest magnitude."""
        return self.fields[self.telling].statistics.worst

    @cached_property
    def scales(self) -> dict[str, Scale]:
        """The colour scale of each field. The two sides share one."""
        sides = Scale.of([field for field in self.fields.values() if field.minus is None])
        return {key: sides if field.minus is None else Scale.of([field]) for key, field in self.fields.items()}

    @cached_property
    def histograms(self) -> dict[str, Histogram]:
        return {key: self.scales[key].histogram(field) for key, field in self.fields.items()}

    def values_at(self, index: Index) -> dict[str, str]:
        return {key: field.text(index) for key, field in self.fields.items()}

    def tile(self, key: str, view: View, height: int, width: int) -> np.ndarray:
        """Rows by columns, at most `height` by `width`: the worst value behind each cell."""
        cells = self.fields[key].pooled(view.window(height, width))
        drawn = [axis for axis in (view.rows, view.columns) if axis is not None]
        shape = [1 if axis is None else cells.shape[axis] for axis in (view.rows, view.columns)]
        return cells.transpose(*view.others, *drawn).reshape(shape)

    def strip(self, axis: int) -> np.ndarray:
        """The worst value at each index of an axis, over the whole tensor: it shows trouble in other slices."""
        if axis not in self._strips:
            shape = self.actual.shape
            everything = View(shape, None, axis, tuple((0, size) for size in shape))
            self._strips[axis] = self.tile(self.telling, everything, 1, STRIP)[0]
        return self._strips[axis]

    def __repr__(self) -> str:
        return f"<Inspection of {type_of(self.actual)}{' and its reference' * (self.expected is not None)}>"


@dataclass(frozen=True)
class View:
    """The part of a tensor that is on show.

    `spans` has the start and stop on each axis. An axis that is not drawn has one index, or is folded whole. `rows` and
    `columns` are axes, or None where the tensor has too few.
    """

    shape: tuple[int, ...]
    rows: int | None
    columns: int | None
    spans: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], through: Index | None = None) -> View:
        """The last two axes that have more than one index, in the slice that holds `through`."""
        axes = [axis for axis, size in enumerate(shape) if size > 1] or [*range(len(shape))][-1:]
        rows, columns = [None, None, *axes][-2:]
        at = through or (0,) * len(shape)
        spans = [
            (0, n) if axis in (rows, columns) else (at[axis], min(at[axis] + 1, n)) for axis, n in enumerate(shape)
        ]
        return cls(shape, rows, columns, tuple(spans))

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis not in (self.rows, self.columns)]

    @property
    def zoomed(self) -> bool:
        return self != self.fitted()

    def holds(self, index: Index) -> bool:
        return all(start <= at < stop for at, (start, stop) in zip(index, self.spans, strict=True))

    def with_axes(self, rows: int | None, columns: int | None, through: Index | None = None) -> View:
        for axis in (rows, columns):
            if axis is not None:
                self._check(axis)
        if rows == columns and rows is not None:
            raise IrrunError(f"Axis {rows} cannot be both the rows and the columns.")
        view = replace(self, rows=rows, columns=columns).fitted()
        for axis in set(view.others) - set(self.others):
            view = view.at(axis, through[axis] if through else 0)
        return view

    def at(self, axis: int, index: int | None) -> View:
        """The view at one index of an axis. None folds the axis: each cell then shows the worst along it."""
        self._check(axis)
        if index is not None and not 0 <= index < self.shape[axis]:
            raise IrrunError(f"Axis {axis} has {self.shape[axis]} indices, so {index} is not one of them.")
        return self._with(axis, *((0, self.shape[axis]) if index is None else (index, index + 1)))

    def region(self, rows: tuple[int, int], columns: tuple[int, int]) -> View:
        """The view of these rows and columns. A region that reaches over an edge is moved back inside."""
        view = self
        for axis, (start, stop) in ((self.rows, rows), (self.columns, columns)):
            if axis is not None:
                length = min(max(stop - start, 1), self.shape[axis])
                start = min(max(start, 0), self.shape[axis] - length)
                view = view._with(axis, start, start + length)
        return view

    def fitted(self) -> View:
        return self.region((0, max(self.shape, default=1)), (0, max(self.shape, default=1)))

    def wider(self) -> View:
        spans = [(0, 1) if axis is None else self.spans[axis] for axis in (self.rows, self.columns)]
        return self.region(
            *((start - 3 * (stop - start) // 2, stop + 3 * (stop - start) // 2) for start, stop in spans)
        )

    def around(self, index: Index, rows: int = 5, columns: int = 3) -> View:
        """The element's slice, close enough to read the numbers."""
        if len(index) != len(self.shape) or not all(0 <= at < n for at, n in zip(index, self.shape, strict=True)):
            raise IrrunError(f"{list(index)} is not an index into a tensor of shape {list(self.shape)}.")
        view = replace(self, spans=tuple((at, at + 1) for at in index))
        centres = [0 if axis is None else index[axis] for axis in (self.rows, self.columns)]
        return view.region(*((at - n // 2, at - n // 2 + n) for at, n in zip(centres, (rows, columns), strict=True)))

    def window(self, height: int, width: int) -> Window:
        """The elements on show, in at most `height` by `width` cells."""
        cells = {self.rows: height, self.columns: width}
        return tuple(
            range(start, stop, max(1, -((start - stop) // cells.get(axis, 1))))
            for axis, (start, stop) in enumerate(self.spans)
        )

    def cell(self, window: Window, row: int, column: int) -> Window:
        """The elements behind one cell."""
        places = {self.rows: row, self.columns: column}
        starts = [span[min(max(places.get(axis, 0), 0), len(span) - 1)] for axis, span in enumerate(window)]
        return tuple(range(at, min(at + span.step, span.stop)) for at, span in zip(starts, window, strict=True))

    def _with(self, axis: int, start: int, stop: int) -> View:
        return replace(self, spans=(*self.spans[:axis], (start, stop), *self.spans[axis + 1 :]))

    def _check(self, axis: int) -> None:
        if not 0 <= axis < len(self.shape):
            raise IrrunError(f"A tensor of shape {list(self.shape)} has no axis {axis}.")
