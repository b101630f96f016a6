"""A reproducer's values: seeded stand-ins wherever the failure survives them, and as few real ones as will do."""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import ROUND_CEILING, ROUND_DOWN, ROUND_FLOOR, ROUND_HALF_EVEN, Context
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy

from .._compilers.second_call import called_like
from .._formats import hollow
from .._formats.aten.source import literal
from .._formats.hollow import Hollow, Tensor
from .._formats.npz import pack
from .._graph.program import Program, derive
from .._graph.types import finfo, flattened, iinfo, is_float, is_inexact, is_integer, ordinary
from .._support.files import replacing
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


STAND_IN_SOURCE = _compact_source()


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
    info = finfo(dtype) if is_inexact(dtype) else iinfo(dtype)
    return float(info.min), float(info.max)


def _rounded(number: Any, digits: int, rounding: str) -> float:
    """A float32 that is a hair off a short decimal counts as that."""
    text = str(number) if isinstance(number, int | numpy.integer) else f"{float(number):.7g}"
    return float(Context(digits, rounding).create_decimal(text))


def _source(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_source, value))}{',' * (len(value) == 1)})"
    return literal(value)


_FEW = 1 << 16  # Floats. More are not worth searching for whole ones.

Kept = Mapping[int, numpy.ndarray | None]  # For some tensors, the flat positions of their real values, or None for all.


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
    def arrays(self) -> dict[int, numpy.ndarray]:
        return {number: self._array(number) for number in self.stand_ins}

    @cached_property
    def program(self) -> Program:
        """What the script runs."""
        return called_like(self.parts.program, self.parts.filled(self._replaced))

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

    def real_values(self, number: int) -> numpy.ndarray:
        at = self.kept[number]
        return self._real(number) if at is None else self._real(number).reshape(-1)[at]

    def write_constants(self, folder: Path) -> None:
        """docs/stored-formats.md specifies the file."""
        if not self.holds_constants:
            return
        members = {"version": numpy.array(hollow.VERSION)}
        for number, at in sorted(self.kept.items()):
            if not self.parts.tensors[number].is_input:
                members[f"real_{number}"] = pack([""], [self.real_values(number)])[1]["arr_0"]
                members |= {} if at is None else {f"at_{number}": at.astype(numpy.int64)}
        with replacing(folder / hollow.CONSTANTS) as file:
            numpy.savez(file, allow_pickle=False, **members)

    @property
    def _replaced(self) -> dict[int, numpy.ndarray]:
        """A constant that is kept whole stays as the source spells it."""
        return {number: array for number, array in self.arrays.items() if array is not self._real(number)}

    def _real(self, number: int) -> numpy.ndarray:
        return self.parts.tensors[number].array

    def _array(self, number: int) -> numpy.ndarray:
        if number not in self.kept:
            return self.stand_ins[number].array
        if (at := self.kept[number]) is None:
            return self._real(number)
        mixed = self.stand_ins[number].array.copy()
        mixed.reshape(-1)[at] = self.real_values(number)
        return mixed


def with_round_numbers(program: Program) -> Program | None:
    """With two digits of each plain number that a cut has read from a tensor. None if all are round as it is."""
    numbers = {value.name: program.constants[value.name] for value in program.entry.captures}
    rounded = {
        name: _rounded(each, 2, ROUND_DOWN)
        for name, each in numbers.items()
        if isinstance(each, float) and not _is_round(each, numpy.dtype(float))
    }
    return derive(program, constants=numbers | rounded) if rounded else None


def integers_in(contents: Iterable[Any]) -> set[int]:
    """The whole numbers in some tensors, such as token ids, which a message may quote."""
    arrays = (ordinary(each) for each in flattened(contents) if isinstance(each, numpy.ndarray))
    with numpy.errstate(invalid="ignore"):
        whole = [
            each[each % 1 == 0]
            for each in arrays
            if is_integer(each.dtype) or (each.dtype.kind == "f" and each.size <= _FEW)
        ]
    return {int(number) for each in whole for number in numpy.unique(each).tolist()}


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
            at = numpy.arange(tensors[number].array.size) if (at := kept[number]) is None else at
            if at.size <= SHORT or not any(attempt({**kept, number: half}) for half in numpy.array_split(at, 2)):
                large.remove(number)
    return best


def _guesses(values: Values, number: int) -> Iterator[numpy.ndarray]:
    """The rows of a table that some indices name, and then the values that stand out."""
    tensor, is_whole = values.parts.tensors[number], values.kept[number] is None
    array = tensor.array
    if array.dtype.hasobject or array.dtype.kind == "c":
        return
    others = (values.arrays.get(at, each.array) for at, each in enumerate(values.parts.tensors) if at != number)
    indices = [ordinary(each).ravel() for each in others if is_integer(each.dtype) and each.size < array.size]
    indices = [each.astype(numpy.int64) for each in indices if each.size and abs(each).max() < len(array)]
    if is_whole and indices and (rows := numpy.unique(numpy.concatenate(indices) % len(array))).size < len(array):
        width = array.size // len(array)
        yield (rows[:, None] * width + numpy.arange(width)).ravel()
    sizes = numpy.abs(ordinary(values.real_values(number)).ravel().astype(numpy.float64))
    usual = numpy.partition(sizes, sizes.size // 2)[sizes.size // 2]
    if 0 < (odd := numpy.flatnonzero(~(sizes <= 8 * usual))).size < sizes.size / 4:
        yield odd if (at := values.kept[number]) is None else at[odd]
