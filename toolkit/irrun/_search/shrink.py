"""Smaller tensors and plainer values for an IR culprit. The engine vets each idea, so few reach the backend."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._engine.observer import Observer
from .._engine.retype import resized
from .._formats.amend import with_sizes
from .._formats.inputs import arguments_of
from .._graph.bodies import rebuilt
from .._graph.edit import is_bounded
from .._graph.model import Function
from .._graph.program import Program
from .._graph.sizes import Resizing, factors_in, with_contents
from .._graph.types import is_inexact
from .._judge.opinions import tensors_in
from .._runner.outcome import Outcome
from .search import Search

_SMALL = 12  # Elements. A tensor of no more is easy to read as it is.
_MODEST = 64  # Up to here, the message that the user knows is worth more than a smaller tensor.
_CLEAR_OF_ROUNDING = 100  # As a multiple of the tolerance.
_TARGETS = (2, 3, 4, 8, 16, 32)
_MOST_ATTEMPTS = 6
_MOST_SIZES = 12
_TAKES_INDICES = re.compile(r"(?i)gather|scatter|dynamic.*slice|index|embedding|one_?hot|loss")
_MINDS_TIES = re.compile(r"(?i)sort|top_?k|arg_?m(?:ax|in)|select.and.scatter|max_?pool|unique")


def shrink_shapes(search: Search) -> None:
    """All sizes at once. If the failure needs some size, each of the others, and then that one by bisection."""
    program = search.program
    program = replace(program, _args=arguments_of(program))
    seen = Observer.after_running(program)
    shapes = [each.shape for each in tensors_in(list(seen.first.values())) if isinstance(each, np.ndarray)]
    values = (value for node in program.entry.walk() for value in (*node.inputs, *node.outputs))
    elements = max(map(math.prod, shapes), default=0)
    if elements <= _SMALL or any(map(is_bounded, values)):
        return
    factors = factors_in(program)
    sizes = sorted({size for shape in shapes for size in shape if size > 2} - factors.keys(), reverse=True)[
        :_MOST_SIZES
    ]
    base = Resizing({}, factors, _around_the_error(search))
    build = partial(_resized, search, program, seen, base)
    kept: dict[int, int] = {}
    tried: list[dict[int, int]] = [{}]
    last = len(search.asked) + (_MOST_ATTEMPTS if elements > _MODEST else 1)
    is_as_good = partial(_is_as_good, search.outcome, same_words=elements <= _MODEST)

    def attempt(targets: dict[int, int]) -> bool:
        if targets in tried or len(search.asked) >= last:
            return False
        tried.append(targets)
        if is_kept := search.rewrite(build(targets), only_if=is_as_good):
            kept.update(targets)
        return is_kept

    if not (boldest := _boldest(sizes, {}, build)) or attempt(boldest):
        return
    # Mostly it is the largest size that matters.
    largest, *others = sorted(boldest, reverse=True)
    if not attempt(_boldest(others, {}, build)):
        for size in (largest, *others):
            attempt(_boldest([size], kept, build))
    for size in (each for each in (largest, *others) if each not in kept):
        passes, fails = boldest[size], size
        while fails >= 4 * passes:
            middle = 1 << (passes.bit_length() + fails.bit_length() - 1) // 2
            passes, fails = (passes, middle) if attempt(kept | {size: middle}) else (middle, fails)


def simplify_inputs(search: Search) -> None:
    """Zeros, else ones, else small whole numbers, as long as the program gives numbers for them."""
    program = search.program
    args, is_mismatch = arguments_of(program), search.outcome.stage == "mismatch"
    if all(map(_is_simple, tensors_in(args))):
        return
    if any(_MINDS_TIES.search(node.op) for node in program.entry.walk()):
        return  # Ties have no one right answer.
    fills: list[Callable[[np.ndarray], np.ndarray]] = [np.zeros_like, np.ones_like, _counting]
    is_as_good = partial(_is_as_good, search.outcome, same_words=False)
    was_finite = _is_finite(program, search.patience)
    for fill in fills[is_mismatch:]:  # Zeros hide most wrong results.
        simpler = replace(program, _args=_filled(args, fill))
        is_fit = _is_finite(simpler, search.patience) or not was_finite
        if is_fit and search.rewrite(simpler, only_if=is_as_good):
            return


def _is_as_good(before: Outcome, after: Outcome, *, same_words: bool) -> bool:
    """A wrong result must stay clear of rounding."""
    if before._wrong:
        return after._wrong[0].difference.excess >= min(before._wrong[0].difference.excess / 2, _CLEAR_OF_ROUNDING)
    return not same_words or after._headline() == before._headline()


def _boldest(sizes: list[int], kept: dict[int, int], build: Callable[..., Program | None]) -> dict[int, int]:
    """The smallest targets that the engine takes: for all the sizes together, or else for one after another."""
    for target in _TARGETS:
        together = kept | {size: target for size in sizes if size > target}
        if together != kept and build(together):
            if target == _TARGETS[0]:
                return together
            kept = together
            break
    for size in sizes:
        options = (kept | {size: target} for target in _TARGETS if target < kept.get(size, size))
        kept = next(filter(build, options), kept)
    return kept


def _resized(
    search: Search, program: Program, seen: Observer, base: Resizing, targets: Mapping[int, int]
) -> Program | None:
    def variants() -> Iterator[Resizing]:
        """Only where some op takes indices are integers taken for them: they may as well be axes."""
        resizing = replace(base, targets=targets)
        if has_indices := any(_TAKES_INDICES.search(node.op) for node in program.entry.walk()):
            yield replace(resizing, indices=True)
        yield resizing
        if any(np.asarray(each).dtype.kind in "iu" for each in tensors_in(list(seen.first.values()))):
            yield replace(resizing, shapes=True, indices=has_indices)

    def with_attributes(function: Function) -> Function:
        nodes = tuple(with_sizes(node, replace(base, targets=targets)) for node in function.nodes)
        return function if nodes == function.nodes else replace(function, nodes=nodes)

    amended = replace(program, entry=rebuilt(program.entry, with_attributes))
    failing = {node.name for node in seen.failed}
    for resizing in variants():
        smaller = resized(with_contents(amended, resizing), resizing, failing, search.patience)
        if smaller is None:
            continue
        after = Observer.after_running(smaller, search.patience)
        if _volume(after) < _volume(seen) and _empties(after) <= _empties(seen) and search.is_well_formed(smaller):
            return smaller
    return None


def _volume(seen: Observer) -> int:
    return sum(np.size(each) for each in tensors_in(list(seen.first.values())))


def _empties(seen: Observer) -> int:
    """Empty tensors are a source of other bugs."""
    return sum(not np.size(each) for each in tensors_in(list(seen.first.values())))


def _around_the_error(search: Search) -> dict[int, int]:
    """For each size of the wrong result, where its worst element is: the values that lead to it should stay."""
    difference = search.outcome._wrong[0].difference if search.outcome._wrong else None
    return dict(zip(difference.expected.shape, difference.index, strict=False)) if difference else {}


def _is_simple(content: Any) -> bool:
    if not isinstance(content, np.ndarray) or content.dtype.hasobject:
        return True
    wide = content.astype(np.complex128)
    return bool(np.all((wide == np.round(wide)) & (np.abs(wide) < 100)))


def _filled(content: Any, fill: Callable[[np.ndarray], np.ndarray]) -> Any:
    """Small integers may be indices, axes or sizes, and stay. Others become positive, to pass for divisors."""
    if isinstance(content, tuple | list):
        return type(content)(_filled(item, fill) for item in content)
    if isinstance(content, np.ndarray) and is_inexact(content.dtype):
        return fill(content)
    if _is_simple(content):
        return content
    return np.asarray(np.abs(fill(content.astype(np.int64))).clip(1), content.dtype)


def _counting(like: np.ndarray) -> np.ndarray:
    """1, -2, 3, ... 7, and again: exact in every float type, and with both signs."""
    counts = np.arange(like.size) % 7 + 1
    return np.where(counts % 2, counts, -counts).reshape(like.shape).astype(like.dtype)


def _is_finite(program: Program, patience: float) -> bool:
    """The start of a `max` may be infinite, so constants do not count."""
    seen = Observer.after_running(program, patience)
    names = (value.name for node in program.entry.walk() if node.role != "constant" for value in node.outputs)
    contents = tensors_in([seen.first.get(name) for name in names])
    floats = (each for each in contents if isinstance(each, np.ndarray) and is_inexact(each.dtype))
    return all(np.isfinite(each.astype(np.complex128)).all() for each in floats)
