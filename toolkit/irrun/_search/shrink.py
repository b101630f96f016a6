"""Smaller tensors and plainer values for a culprit. The reference vets each idea, so few reach the backend."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._compilers.second_call import after_call, first_call
from .._compilers.steps import varying_axes
from .._engine.loops import LONG
from .._engine.observer import Observer, checkable, hides_loop
from .._engine.retype import resized
from .._graph.cutting import is_bounded
from .._graph.ops import info
from .._graph.program import Program, arguments_of, derive, format_of, signature_of, with_fixed_arguments
from .._graph.sizes import Resizing, factors_in, terms_in, with_contents, with_limits
from .._graph.types import is_float, is_inexact
from .._judge.opinions import tensors_in
from .._judge.outcome import Outcome, first_line, wrong_in
from .._support.errors import RunError, Unprepared
from .problem import Problem

_SMALL = 12  # Elements. A tensor of no more is easy to read as it is.
_MODEST = 64  # Up to here, the message that the user knows is worth more than a smaller tensor.
_CLEAR_OF_ROUNDING = 100  # As a multiple of the tolerance.
_TARGETS = (2, 3, 4, 8, 16, 32)
_MOST_ATTEMPTS = 6
_MOST_SIZES = 12
_FEW_ROUNDS = 4
_SAMPLE = 10_000  # Elements.
_FAR_OUT = 10  # As a multiple of the size that nine elements in ten stay within.


def shrink_shapes(problem: Problem) -> None:
    """Shrink all sizes at once. If the failure needs one, shrink the others, and then that one by bisection.

    The sizes that differ between the two calls of a second call stay as they are.
    """
    program = with_fixed_arguments(problem.program)
    first = _first_call_at_other_sizes(program)
    factors, terms = factors_in(program), terms_in(program)
    if first is not None:  # Its types have the first call's sizes.
        program = after_call(program, program)
        factors, terms = factors | factors_in(program), terms | terms_in(program)
    seen = Observer.after_running(program)
    shapes = [each.shape for each in tensors_in(list(seen.first.values())) if isinstance(each, np.ndarray)]
    values = (value for node in program.entry.walk() for value in (*node.inputs, *node.outputs))
    elements = max(map(math.prod, shapes), default=0)
    # A module's compile is too dear to spend on tensors of modest size.
    is_small = elements <= (_MODEST if format_of(program).is_module else _SMALL)
    if is_small or any(map(is_bounded, values)) or hides_loop(program):
        return
    base = Resizing({}, factors, terms, _around_the_error(problem) or _around_the_outlier(program))
    free = {size for shape in shapes for size in shape if size > 2} - base.factors.keys() - base.terms.keys()
    fixed = {size for pair in _sizes_in_both(first, program) for size in pair} if first else set()
    sizes = sorted(free - fixed, reverse=True)[:_MOST_SIZES]
    build = partial(_resized, problem, program, first, seen, checkable(program, seen), base)
    kept: dict[int, int] = {}
    tried: list[dict[int, int]] = [{}]
    last = len(problem.asked) + (_MOST_ATTEMPTS if elements > _MODEST else 1)
    is_as_good = partial(_is_as_good, problem.outcome, same_words=elements <= _MODEST)

    def attempt(targets: dict[int, int]) -> bool:
        if targets in tried or len(problem.asked) >= last:
            return False
        tried.append(targets)
        if is_kept := problem.rewrite(build(targets), only_if=is_as_good):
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


def shorten_loop(problem: Problem) -> bool:
    """Try a long loop with few rounds, where a size or a whole number says how many it has."""
    scope, program = problem.scope, with_fixed_arguments(problem.program)
    if not scope.run.long.intersection(problem.cut.keep) or hides_loop(program):
        return False
    seen = Observer.after_running(program, sees_all=False)
    rounds, failing = max(seen.rounds, default=0), {node.name for node in seen.failed}
    # XLA would go by this note, and the reference by the loop's condition.
    if rounds < LONG // 2 or any("known_trip_count" in str(node.attrs) for node in program.entry.walk()):
        return False
    is_as_good = partial(_is_as_good, problem.outcome, same_words=False)
    for fewer in (_FEW_ROUNDS, math.isqrt(rounds * _FEW_ROUNDS)):
        resizing = Resizing({rounds + off: fewer + off for off in (-1, 0, 1)}, shapes=True)
        edited = with_limits(with_contents(program, resizing), resizing)
        patience = min(seen.entries - 1, 2 * seen.entries * fewer // rounds + 100)
        if (found := resized(edited, resizing, failing, patience, set())) is None:
            return False
        if problem.rewrite(found[0], only_if=is_as_good):
            return True
    return False


def simplify_inputs(problem: Problem) -> None:
    """Try zeros as inputs, else ones, else small whole numbers, as long as the program gives numbers for them."""
    program = problem.program
    args, is_mismatch = arguments_of(program), problem.outcome.stage == "mismatch"
    if all(map(_is_simple, tensors_in(args))):
        return
    if any(info(node).minds_ties for node in program.entry.walk()):
        return  # Ties have no one right answer.
    fills: list[Callable[[np.ndarray], np.ndarray]] = [np.zeros_like, np.ones_like, _counting]
    is_as_good = partial(_is_as_good, problem.outcome, same_words=False)
    was_finite = _is_finite(program, problem.patience)
    for fill in fills[1:] if is_mismatch else fills:  # Zeros hide most wrong results.
        simpler = derive(program, args=_filled(args, fill))
        is_fit = _is_finite(simpler, problem.patience) or not was_finite
        if is_fit and problem.rewrite(simpler, only_if=is_as_good):
            return


def _is_as_good(before: Outcome, after: Outcome, *, same_words: bool) -> bool:
    """Whether a simpler program shows the failure as plainly. A wrong result must stay clear of rounding."""
    if wrong := wrong_in(before):
        return wrong_in(after)[0].difference.excess >= min(wrong[0].difference.excess / 2, _CLEAR_OF_ROUNDING)
    return not same_words or first_line(after) == first_line(before)


def _boldest(sizes: list[int], kept: dict[int, int], build: Callable[..., Program | None]) -> dict[int, int]:
    """The smallest targets that the reference takes: for all the sizes together, or else for one after another."""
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
    problem: Problem,
    program: Program,
    first: Program | None,
    seen: Observer,
    vetted: set[str],
    base: Resizing,
    targets: Mapping[int, int],
) -> Program | None:
    def variants() -> Iterator[Resizing]:
        """Only where some op takes indices are integers taken for them: they may as well be axes."""
        resizing = replace(base, targets=targets)
        if has_indices := any(info(node).takes_indices for node in program.entry.walk()):
            yield replace(resizing, indices=True)
        yield resizing
        if any(np.asarray(each).dtype.kind in "iu" for each in tensors_in(list(seen.first.values()))):
            yield replace(resizing, shapes=True, indices=has_indices)

    failing = {node.name for node in seen.failed}
    for resizing in variants():
        if (found := resized(with_contents(program, resizing), resizing, failing, problem.patience, vetted)) is None:
            continue
        smaller, after = found
        if _volume(after) < _volume(seen) and _empties(after) <= _empties(seen) and problem.is_well_formed(smaller):
            return smaller if first is None else _after_smaller_call(first, program, smaller, resizing)
    return None


def _first_call_at_other_sizes(program: Program) -> Program | None:
    if not (signature_of(program).is_second_call and varying_axes(program)):
        return None
    try:
        return first_call(program).program
    except Unprepared:  # Then it has failed on a backend that makes no first call.
        return None


def _sizes_in_both(first: Program, second: Program) -> list[tuple[int, int]]:
    """The sizes of the inputs that differ between two calls."""
    pairs = zip(tensors_in(arguments_of(first)), tensors_in(arguments_of(second)), strict=True)
    return [(a, b) for one, other in pairs for a, b in zip(np.shape(one), np.shape(other), strict=True) if a != b]


def _after_smaller_call(first: Program, program: Program, smaller: Program, resizing: Resizing) -> Program | None:
    """`smaller` after the `first` call, resized as `program` was. None unless the two still differ where they did."""
    earlier = derive(smaller, args=map(resizing.content, arguments_of(first)))
    if len(_sizes_in_both(earlier, smaller)) != len(_sizes_in_both(first, program)):
        return None
    try:
        return after_call(earlier, smaller)
    except RunError:
        return None


def _volume(seen: Observer) -> int:
    return sum(np.size(each) for each in tensors_in(list(seen.first.values())))


def _empties(seen: Observer) -> int:
    """How many tensors are empty. More of them would be a source of other bugs."""
    return sum(not np.size(each) for each in tensors_in(list(seen.first.values())))


def _around_the_error(problem: Problem) -> dict[int, int]:
    """For each size of the wrong result, where its worst element is: the values that lead to it should stay."""
    difference = problem.failure.wrong[0].difference if problem.failure.wrong else None
    return dict(zip(difference.expected.shape, difference.index, strict=False)) if difference else {}


def _around_the_outlier(program: Program) -> dict[int, int]:
    """For each size of a weight or an input, where an element is that stands far out: the failure may need that."""
    given = (*(program.constants[value.name] for value in program.entry.captures), *arguments_of(program))
    for tensor in tensors_in(given):
        if isinstance(tensor, np.ndarray) and is_float(tensor.dtype) and tensor.size > _SMALL:
            sample = np.abs(tensor.flat[:: tensor.size // _SAMPLE + 1].astype(np.float32))
            worst = max(int(tensor.argmax()), int(tensor.argmin()), key=lambda at: abs(float(tensor.flat[at])))
            if not abs(float(tensor.flat[worst])) <= _FAR_OUT * float(np.quantile(sample, 0.9, method="lower")):
                return dict(zip(tensor.shape, map(int, np.unravel_index(worst, tensor.shape)), strict=True))
    return {}


def _is_simple(content: Any) -> bool:
    if not isinstance(content, np.ndarray) or content.dtype.hasobject:
        return True
    wide = content.astype(np.complex128)
    return bool(np.all((wide == np.round(wide)) & (np.abs(wide) < 100)))


def _filled(content: Any, fill: Callable[[np.ndarray], np.ndarray]) -> Any:
    """The input, refilled. Small integers may be indices and stay; others become positive, to pass for divisors."""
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
    """Whether all that the program computes is finite. Constants do not count: a `max` may start at infinity."""
    seen = Observer.after_running(program, patience)
    names = (value.name for node in program.entry.walk() if node.role != "constant" for value in node.outputs)
    contents = tensors_in([seen.first.get(name) for name in names])
    floats = (each for each in contents if isinstance(each, np.ndarray) and is_inexact(each.dtype))
    return all(np.isfinite(each.astype(np.complex128)).all() for each in floats)
