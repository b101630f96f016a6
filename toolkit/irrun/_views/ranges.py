"""Draw the range that a quantized tensor can hold over the histogram of its true values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from .drawing.svg import colours_for

_WIDTH, _HEIGHT, _SIDE, _TOP, _BOTTOM = 480, 150, 12, 20, 132
_LEAST_BAR = 3  # A single outlier must show.
_LABEL_ROOM = 110

_STYLE = ".irrun-range text{font:11px Menlo,Consolas,'DejaVu Sans Mono',monospace}" + colours_for(
    ".irrun-range",
    {
        ".paper": "fill:{paper}",
        ".held": "fill:{blue}",
        ".limit": "stroke:{ink};stroke-dasharray:3 2",
        ".axis": "stroke:{wire}",
        ".kept": "fill:{wire}",
        ".clipped": "fill:{alarm}",
        "text": "fill:{faint}",
        "text.bound": "fill:{ink}",
    },
)


def draw_range(edges: Sequence[float], shares: Sequence[float], low: float, high: float, *, clips: bool) -> str:
    """An SVG whose axis takes in both the values and the range. Heights are logarithmic, and what is clipped is orange.

    The range's ends are written above, and the least and the greatest value below. Unless it `clips`, values beyond
    the range are only rounded to its ends.
    """
    first, last = min(edges[0], low), max(edges[-1], high)

    def x(value: float) -> float:
        return _SIDE + (_WIDTH - 2 * _SIDE) * ((value - first) / (last - first) if last > first else 0.5)

    bars = []
    for (start, stop), height in zip(itertools.pairwise(edges), _heights(shares), strict=True):
        cuts = [start, *(bound for bound in (low, high) if start < bound < stop), stop]
        for left, right in itertools.pairwise(cuts) if height else ():
            kind = "clipped" if clips and not low <= (left + right) / 2 <= high else "kept"
            bars.append(_rectangle(kind, x(left), x(right), height))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="irrun-range" width="{_WIDTH}" height="{_HEIGHT}" '
        f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Values from {edges[0]:.3g} to {edges[-1]:.3g}, '
        f'quantized from {low:.3g} to {high:.3g}"><style>{_STYLE}</style>',
        f'<rect class="paper" width="{_WIDTH}" height="{_HEIGHT}" rx="4"/>',
        _rectangle("held", x(low), x(high), _BOTTOM - _TOP),
        *bars,
        f'<path class="limit" d="M{x(low):.1f} {_TOP}V{_BOTTOM}M{x(high):.1f} {_TOP}V{_BOTTOM}"/>',
        f'<path class="axis" d="M{_SIDE} {_BOTTOM}H{_WIDTH - _SIDE}"/>',
        _ends("bound", _TOP - 6, (x(low), low), (x(high), high)),
        _ends("extreme", _BOTTOM + 14, (x(edges[0]), edges[0]), (x(edges[-1]), edges[-1])),
        "</svg>",
    ]
    return "".join(parts)


def _heights(shares: Sequence[float]) -> list[float]:
    powers = [math.log10(share) for share in shares if share > 0]
    top = max(powers, default=0)
    span = max(top - min(powers, default=0), 1)
    room = _BOTTOM - _TOP - _LEAST_BAR - 4
    return [_LEAST_BAR + room * (1 - (top - math.log10(share)) / span) if share > 0 else 0 for share in shares]


def _rectangle(kind: str, left: float, right: float, height: float) -> str:
    left, right = round(left, 1), round(right, 1)  # So that neighbours meet.
    size = f'width="{max(right - left, 1):.1f}" height="{height:.1f}"'
    return f'<rect class="{kind}" x="{left:.1f}" y="{_BOTTOM - height:.1f}" {size} shape-rendering="crispEdges"/>'


def _ends(kind: str, y: int, start: tuple[float, float], stop: tuple[float, float]) -> str:
    """Label both ends of a stretch, each a place and a value; in one text where two would collide."""
    (left, least), (right, most) = start, stop
    labels = [(left, "start", f"{least:.3g}"), (right, "end", f"{most:.3g}")]
    if right - left < _LABEL_ROOM:
        middle = min(max((left + right) / 2, _LABEL_ROOM * 2 / 3), _WIDTH - _LABEL_ROOM * 2 / 3)
        labels = [(middle, "middle", f"{least:.3g} to {most:.3g}")]
    return "".join(
        f'<text class="{kind}" x="{x:.1f}" y="{y}" text-anchor="{anchor}">{text}</text>' for x, anchor, text in labels
    )
