"""Seeded values of the same scale as a tensor of the user's, which a reproducer makes for itself."""

from __future__ import annotations

import ast
import inspect
import math
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy

from .._formats.aten.source import literal
from .._formats.hollow import Tensor
from .._graph.types import is_float, is_inexact, ordinary
from .literals import period

SHORT = 16  # Elements. So few may be sizes, axes or flags.
_DIGITS = 3  # A number with no more was typed by someone, and no statistic of a tensor is given with more.
_KNOWN = (math.pi, math.e, math.log(2), math.log(10), math.sqrt(2 / math.pi), math.sqrt(2 * math.pi), 0.044715)
_MOST_DRAWN = 1_000_003  # As in `stand_in`, which stands alone.
_LARGEST = 1 << 61


def stand_in(
    seed: int,
    shape: tuple,
    dtype: str,
    low: float,
    high: float,
    *,
    mean: float = 0,
    std: float = 0,
    among: tuple = (),
    order: str = "",
) -> numpy.ndarray:
    """Random values from low to high, whole without a std, `among` them (value, count) pairs. A million repeat."""
    random, size = numpy.random.RandomState(seed), int(numpy.prod(shape))
    size = size if order else min(size, 1_000_003)
    if std:
        values: numpy.ndarray = random.normal(mean, std, size)
        outside = (values < low) | (values > high)
        values[outside] = random.uniform(max(low, mean - std), min(high, mean + std), outside.sum())
    elif "distinct" in order:
        values = numpy.sort(random.randint(int(low), int(high) - size + 2, size, "int64")) + numpy.arange(size)
    else:
        values = random.randint(int(low), int(high) + 1, size, "int64")
    values = values.astype(dtype)
    given = numpy.array([value for value, _ in among], dtype).repeat([count for _, count in among] or 0)[:size]
    values[: given.size] = given
    random.shuffle(values)
    return numpy.resize(numpy.sort(values) if "sorted" in order else values, shape)


def _compact_source() -> str:
    """Without annotations, so that its signature takes one line of a script."""
    tree = ast.parse(inspect.getsource(stand_in))
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree)


SOURCE = _compact_source()


@dataclass(frozen=True, eq=False)
class StandIn:
    """For the tensor `like`: what `stand_in` gives for `options`, or else `number` throughout."""

    like: numpy.ndarray
    seed: int
    options: dict[str, Any]
    number: Any = None

    @cached_property
    def array(self) -> numpy.ndarray:
        like = self.like
        if self.number is not None:
            return numpy.full(like.shape, self.number, like.dtype)
        values = stand_in(*self._arguments, **self.options).copy()  # It may be a view of a longer storage.
        if like.dtype.kind == "c":
            return values.view(like.dtype).reshape(like.shape)
        return (values.astype(str) if like.dtype.hasobject else values).astype(like.dtype, copy=False)

    @property
    def source(self) -> str:
        """An expression for `array`. Where NumPy lacks its dtype, the result has a wider one."""
        like = self.like
        given = [*map(repr, self._arguments), *(f"{key}={_source(value)}" for key, value in self.options.items())]
        call = f"stand_in({', '.join(given)})"
        if like.dtype.kind == "c":
            return f"{call}.view({like.dtype.name!r}).reshape({like.shape})"
        return f"{call}.astype(str).astype(object)" if like.dtype.hasobject else call

    @property
    def _arguments(self) -> tuple[int, tuple[int, ...], str]:
        like = self.like
        if like.dtype.kind == "c":
            return self.seed, (2 * like.size,), like.real.dtype.name
        return (
            self.seed,
            like.shape,
            "int64" if like.dtype.hasobject else ordinary(numpy.empty(0, like.dtype)).dtype.name,
        )


def tells_nothing(tensor: Tensor) -> bool:
    """Whether it is part of the program, and not data: one round number, or a few small whole ones, over and over."""
    values = _shown(tensor)
    if not values.size or values.dtype.hasobject:
        return not values.size
    if tensor.visible is not None and tensor.array.size > values.size:  # The rest of its storage may tell more.
        values = tensor.array
    pattern = period(values)
    if pattern.size == 1:
        return _is_round(pattern[0], values.dtype)
    if pattern.size > SHORT:
        return False
    # A constant of IR may be a list of sizes or axes, where PyTorch has an argument.
    limit = 65 if tensor.spelling and not is_inexact(values.dtype) else 10
    return all(each.imag == 0 and abs(each) < limit and each.real % 1 == 0 for each in map(complex, ordinary(pattern)))


def stand_in_for(tensor: Tensor, seed: int) -> StandIn:
    like, values = tensor.array, _shown(tensor)
    if like.dtype.hasobject:
        return StandIn(like, seed, {"low": 0, "high": like.size})
    if like.dtype.kind == "c":
        values = numpy.concatenate([values.real.ravel(), values.imag.ravel()])
    limits = _limits(like.dtype)
    if (pattern := period(values)).size == 1:
        number = ordinary(pattern)[0]
        return StandIn(like, seed, {}, number if _is_round(number, like.dtype) else _rounded(number, 2, ROUND_DOWN))
    values = ordinary(values).ravel()
    size = like.size * (1 + (like.dtype.kind == "c"))
    is_all = values.size == size
    if is_all and size > 3 and (values[1:] >= values[:-1]).all():
        order = "sorted"
    else:
        order, size = "", min(size, _MOST_DRAWN)
    if values.size > _MOST_DRAWN and is_float(values.dtype):
        values = numpy.append(values[:: values.size // _MOST_DRAWN | 1], [values.min(), values.max()])
    share = size / values.size
    special = [0, 1] if values.dtype == bool else _special(values, limits)
    counts = [int((numpy.isnan(values) if each != each else values == each).sum()) for each in special]
    among = [(each, math.ceil(count * share)) for each, count in zip(special, counts, strict=True) if count]
    rest = values[(values == values) & ~numpy.isin(values, special)]
    if not rest.size:
        return StandIn(like, seed, {"low": 0, "high": 0, "among": tuple(among)})
    if not _are_whole(rest):
        options, ends = _of_fractions(rest.astype(numpy.float64), limits)
    else:
        options, ends = _of_whole_numbers(rest, is_all and not among)
    if order:
        options["order"] = f"{options.get('order', '')} {order}".strip()
    among += [(each, 1) for each in ends[: max(size - sum(count for _, count in among), 0)]]
    return StandIn(like, seed, options | ({"among": tuple(among)} if among else {}))


def _shown(tensor: Tensor) -> numpy.ndarray:
    return tensor.array if tensor.visible is None else tensor.array[tensor.visible]


def _special(values: numpy.ndarray, limits: tuple[float, float]) -> list[float]:
    """The values that a stand-in has as often as the tensor does. A mask has no others."""
    few = numpy.unique(values[:4096]).tolist()
    if len(few) <= 2 and all(_is_round(each, values.dtype) for each in few):
        return [each if each == each else math.nan for each in few]
    if not is_float(values.dtype) or (_are_whole(values) and (values == 0).sum() == 1):  # A count may begin at 0.
        return []
    return [math.nan, math.inf, -math.inf, *limits, 0.0]


def _are_whole(values: numpy.ndarray) -> bool:
    return not is_float(values.dtype) or (float(numpy.abs(values).max()) <= 1 << 24 and not (values % 1).any())


def _of_fractions(values: numpy.ndarray, limits: tuple[float, float]) -> tuple[dict[str, Any], list[float]]:
    """The options, and the extremes to include, since many a failure needs only the largest value."""
    least, most, digits = values.min(), values.max(), 1 + (values.size > SHORT)
    scale = max(-least, most)
    mean, std = (values / scale).mean() * scale, (values / scale).std() * scale
    std = max(_rounded(std, digits, ROUND_HALF_EVEN), _rounded(scale / 10**_DIGITS, 1, ROUND_CEILING))

    def coarse(number: float, rounding: str) -> float:
        finer = math.floor(math.log10(max(abs(number) / std, 1)))
        return min(max(_rounded(number, min(digits + finer, _DIGITS), rounding), limits[0]), limits[1])

    low, high = coarse(least, ROUND_FLOOR), coarse(most, ROUND_CEILING)
    mean = min(max(coarse(mean, ROUND_HALF_EVEN), low), high)
    return {"low": low, "high": high, "mean": mean, "std": std}, sorted({low, high}, key=abs, reverse=True)


def _of_whole_numbers(values: numpy.ndarray, is_all: bool) -> tuple[dict[str, Any], list[float]]:
    """They stay valid as indices: no larger, of no other sign, and distinct if they were."""
    least, most = (min(max(int(each), -_LARGEST), _LARGEST) for each in (values.min(), values.max()))
    low, high = (each if abs(each) < 256 else int(_rounded(each, 2, ROUND_DOWN)) for each in (least, most))
    if least > 255:
        low = min(low, high // 2)
    if is_all and most - least >= values.size - 1 and numpy.unique(values).size == values.size:
        return {"low": low, "high": max(high, low + values.size - 1), "order": "distinct"}, []
    return {"low": low, "high": high}, sorted({low, high}, key=abs, reverse=True)


def _is_round(number: Any, dtype: numpy.dtype) -> bool:
    """Such as 0.5, 1e-5, 1/6, the root of 2, 255 or the type's largest."""
    if dtype.kind == "c":
        return all(_is_round(part, numpy.dtype(dtype.char.lower())) for part in (number.real, number.imag))
    size = abs(float(number))
    if not 0 < size < math.inf or size >= _limits(dtype)[1] or math.frexp(size)[0] == 0.5:
        return True
    if not is_float(dtype):
        return size < 100 or size == _rounded(size, 2, ROUND_DOWN) or math.frexp(size + 1)[0] == 0.5
    near = [_rounded(size, _DIGITS, ROUND_HALF_EVEN), *_KNOWN, *(1 / each for each in _KNOWN)]
    if 1 / 1024 <= size <= 1024:
        roots = (max(round(size**power), 1) ** (1 / power) for power in (-1, 2, -2) if size**power <= 1024)
        near += roots
    return any(math.isclose(size, each, rel_tol=3e-7) or dtype.type(min(each, size * 2)) == size for each in near)


def _limits(dtype: numpy.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    info = ml_dtypes.finfo(dtype) if is_inexact(dtype) else ml_dtypes.iinfo(dtype)
    return float(info.min), float(info.max)


def _rounded(number: Any, digits: int, rounding: str) -> float:
    """A float32 that is a hair off a short decimal counts as that."""
    text = str(number) if isinstance(number, int | numpy.integer) else f"{float(number):.7g}"
    return float(Context(digits, rounding).create_decimal(text))


def _source(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_source, value))}{',' * (len(value) == 1)})"
    return literal(value)
