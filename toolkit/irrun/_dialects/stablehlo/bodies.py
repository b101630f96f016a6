"""A region, as a kernel sees it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._graph.model import Function
from ..._graph.types import TensorType, dtype_named
from ..._support.errors import IrrunError
from ..dispatch import DialectEngine
from ..executor import Context
from ..registered.table import serves_any
from ..registry import NAMESPACE
from .formulas import Formula, Term, formula_of, untupled
from .kernels.elements import convert, kind_of, width_of

_COMMUTATIVE = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")


class SortKey(NamedTuple):
    values: np.ndarray
    descending: bool
    total_order: bool


class Body:
    """Calling it runs the region once, as steps of the trace. `each` applies a region on scalars to whole arrays."""

    def __init__(self, function: Function, index: int, context: Context) -> None:
        self.function, self._run, self._context = function, context.regions[index], context

    def __call__(self, *args: Any) -> list[Any]:
        self._require_arguments(len(args))
        return self._run(*args)

    @cached_property
    def combiner(self) -> str | None:
        """The commutative op that the region applies to its two arguments, or "second" if it returns that one."""
        formula = self._formula
        if formula is None or len(formula.arguments) != 2 or len(formula.results) != 1:
            return None
        types = [value.type for value in (*self.function.inputs, *self.function.outputs)]
        if not all(isinstance(each, TensorType) and not each.quantization and each == types[0] for each in types):
            return None
        (result,) = formula.results
        if result is formula.arguments[1]:
            return "second"
        applies = len(result.operands) == 2 and set(result.operands) == set(formula.arguments)
        return result.name if applies and result.name in _COMMUTATIVE else None

    def promoted(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """In the types of the region's first arguments, which may be wider."""
        self._require_arguments(2 * len(arrays))
        pairs = list(zip(arrays, self._dtypes, strict=False))
        for array, dtype in pairs:
            kinds = {kind_of(each).replace("u", "i") for each in (array.dtype, dtype)}
            if len(kinds) > 1 or width_of(array.dtype) > width_of(dtype):
                raise IrrunError(f"Its region takes {dtype.name}, to which {array.dtype.name} cannot be promoted.")
        return [convert(NAMESPACE.get(), array, dtype) for array, dtype in pairs]

    def each(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """The results for each element of arrays that broadcast together."""
        shape = np.broadcast_shapes(*(array.shape for array in arrays))
        vectors = [_spread(array, shape).reshape(-1) for array in arrays]
        self._require_arguments(len(vectors))
        if [vector.dtype for vector in vectors] != self._dtypes:
            raise IrrunError(f"Its region takes {_listed(self._dtypes)}, not {_listed([v.dtype for v in vectors])}.")
        if self._formula is None:
            return [result.reshape(shape) for result in self._one_by_one(vectors)]
        values = self._evaluate(self._formula, vectors)
        return [_spread(values[term], vectors[0].shape).reshape(shape) for term in self._formula.results]

    def sort_keys(self, *arrays: np.ndarray) -> list[SortKey]:
        """What a comparator orders its two sides by, for each element of `arrays`. It is a guess, to be verified."""
        if self._formula is None:
            return []
        values = self._evaluate(self._formula, [array.reshape(-1) for array in arrays for _ in range(2)])
        keys = []
        for term in self._formula.terms:
            if term.node is not None and term.name == "compare":
                attrs = term.node.attrs
                direction = attrs.get("comparison_direction", attrs.get("direction"))
                sides = [{position % 2 for position in operand.varies} for operand in term.operands]
                if direction in ("LT", "GT") and sides in ([{0}, {1}], [{1}, {0}]):
                    key = values[term.operands[0]].reshape(arrays[0].shape)
                    total_order = attrs.get("compare_type", attrs.get("type")) == "TOTALORDER"
                    keys.append(SortKey(key, (direction == "GT") == (sides[0] == {0}), total_order))
        return keys

    @cached_property
    def _formula(self) -> Formula | None:
        """A formula goes by the last word of an op's name, which a registered kernel may mean otherwise."""
        return None if serves_any(self.function.walk()) else formula_of(self.function)

    @cached_property
    def _dtypes(self) -> list[np.dtype]:
        return [_scalar_dtype(value.type) for value in self.function.inputs]

    @cached_property
    def _fixed(self) -> dict[Term, Any]:
        """The terms that depend on no argument."""
        assert self._formula is not None
        values: dict[Term, Any] = {}
        for term in self._formula.terms:
            if term.node is None:
                values[term] = self._context.scope[term.name]
            elif not term.varies:
                values[term] = self._compute(term, [values[operand] for operand in term.operands])
        return values

    def _evaluate(self, formula: Formula, vectors: Sequence[np.ndarray]) -> dict[Term, Any]:
        values = self._fixed | dict(zip(formula.arguments, vectors, strict=True))
        for term in formula.terms:
            if term.varies:
                values[term] = self._compute(term, [_spread(values[each], vectors[0].shape) for each in term.operands])
        return values

    def _compute(self, term: Term, operands: Sequence[Any]) -> Any:
        assert term.node is not None
        try:
            (result,), _ = DialectEngine()(term.node, operands, replace(self._context, regions=()))
        except IrrunError as error:
            raise IrrunError(f"In its region, {term.node.describe()}: {error}") from error
        return result

    def _one_by_one(self, vectors: Sequence[np.ndarray]) -> list[np.ndarray]:
        types = [item for value in self.function.outputs for item in getattr(value.type, "items", [value.type])]
        results = [NAMESPACE.get().empty(len(vectors[0]), _scalar_dtype(each)) for each in types]
        for position in range(len(vectors[0])):
            scalars = untupled(self._run(*(vector[position, ...] for vector in vectors)))
            for result, scalar in zip(results, scalars, strict=True):
                result[position] = scalar
        return results

    def _require_arguments(self, count: int) -> None:
        if count != len(self.function.inputs):
            raise IrrunError(f"Its region takes {len(self.function.inputs)} argument(s), and is given {count}.")


def _spread(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _scalar_dtype(declared: Any) -> np.dtype:
    if not isinstance(declared, TensorType) or declared.shape:
        raise IrrunError(f"Its region must work on scalars, not on {declared}.")
    return dtype_named(declared.dtype)


def _listed(dtypes: Sequence[np.dtype]) -> str:
    return f"({', '.join(dtype.name for dtype in dtypes)})"
