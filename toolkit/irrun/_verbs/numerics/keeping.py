"""Choose the fewest ops to leave in float. Estimates only order the work: every choice is tried by a run."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ..._graph.model import Node, native
from ..._graph.program import Program
from ..._support.errors import IrrunError
from .noise import decibels

Item = TypeVar("Item", bound=Hashable)

_MARGIN = 0.5  # In dB. A real runtime rounds near ties the other way, and a new calibration moves the scales.
_LEAST_RUNS, _MOST_RUNS = 24, 400
_WORK = 4e8  # Elements that the runs beyond the least may compute in all.
_OP_COST = 2e4  # What running any op costs, in elements.


class _OutOfReach(IrrunError):
    pass


@dataclass(frozen=True)
class Source(Generic[Item]):
    """Noise of about that `power` at the outputs, which is gone once all that it `needs` is left in float."""

    power: float
    needs: frozenset[Item]


def runs_allowed(ops: int, elements: int) -> int:
    """How many runs of a program are worth spending on a shorter list."""
    return int(min(max(_WORK / (1 + elements + ops * _OP_COST), _LEAST_RUNS), _MOST_RUNS))


def fewest(
    items: Sequence[Item],
    sources: Sequence[Source[Item]],
    noise: Callable[[frozenset[Item]], float],
    snr: Any,
    runs: int,
) -> list[Item]:
    """Those of `items` to leave in float for `snr` dB. `noise` runs the program with some left in float."""
    if isinstance(snr, bool) or not isinstance(snr, numbers.Real) or math.isnan(snr):
        raise IrrunError(f"snr is a number of decibels, such as 30, not {snr!r}.")
    search, snr = _Search(noise, runs), float(snr)
    if search.snr(()) >= snr:
        return []
    best = search.snr(items)
    if best < snr:
        reached = f"reach only {best:.1f} dB" if best > -math.inf else "are still not finite"
        raise _OutOfReach(
            f"No choice of nodes reaches {snr:g} dB. With all of them left in float the outputs {reached}, "
            "for the inputs and the outputs keep their narrow types."
        )
    search.target = min(snr + _MARGIN, best)
    chosen = search.pruned(search.shortest_start(_by_gain(items, sources)))
    if 2 * len(items) < search.runs_left and len(chosen) > 1:
        items = sorted(items, key=lambda item: search.snr(set(items) - {item}))
        chosen = min(chosen, search.pruned(search.shortest_start(items)), key=len)
    return search.smaller(chosen, list(dict.fromkeys((*chosen, *_by_gain(items, sources)))))


def whatever_the_casts(program: Program, choose: Callable[[bool], list[Item]]) -> list[Item]:
    """What `choose` gives for a float16 conversion. It is told whether values between two kept ops are narrow.

    Some of ONNX's converters put casts round each op that they skip, and others then remove those that meet. What
    holds for the first kind holds for both, so that comes first.
    """
    if program.format != "onnx":
        return choose(False)
    try:
        return choose(True)
    except _OutOfReach:
        chosen = choose(False)
    warnings.warn(
        "These nodes reach the target only if the values between them stay in float32. Use a converter that removes "
        "the casts between blocked nodes, as onnxruntime.transformers.onnx_model.OnnxModel.convert_float_to_float16 "
        "does, and the bare function of that name does not.",
        stacklevel=3,
    )
    return chosen


def names_of(nodes: Iterable[Node]) -> list[str]:
    """Their names, with a warning if their file gives some none: a quantizer could not be told to skip those."""
    nodes = list(dict.fromkeys(nodes))
    if unnamed := [node.name for node in nodes if getattr(native(node), "name", None) == ""]:
        warnings.warn(
            f"{len(unnamed)} of these nodes, such as {unnamed[0]}, have no name in the file, and are called after "
            "their first output. Give them those names before you convert the model again: "
            "`for node in model.graph.node: node.name = node.name or node.output[0]`.",
            stacklevel=3,
        )
    return [node.name for node in nodes]


def _by_gain(items: Sequence[Item], sources: Sequence[Source[Item]]) -> list[Item]:
    """All items, in the order that removes the most noise for each that is added."""
    rank = {item: index for index, item in enumerate(items)}
    chosen: dict[Item, None] = {}
    pending = [source for source in sources if source.power > 0 and source.needs]
    while pending:
        powers: dict[frozenset[Item], float] = {}
        for source in pending:
            missing = source.needs.difference(chosen)
            powers[missing] = powers.get(missing, 0.0) + source.power

        def gain(group: frozenset[Item], powers: dict[frozenset[Item], float] = powers) -> float:
            singly = sum(powers.get(frozenset([item]), 0.0) for item in group) if len(group) > 1 else 0.0
            return (powers[group] + singly) / len(group)

        chosen.update(dict.fromkeys(sorted(max(powers, key=gain), key=rank.__getitem__)))
        pending = [source for source in pending if not source.needs <= chosen.keys()]
    return list(dict.fromkeys((*chosen, *items)))


class _Search(Generic[Item]):
    """Every list that it gives was seen to reach `target`."""

    def __init__(self, noise: Callable[[frozenset[Item]], float], runs: int) -> None:
        self._noise, self._runs = noise, runs
        self._seen: dict[frozenset[Item], float] = {}
        self.target = math.inf

    @property
    def runs_left(self) -> int:
        return self._runs - len(self._seen)

    def snr(self, kept: Iterable[Item]) -> float:
        key = frozenset(kept)
        if key not in self._seen:
            self._seen[key] = decibels(self._noise(key))
        return self._seen[key]

    def reaches(self, kept: Iterable[Item]) -> bool:
        return self.snr(kept) >= self.target

    def shortest_start(self, order: Sequence[Item]) -> list[Item]:
        """A start of `order` that reaches the target, as all of it does."""
        most = 1
        while most < len(order) and not self.reaches(order[:most]):
            most *= 4
        most = min(most, len(order))
        length = bisect.bisect_left(range(most), True, most // 4, key=lambda length: self.reaches(order[:length]))
        return list(order[:length])

    def pruned(self, chosen: list[Item]) -> list[Item]:
        """Without those that turn out not to be needed. Where runs are short, they are tried several at a time."""
        width = max(len(chosen) // max(self.runs_left // 2, 1), 1)
        while width:
            for end in range(len(chosen), 0, -width):
                rest = chosen[: max(end - width, 0)] + chosen[end:]
                if self.runs_left > 0 and self.reaches(rest):
                    chosen = rest
            width //= 2
        return chosen

    def smaller(self, chosen: list[Item], order: Sequence[Item]) -> list[Item]:
        """Try lists that are one shorter, from as many of the first in `order` as the runs that are left allow."""
        while len(chosen) > 1:
            size = len(chosen) - 1
            most = bisect.bisect_right(range(len(order) + 1), self.runs_left, key=lambda n: math.comb(n, size)) - 1
            found = next(filter(self.reaches, itertools.combinations(order[: max(most, 0)], size)), None)
            if found is None:
                break
            chosen = self.pruned(list(found))
        return chosen
