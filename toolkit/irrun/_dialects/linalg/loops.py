"""The loops of a structured op, on whole arrays: each has an axis for every loop, of size 1 where it does not vary."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..._formats.mlir.affine import AffineMap
from ..._graph.memory import allocatable
from ..._support.errors import IrrunError
from ..maths.contraction import matmul
from ..registry import Array, NotCovered, OutOfBounds
from ..stablehlo.kernels.elements import convert, native
from .body import elements_at, grid


class Loops:
    """`maps` lead from the loops to the elements of each of the `operands`, of which the last `results` are written.

    The `reduced` loops are those that no result's place depends on.
    """

    def __init__(self, maps: Sequence[AffineMap], operands: Sequence[Array], results: int = 1) -> None:
        if len(maps) != len(operands) or len({each.count for each in maps}) != 1:
            raise IrrunError(f"Its {len(maps)} indexing maps do not fit each other and its {len(operands)} operands.")
        self._maps, self._operands, sizes = maps, operands, dict[int, int]()
        for number, (each, operand) in enumerate(zip(maps, operands, strict=True)):
            if len(each.results) != operand.ndim:
                raise IrrunError(f"Operand {number} has rank {operand.ndim}, and its map {len(each.results)} results.")
            for expression, size in zip(each.results, operand.shape, strict=True):
                if (loop := expression.variable) is not None and sizes.setdefault(loop, size) != size:
                    raise IrrunError(f"Loop {loop} has {sizes[loop]} steps, but {size} by operand {number}.")
        if len(sizes) < maps[0].count:
            raise IrrunError("No operand says how many steps one of its loops has.")
        self.shape = tuple(sizes[loop] for loop in range(len(sizes)))
        kept = [{loop for result in each.results for loop in result.variables} for each in maps[-results:]]
        self.reduced = tuple(loop for loop, size in enumerate(self.shape) if loop not in kept[0] and size != 1)
        if any(self.shape[loop] != 1 for others in kept for loop in others ^ kept[0]):
            raise NotCovered("irrun does not run an op whose results are reduced over different loops.")

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    def view(self, number: int) -> Array:
        """An operand's element at each point. It is a view, unless the map divides."""
        operand, results = self._operands[number], self._maps[number].results
        if any(each.others for each in results):
            return self._with_all_axes(elements_at(operand, self._indices(number)))
        strides, shape = [0] * len(self.shape), [1] * len(self.shape)
        for axis, each in enumerate(results):
            ends = [factor * (self.shape[loop] - 1) for loop, factor in each.factors]
            low, high = (each.constant + sum(pick(end, 0) for end in ends) for pick in (min, max))
            if low < 0 or high >= operand.shape[axis]:
                raise OutOfBounds(
                    f"It indexes axis {axis} of operand {number} from {low} to {high}, "
                    f"and that has the shape {list(operand.shape)}."
                )
            for loop, factor in each.factors:
                strides[loop], shape[loop] = strides[loop] + factor * operand.strides[axis], self.shape[loop]
        start = operand[(*(slice(each.constant, None) for each in results), ...)]
        bits = start if start.dtype.isbuiltin == 1 else start.view(f"u{start.itemsize}")
        return as_strided(bits, shape, strides, writeable=False).view(operand.dtype)

    def written(self, number: int, values: Array) -> Array:
        """The operand, with each point's value in its place. `values` no longer vary along the reduced loops."""
        operand, results = self._operands[number], self._maps[number].results
        shape = [1 if loop in self.reduced else size for loop, size in enumerate(self.shape)]
        values, order = np.broadcast_to(values, shape), [each.variable for each in results]
        if len(set(order) - {None}) == len(order):
            others = [loop for loop in range(len(shape)) if loop not in order]
            return values.transpose([*order, *others]).reshape(operand.shape)
        self.view(number)  # It checks the bounds.
        places = np.ravel_multi_index(np.broadcast_arrays(*self._indices(number)), operand.shape)
        if np.unique(places).size < math.prod(shape):
            raise NotCovered("irrun does not run an op whose map takes two points to one element of a result.")
        result = np.array(operand, values.dtype)
        result.reshape(-1)[np.broadcast_to(places, shape)] = values
        return result

    def folded(self, combine: np.ufunc, values: Array, initial: Array) -> Array:
        """`initial` combined with `values` along the reduced loops. Narrow floats are rounded once."""
        values = native(self._along(values, self.reduced))
        total = _pairwise(combine, values, self.reduced)
        return convert(np, np.asarray(combine(native(initial), total)), initial.dtype)

    def contracted(self, left: Array, right: Array, initial: Array) -> Array:
        """`initial` plus the sum of the products along the reduced loops."""
        total = self.summed_products(left, right, self.reduced)
        return convert(np, np.asarray(native(initial) + total), initial.dtype)

    def summed_products(self, left: Array, right: Array, summed: Sequence[int]) -> Array:
        """Along those loops, as one product of matrices."""
        left, right = (native(self._along(each, summed)) for each in (left, right))
        kept = [loop for loop in range(len(self.shape)) if loop not in summed]
        batch = [loop for loop in kept if left.shape[loop] == right.shape[loop]]
        rows = [loop for loop in kept if loop not in batch and right.shape[loop] == 1]
        columns = [loop for loop in kept if loop not in batch and left.shape[loop] == 1]

        def matrices(array: Array, first: Sequence[int], second: Sequence[int], absent: Sequence[int]) -> Array:
            sizes = [math.prod(array.shape[loop] for loop in group) for group in (batch, first, second)]
            return array.transpose([*batch, *first, *second, *absent]).reshape(allocatable(sizes, array.dtype))

        product = matmul(np, matrices(left, rows, summed, columns), matrices(right, summed, columns, rows))
        order = [*batch, *rows, *columns, *summed]
        shape = [1 if loop in summed else max(left.shape[loop], right.shape[loop]) for loop in order]
        return product.reshape(shape).transpose(np.argsort(order))

    def _indices(self, number: int) -> list[Array]:
        return [np.asarray(each.at(grid(self.shape))) for each in self._maps[number].results]

    def _with_all_axes(self, array: Array) -> Array:
        return array.reshape((1,) * (len(self.shape) - array.ndim) + array.shape)

    def _along(self, array: Array, loops: Sequence[int]) -> Array:
        array = self._with_all_axes(array)
        return np.broadcast_to(array, [self.shape[x] if x in loops else n for x, n in enumerate(array.shape)])


_FEW = 64  # Terms. Up to so many, whole slices are combined in turn, which is quickest where they overlap.


def _pairwise(combine: np.ufunc, values: Array, axes: tuple[int, ...]) -> Array:
    """NumPy adds pairwise only along an axis that is contiguous. Along any other a long sum of floats would drift."""
    count = math.prod(values.shape[axis] for axis in axes)
    if count > _FEW:
        is_sum = combine is np.add and values.dtype == np.float32
        total = combine.reduce(values, axes, np.float64 if is_sum else values.dtype, keepdims=True)
        return total.astype(values.dtype, copy=False)
    moved = np.moveaxis(values, axes, range(len(axes)))
    first, *others = (moved[(*index, ...)] for index in np.ndindex(moved.shape[: len(axes)]))
    total = first.copy()
    for each in others:
        combine(total, each, out=total)
    return np.expand_dims(total, axes)
