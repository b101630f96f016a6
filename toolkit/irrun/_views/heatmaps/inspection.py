"""A tensor beside its reference: what the inspector shows, as plain values."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from ..._graph.types import type_of
from .elements import as_array, is_text
from .field import Field, Index
from .scale import Histogram, Scale
from .view import View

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
