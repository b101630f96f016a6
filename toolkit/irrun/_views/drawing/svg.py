"""Write a placed scene as SVG. It has no ids, so that several drawings can share a page."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..._support.text import escape, shorten
from .layout import Layout, Point
from .marks import WORTH_A_VISIT, css_class
from .shapes import LINE_HEIGHT, TEXT_SIZE, TITLE_SIZE, Box, Cluster, Edge, Line, Scene, text_width

_MARGIN = 12

# Light, then dark. Faults are orange and purple against blue and grey, which people who confuse red and green can see.
_COLOURS = {
    "paper": ("#ffffff", "#15171a"),
    "ink": ("#1b1f24", "#e8eaed"),
    "faint": ("#566070", "#a4adba"),
    "wire": ("#7a8594", "#8691a0"),
    "box": ("#f7f8fa", "#262a30"),
    "port": ("#e6e9ee", "#363c45"),
    "frame": ("#c5ccd6", "#4a525d"),
    "blue": ("#eaf3fc", "#1b2d42"),
    "amber": ("#fff5d9", "#3d3418"),
    "orange": ("#ffd9b8", "#5c300c"),
    "alarm": ("#b84a00", "#ffa052"),
    "lilac": ("#f0dcfa", "#47225c"),
    "purple": ("#8324b3", "#d79bf7"),
    "heat0": ("#e3eefa", "#1b2d42"),
    "heat1": ("#fff8e1", "#332e1d"),
    "heat2": ("#ffe6a8", "#4a3a14"),
    "heat3": ("#ffc477", "#66400c"),
    "heat4": ("#fb9a4b", "#8f4300"),
}
_OWN_LOOK = ("culprit", "invalid", "changed", "removed", "added")
_RULES = {
    ".paper": "fill:{paper}",
    "text": "fill:{ink}",
    "text.faint": "fill:{faint}",
    "text.alarm": "fill:{alarm};font-weight:bold",
    ".cluster rect": "fill:{wire};fill-opacity:.035;stroke:{frame}",
    ".cluster.repeat rect": "fill-opacity:0;stroke:{wire};stroke-dasharray:1 3;stroke-linecap:round",
    ".cluster.region rect": "stroke:{wire};stroke-dasharray:5 3",
    "text.heading": "fill:{faint};stroke:{paper};stroke-width:3;stroke-linejoin:round;paint-order:stroke",
    ".edge path": "fill:none;stroke:{wire}",
    ".edge polygon": "fill:{wire}",
    ".edge.write path": "stroke:{ink};stroke-width:2.5",
    ".edge.write polygon": "fill:{ink};stroke:{ink}",
    ".edge.control path": "stroke-dasharray:4 3",
    ".node rect": "fill:{box};stroke:{wire}",
    ".node.port rect": "fill:{port};stroke:none",
    ".node.stub rect": "fill:{paper};stroke-dasharray:2 2",
    ".node.constant rect": "fill:{paper};stroke:{frame}",
    ".node.mark-agrees rect": "fill:{blue}",
    ".node.mark-check-passed rect": "fill:{blue}",
    ".node.mark-does-not-run rect": "stroke-dasharray:5 2",
    ".node.mark-invalid rect": "fill:{amber};stroke:{alarm};stroke-width:2",
    ".node.mark-rounding rect": "fill:{blue}",
    ".node.mark-inherited rect": "fill:{amber}",
    **dict.fromkeys(
        (f".node.{css_class(mark)} rect" for mark in WORTH_A_VISIT if mark not in _OWN_LOOK),
        "fill:{orange};stroke:{alarm};stroke-width:2",
    ),
    ".node.mark-changed rect": "fill:{amber};stroke:{wire};stroke-width:2",
    ".node.mark-removed rect": "fill:{amber};stroke:{wire};stroke-width:2;stroke-dasharray:5 3",
    ".node.mark-added rect": "fill:{blue};stroke:{wire};stroke-width:2",
    ".node.mark-culprit rect": "fill:{lilac};stroke:{purple};stroke-width:3",
    ".node.heat-none rect": "fill:{box}",
    **{f".node.heat-{level} rect": f"fill:{{heat{level}}}" for level in range(5)},
    **dict.fromkeys((".node.heat-3 text", ".node.heat-4 text"), "fill:{ink}"),
    ".badge rect": "fill:{paper};stroke:{wire}",
}


def colours_for(root: str, rules: Mapping[str, str]) -> str:
    """CSS for the SVG that `root` selects, in both themes. A rule names its colours in braces.

    No CSS variables: converters to PDF and PNG lack them. As an image a drawing cannot see the page's theme, only the
    colour scheme, so it must bring its own paper, to be readable where the two differ.
    """
    as_image = f"@media (prefers-color-scheme:dark){{{_theme(f'{root}:root', rules, 1)}}}"
    return _theme(root, rules, 0) + _theme(f".irrun-dark {root}", rules, 1) + as_image


def _theme(scope: str, rules: Mapping[str, str], side: int) -> str:
    colours = {name: pair[side] for name, pair in _COLOURS.items()}
    return "".join(f"{scope} {selector}{{{rule.format(**colours)}}}" for selector, rule in rules.items())


_STYLE = (
    f".irrun-graph text{{font:{TEXT_SIZE}px Menlo,Consolas,'DejaVu Sans Mono',monospace;white-space:pre}}"
    f".irrun-graph text.title{{font-size:{TITLE_SIZE}px;font-weight:bold}}.irrun-graph text.strong{{font-weight:bold}}"
    f"{colours_for('.irrun-graph', _RULES)}"
)


def render(scene: Scene, layout: Layout) -> str:
    caption = scene.caption + [Line(layout.note)] * bool(layout.note)
    inner = math.ceil(max([layout.width, *(text_width(line.text) for line in caption)]))
    width, left = inner + 2 * _MARGIN, _MARGIN + int(inner - layout.width) // 2
    top = _MARGIN + (len(caption) + bool(caption)) * LINE_HEIGHT
    height = math.ceil(layout.height) + top + _MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" class="irrun-graph" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" role="img" aria-label="{escape(scene.title)}">',
        f"<style>{_STYLE}</style>",
        f'<rect class="paper" width="{width}" height="{height}" rx="4"/>',
        *(_text(line, f'x="{_MARGIN}" y="{_MARGIN + 10 + row * LINE_HEIGHT}"') for row, line in enumerate(caption)),
        f'<g class="graph" transform="translate({left} {top})">',
        *(_cluster(cluster, *corners) for cluster, corners in layout.clusters.items()),
        *(_edge(*placed) for placed in layout.edges),
        *(_heading(cluster, corner) for cluster, (corner, _) in layout.clusters.items()),
        *(_box(box, layout.boxes[box]) for box in scene.boxes),
        *(_badge(box, layout.boxes[box]) for box in scene.boxes),
        "</g></svg>",
    ]
    return "\n".join(filter(None, parts))


def swatch(classes: str) -> str:
    """A small box as one with these classes is drawn, for a legend beside a drawing, whose style it takes."""
    box = f'<g class="node {escape(classes)}">{_rectangle(1.5, 1.5, 15, 10, 2)}</g>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" class="irrun-graph" width="18" height="13">{box}</svg>'


def _cluster(cluster: Cluster, first: Point, second: Point) -> str:
    frame = _rectangle(*first, second[0] - first[0], second[1] - first[1], 6)
    return f'<g class="cluster {cluster.kind}" data-frame="{cluster.key}">{_tooltip(cluster.tooltip)}{frame}</g>'


def _heading(cluster: Cluster, corner: Point) -> str:
    place = f'x="{corner[0] + 7:.1f}" y="{corner[1] + 13:.1f}"'
    return f'<text class="heading" {place}{_link("folds", cluster.key * cluster.folds)}>{escape(cluster.title)}</text>'


def _edge(edge: Edge, points: list[Point], tip: Point | None) -> str:
    arrow = ""
    if tip is not None:
        x, y = points[-1]
        across, down = (tip[1] - y) * 0.45, (x - tip[0]) * 0.45
        arrow = f'<polygon points="{_points([(x + across, y + down), tip, (x - across, y - down)])}"/>'
    ends = _link("from", edge.tail.position if edge.tail.kind in ("op", "label") else None)
    ends += _link("to", edge.head.position if edge.head.kind == "op" else None)
    return f'<g class="edge {edge.kind}"{ends}><path d="M{_points(points[:1])}C{_points(points[1:])}"/>{arrow}</g>'


def _box(box: Box, centre: Point) -> str:
    left, top = centre[0] - box.width / 2, centre[1] - box.height / 2
    parts = [_tooltip(box.tooltip)]
    if box.stacked:
        parts.append(_rectangle(left + 3, top + 3, box.width, box.height, 4))
    if box.kind != "label":
        parts.append(_rectangle(left, top, box.width, box.height, 10 if box.kind in ("port", "stub") else 4))
    for index, line in enumerate(box.lines):
        y = centre[1] + (index - (len(box.lines) - 1) / 2) * LINE_HEIGHT + 3.7
        parts.append(_text(line, f'x="{centre[0]:.1f}" y="{y:.1f}" text-anchor="middle"'))
    link = _link({"op": "op", "label": "from"}.get(box.kind, "opens"), box.position) + _link("unfolds", box.unfolds)
    classes = " ".join(filter(None, ("node", box.kind, css_class(box.mark), box.shade[0])))
    return f'<g class="{classes}"{link}>{"".join(parts)}</g>'


def _badge(box: Box, centre: Point) -> str:
    if not (text := box.shade[1]):
        return ""
    width, right, top = text_width(text) + 8, centre[0] + box.width / 2 + 6, centre[1] - box.height / 2 - 10
    words = _text(Line(text, "plain"), f'x="{right - width / 2:.1f}" y="{top + 10:.1f}" text-anchor="middle"')
    return f'<g class="badge">{_rectangle(right - width, top, width, 13, 6)}{words}</g>'


def _text(line: Line, place: str) -> str:
    links = _link("op", line.position) + _link("opens", line.opens) + _link("unfolds", line.unfolds)
    return f'<text class="{line.style}" {place}{links}>{escape(line.text)}</text>'


def _link(kind: str, target: int | str | None) -> str:
    return "" if target in (None, "") else f' data-{kind}="{target}"'


def _tooltip(text: str) -> str:
    lines = "\n".join(shorten(line, 300) for line in text.split("\n", 60)[:60])
    return f"<title>{escape(lines)}</title>"


def _rectangle(left: float, top: float, width: float, height: float, radius: int) -> str:
    return f'<rect x="{left:.1f}" y="{top:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}"/>'


def _points(points: list[Point]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
