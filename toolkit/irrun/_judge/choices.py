"""Ops with more than one right result: random ones, open orders, several writes to one place, casts out of range.

A backend's choice cannot be compared with the reference's. It is checked against the op's operands instead, and the
reference then goes on from it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._dialects.meaning import meaning_of
from .._engine.evaluator import Step
from .._graph.model import Node, Operand
from .._graph.ops import info
from .._graph.roles import with_inner
from .._graph.types import iinfo, is_float
from .budgets import family_of

# They pick elements along an axis, and give their values and indices. Each with the position of `dim` in its schema.
_PICKERS = {"topk": 2, "sort": 1, "argsort": 1, "kthvalue": 2, "median": 1, "mode": 1}
_GENERATORS = ("rand", "rand_like", "rng")
_CHANCE = 1e-9  # Of taking a sound sample for a wrong one.


def is_random(node: Node) -> bool:
    return any(each.unstable == "random" for each in with_inner(node))


def may_choose(node: Node) -> bool:
    """Whether some operands would leave a choice of order, of a write, or of a value out of range."""
    return _sorts_by_comparator(node) or _picks(node) or _overwrites(node) or family_of(node) == "casts"


def has_choice(step: Step) -> bool:
    """Whether these operands may leave one."""
    node = step.node
    if family_of(node) == "casts":
        return bool(np.any(_out_of_range(step)))
    if _overwrites(node):
        places, _ = _writes(step)
        return np.unique(places).size < places.size
    if not (_sorts_by_comparator(node) or _picks(node)) or not np.ndim(step.inputs[0]):
        return False
    if info(node).name == "topk" and not _setting(step, 4, True, "sorted"):
        return True
    if meaning_of(node).picks == "first" or (info(node).name == "sort" and len(node.outputs) == 1):
        return False
    ordered = np.sort(_wide(step.inputs[0]), _axis(step))
    return _sorts_by_comparator(node) or bool((np.diff(ordered, axis=_axis(step)) == 0).any())


def adopted(step: Step, actual: Sequence[Any], rerun: Callable[[Sequence[Any]], Sequence[Any]]) -> list[Any] | None:
    """The op's right results, had it chosen as those in `actual` have. None where it has no such choice to make.

    `actual` has None for a result that is not shown. `rerun` computes the op on other operands.
    """
    node, expected = step.node, step.outputs
    shown = [(ours, theirs) for ours, theirs in zip(expected, actual, strict=False) if theirs is not None]
    if len(actual) != len(expected) or not shown or not all(_is_alike(*pair) for pair in shown):
        return None
    if node.unstable == "random":
        return _dropped(step, actual) if info(node).name == "dropout" else _drawn(step, actual)
    if not may_choose(node) or all(np.array_equal(*pair) for pair in shown) or not has_choice(step):
        return None
    if family_of(node) == "casts":
        return [np.where(_out_of_range(step), actual[0], expected[0])]
    if _overwrites(node):
        return [_with_writes_kept(step, actual[0])]
    return _reordered(step, actual, rerun) if _sorts_by_comparator(node) else _picked(step, actual)


def _dropped(step: Step, actual: Sequence[Any]) -> list[Any] | None:
    """A dropout's results under the backend's mask, if that drops about the share that was asked for."""
    from scipy.stats import binomtest

    x, rate = _wide(step.inputs[0]), float(_setting(step, 1, 0.5, "ratio", "p"))
    if len(actual) > 1 and actual[1] is not None:
        is_kept, telling = actual[1].astype(bool), np.ones(x.shape, bool)
    else:  # A dropped infinity is a NaN where the mask is multiplied in, and a zero where it selects.
        is_kept, telling = (actual[0] != 0) | ~np.isfinite(x), (x != 0) & np.isfinite(x)
    count = int(telling.sum())
    if count and binomtest(int((telling & ~is_kept).sum()), count, rate).pvalue < _CHANCE:
        return list(step.outputs)
    with np.errstate(all="ignore"):
        scaled = np.where(is_kept, x / (1 - rate) if rate < 1 else 0, 0)
        scaled = scaled if actual[0] is None else np.where(np.isfinite(x), scaled, _wide(actual[0]))
        return [each.astype(like.dtype) for each, like in zip((scaled, is_kept), step.outputs, strict=False)]


def _drawn(step: Step, actual: Sequence[Any]) -> list[Any] | None:
    """The backend's random numbers, if they are spread as the reference's are."""
    from scipy.stats import ks_2samp

    if info(step.node).name not in _GENERATORS or len(actual) != 1 or actual[0].dtype.kind == "c":
        return None
    ours, theirs = _wide(step.outputs[0]).ravel(), _wide(actual[0]).ravel()
    is_sound = np.isfinite(theirs).all() or not np.isfinite(ours).all()
    method = "exact" if ours.size < 100 else "asymp"  # The exact one warns of large samples that are much alike.
    is_sound = is_sound and (not ours.size or not ks_2samp(ours, theirs, method=method).pvalue < _CHANCE)
    return list(actual if is_sound else step.outputs)


def _picked(step: Step, actual: Sequence[Any]) -> list[Any] | None:
    """The results for the backend's indices, if those are distinct and point at the right values."""
    x, axis, ours, theirs = step.inputs[0], _axis(step), step.outputs[-1], actual[-1]
    is_ordered = info(step.node).name != "topk" or _setting(step, 4, True, "sorted")
    if theirs is None:  # Only values are shown. They are the reference's, in the backend's order.
        ranks = np.argsort(np.argsort(_wide(actual[0]), axis), axis)
        order = np.take_along_axis(np.argsort(_wide(step.outputs[0]), axis), ranks, axis)
        return None if is_ordered else [np.take_along_axis(each, order, axis) for each in step.outputs]
    shape = ours.shape
    ours, theirs = (each if each.ndim == x.ndim else np.expand_dims(each, axis) for each in (ours, theirs))
    if ((theirs < 0) | (theirs >= x.shape[axis])).any() or not np.diff(np.sort(theirs, axis), axis=axis).all():
        return None
    values = np.take_along_axis(x, theirs, axis)
    takes_first = meaning_of(step.node).picks == "first"
    pair = (ours, theirs) if takes_first else (_wide(np.take_along_axis(x, ours, axis)), _wide(values))
    first, second = pair if is_ordered else (np.sort(each, axis) for each in pair)
    if not np.array_equal(first, second, equal_nan=True):
        return None
    return [values.reshape(shape), theirs.reshape(shape)][-len(actual) :]


def _reordered(step: Step, actual: Sequence[Any], rerun: Callable[[Sequence[Any]], Sequence[Any]]) -> list[Any] | None:
    """The reference's rows, in the backend's order. That is sorted if the engine's stable sort leaves it as it is."""
    axis = _axis(step)
    (ours, theirs) = (_results(each) for each in (step.outputs, actual))
    shown = [index for index, each in enumerate(theirs) if each is not None]
    first, second = (np.lexsort([_wide(side[index]) for index in shown], axis) for side in (ours, theirs))
    order = np.take_along_axis(first, np.argsort(second, axis), axis)
    moved = [np.take_along_axis(each, order, axis) for each in ours]
    if any(a.tobytes() != b.tobytes() for a, b in zip(moved, _results(rerun(moved)), strict=True)):
        return None
    return [tuple(moved)] if isinstance(step.outputs[0], tuple) else moved


def _with_writes_kept(step: Step, actual: np.ndarray) -> np.ndarray:
    """The reference's result, but with the backend's wherever that is one of the values written there."""
    places, values = _writes(step)
    result = step.outputs[0].flatten()
    is_kept = actual.reshape(-1)[places] == values
    result[places[is_kept]] = values[is_kept]
    return result.reshape(actual.shape)


def _writes(step: Step) -> tuple[np.ndarray, np.ndarray]:
    """The flat place and the value of each write of a scatter."""
    kind = meaning_of(step.node).overwrites[step.op]
    target, values = step.inputs[0], step.inputs[len(step.node.inputs) - 1]
    numbers, index = np.arange(target.size).reshape(target.shape), step.inputs[1]
    if kind == "by_axis":
        indices = step.node.attrs["indices"]
        places = numbers[tuple(slice(None) if each is None else step.inputs[each.index] for each in indices)]
        values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :])
    elif kind == "points":
        places = numbers[tuple(np.moveaxis(index, -1, 0))]
    else:
        axis = step.node.attrs.get("dim", step.node.attrs.get("axis", 0))
        if kind == "slices":
            places = np.take(np.atleast_1d(numbers), np.atleast_1d(index), axis)
        else:
            grid: list[Any] = list(np.indices(np.atleast_1d(index).shape, sparse=True))
            values, grid[axis] = np.atleast_1d(values)[tuple(grid)] if index.size else values.reshape(-1)[:0], index
            places = np.atleast_1d(numbers)[tuple(grid)].reshape(values.shape)
    return np.ravel(places), np.broadcast_to(values, np.shape(places)).ravel()


def _overwrites(node: Node) -> bool:
    """Whether it is a scatter of a tensor's values that replaces what is there."""
    is_scatter = node.op in meaning_of(node).overwrites
    return is_scatter and not node.attrs.get("accumulate") and node.attrs.get("reduction", "none") == "none"


def _out_of_range(step: Step) -> Any:
    """Where a cast takes a float to an integer type that cannot hold it."""
    position = 1 if info(step.node).name == "copy" else 0
    source = step.inputs[position] if position < len(step.inputs) else None
    result = step.outputs[0] if step.outputs else None
    if not (isinstance(source, np.ndarray) and isinstance(result, np.ndarray)):
        return False
    if not is_float(source.dtype) or "int" not in result.dtype.name:
        return False
    limits, whole = iinfo(result.dtype), np.trunc(_wide(source))
    return ~((whole >= limits.min) & (whole < float(limits.max + 1)))


def _sorts_by_comparator(node: Node) -> bool:
    return info(node).name == "sort" and bool(node.regions) and not node.attrs.get("is_stable")


def _picks(node: Node) -> bool:
    is_open = info(node).name in _PICKERS and bool(meaning_of(node).picks)
    has_indices = len(node.outputs) == 2 or info(node).name == "argsort"
    return is_open and has_indices and not (node.attrs.get("stable") or node.writes)


def _axis(step: Step) -> int:
    attrs = step.node.attrs
    if step.node.regions:
        return int(attrs["dimensions"][0] if "dimensions" in attrs else attrs.get("dimension", -1))
    return int(_setting(step, _PICKERS[info(step.node).name], -1, "axis", "dim"))


def _setting(step: Step, position: int, default: Any, *names: str) -> Any:
    """The attribute with one of these names, or else the operand that holds it."""
    given = next((step.node.attrs[name] for name in names if name in step.node.attrs), Operand(position))
    if isinstance(given, Operand):
        given = step.inputs[given.index] if given.index < len(step.node.inputs) else None
    return default if given is None else np.asarray(given).item()


def _results(results: Sequence[Any]) -> Sequence[Any]:
    """The results as a sequence, also where HLO gives them as one tuple."""
    return results[0] if isinstance(results[0], tuple) else results


def _is_alike(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, tuple):
        return isinstance(theirs, tuple) and len(ours) == len(theirs) and all(map(_is_alike, ours, theirs))
    return isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and ours.shape == theirs.shape


def _wide(array: np.ndarray) -> np.ndarray:
    """In a dtype that NumPy can order."""
    return array.astype(np.float64) if array.dtype.isbuiltin != 1 or array.dtype.kind in "fb" else array
