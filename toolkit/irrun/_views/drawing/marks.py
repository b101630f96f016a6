"""How boxes are coloured: by verdict, or by a number. A sign, a word or the number says the same without colour."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ..._graph.model import Node
from ..._support.text import in_decibels
from .index import Index

# Worst first.
SIGNS = {
    "culprit": "◆",
    "at fault": "✗",
    "wrong shape": "✗",
    "wrong dtype": "✗",
    "stops here": "■",
    "check failed": "✗",
    "invalid": "⚠",
    "suspect": "?",
    "changed": "~",
    "removed": "-",
    "added": "+",
    "does not run": "⊘",
    "inherited": "↓",
    "not comparable": "?",
    "not aligned": "≠",
    "not observed": "○",
    "delegated": "→",
    "rounding": "≈",
    "check passed": "✓",
    "agrees": "✓",
}
WORTH_A_VISIT: tuple[str, ...] = (
    "culprit", "at fault", "wrong shape", "wrong dtype", "stops here", "check failed", "invalid",
    "suspect", "changed", "removed", "added",
)  # fmt: skip
_RANKS = {mark: rank for rank, mark in enumerate(SIGNS)}

_ALARMING = -2  # The scale of errors reaches at least this power of ten, so that mere rounding stays pale.
_NOISY = (10, 20, 30)  # In dB. The deepest shade is for what is below the first of these that any op is below.

HeatKind = Literal["error", "time", "snr"]


@dataclass(frozen=True)
class Marks:
    verdicts: Mapping[str, str]
    culprit: frozenset[str]

    def of(self, node: Node) -> str:
        """The node's mark, or nothing."""
        if node.name in self.culprit:
            return "culprit"
        return self.verdicts.get(node.name) or ("invalid" if node.problems else "does not run" if node.refusal else "")

    def rank(self, node: Node) -> int:
        return rank_of(self.of(node))


def rank_of(mark: str) -> int:
    """A number to sort marks by. Lower is worse."""
    return _RANKS.get(mark, len(_RANKS))


def spell(mark: str) -> str:
    return f"{SIGNS.get(mark, '•')} {mark}"


def css_class(mark: str) -> str:
    return f"mark-{mark.replace(' ', '-')}" if mark in SIGNS else ""


class Heat:
    """Shades for `values`, which are by op name. A group of ops has their worst error or SNR, or their total time."""

    def __init__(self, kind: HeatKind, index: Index, values: Mapping[str, float]) -> None:
        self.kind, self._index = kind, index
        known = {name: value for name, value in values.items() if name in index.positions and not math.isnan(value)}
        sign = -1 if kind == "snr" else 1  # So that more is always worse.
        self._values = {index.positions[name]: sign * float(value) for name, value in known.items()}
        self._found: dict[tuple[int, int], float | None] = {}
        self._spell = {"error": _error, "time": _duration, "snr": _noise}[kind]
        self._bounds: list[float]
        if kind == "snr":
            least = min(filter(math.isfinite, known.values()), default=math.inf)
            lowest = next((each for each in _NOISY if least < each), _NOISY[-1])
            self._bounds = [-lowest - 10 * level for level in (3, 2, 1, 0)]
            self.legend = [*(f"≥ {-bound} dB" for bound in self._bounds), f"< {lowest} dB"]
            return
        if kind == "time":
            top = _power(self.of(0, len(index.nodes)) or 1)
            self._bounds = [float(f"1e{top - level}") for level in (4, 3, 2, 1)]
        else:
            powers = [_ALARMING, *(_power(value) for value in known.values() if 0 < value < math.inf)]
            step = max(1, math.ceil((max(powers) - min(powers)) / 4))
            self._bounds = [0, *(float(f"1e{max(powers) - step * level}") for level in (3, 2, 1))]
        steps = [f"≤ {self._spell(bound)}" if bound else "0" for bound in self._bounds]
        self.legend = [*steps, f"> {self._spell(self._bounds[-1])}"]

    def of(self, start: int, stop: int) -> float | None:
        """The number for the ops from `start` to `stop`. None where nothing was measured."""
        if (start, stop) not in self._found:
            values, position = [], start
            while position < stop:
                if position in self._values:
                    values.append(self._values[position])
                    if self.kind == "time" and position in self._index.holders:  # Its time includes its regions'.
                        position = self._index.holders[position].stop - 1
                position += 1
            self._found[start, stop] = None if not values else sum(values) if self.kind == "time" else max(values)
        return self._found[start, stop]

    def shade(self, start: int, stop: int) -> tuple[str, str]:
        """The CSS class and the number in words. The classes are `heat-0` to `heat-4`, in the order of `legend`."""
        if (value := self.of(start, stop)) is None:
            return "heat-none", ""
        return f"heat-{bisect.bisect_left(self._bounds, value)}", self._spell(value)


def _power(value: float) -> int:
    return math.ceil(math.log10(value))


def _error(value: float) -> str:
    return f"{value:.2g}".replace("e-0", "e-")


def _noise(negated: float) -> str:
    return in_decibels(-negated)


def _duration(seconds: float) -> str:
    scale, unit = (1e6, "µs") if seconds < 0.0009995 else (1e3, "ms") if seconds < 0.9995 else (1, "s")
    return f"{seconds * scale:.3g} {unit}"
