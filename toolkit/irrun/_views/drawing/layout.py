"""Where everything goes. Graphviz gets only sizes, never a model's text, so no name can break out of the DOT."""

from __future__ import annotations

import itertools
import json
import marshal
import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import graphviz

from ..._support.helper_process import HelperProcess
from .shapes import LINE_HEIGHT, Box, Cluster, Edge, Scene, text_width

Point = tuple[float, float]
_POINTS_PER_INCH = 72
_GAP = 14
_PADDING = 8

_MOST_REMEMBERED = 32
_answers: OrderedDict[tuple[str, float], bytes] = OrderedDict()
_answers_lock = threading.Lock()


@dataclass
class Layout:
    """The place of everything in a scene.

    Boxes have a centre, clusters two corners, and edges the points of a Bézier spline and the tip of an arrow.
    """

    width: float = 0
    height: float = 0
    boxes: dict[Box, Point] = field(default_factory=dict)
    clusters: dict[Cluster, tuple[Point, Point]] = field(default_factory=dict)
    edges: list[tuple[Edge, list[Point], Point | None]] = field(default_factory=list)
    note: str = ""


def lay_out(scene: Scene, layouter: Graphviz) -> Layout:
    clusters = list(dict.fromkeys(cluster for box in scene.boxes for cluster in box.clusters))
    try:
        return _read(json.loads(layouter.run(to_dot(scene, clusters))), scene, clusters)
    except TimeoutError:
        return _column(scene, "Graphviz ran out of time, so the ops are in a column.")
    except (OSError, ValueError, KeyError):
        return _column(scene, "Graphviz failed, so the ops are in a column.")


def to_dot(scene: Scene, clusters: Sequence[Cluster]) -> str:
    names = {box: f"box{index}" for index, box in enumerate(scene.boxes)}

    def fill(graph: graphviz.Digraph, boxes: Sequence[Box], depth: int) -> None:
        for inner, members in itertools.groupby(boxes, lambda box: box.clusters[depth : depth + 1]):
            if inner:
                size = f'WIDTH="{int(text_width(inner[0].title)) + 2}" HEIGHT="{LINE_HEIGHT - 6}"'
                room = f'<<TABLE BORDER="0" CELLPADDING="0" CELLSPACING="0"><TR><TD {size}></TD></TR></TABLE>>'
                child = graphviz.Digraph(f"cluster{clusters.index(inner[0])}", graph_attr={"label": room})
                fill(child, list(members), depth + 1)
                graph.subgraph(child)
            else:
                for box in members:
                    graph.node(names[box], width=_inches(box.width), height=_inches(box.height))

    graph = graphviz.Digraph(
        graph_attr={"ranksep": _inches(_GAP), "nodesep": _inches(_GAP + 4)},
        node_attr={"shape": "box", "fixedsize": "true", "label": ""},
        edge_attr={"arrowsize": "0.55"},
    )
    fill(graph, scene.boxes, 0)
    for index, edge in enumerate(scene.edges):
        stem = {"dir": "none", "weight": "20"} if edge.kind == "stem" else {}
        graph.edge(names[edge.tail], names[edge.head], id=str(index), **stem)
    return graph.source


def _inches(pixels: float) -> str:
    return f"{pixels / _POINTS_PER_INCH:.4f}"


def _read(result: dict, scene: Scene, clusters: Sequence[Cluster]) -> Layout:
    *_, width, height = map(float, result["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x), height - float(y)

    found = {each["name"]: each for each in result.get("objects", ())}
    layout = Layout(width, height, {box: point(found[f"box{i}"]["pos"]) for i, box in enumerate(scene.boxes)})
    for index, cluster in enumerate(clusters):
        left, bottom, right, top = map(float, found[f"cluster{index}"]["bb"].split(","))
        layout.clusters[cluster] = (left, height - top), (right, height - bottom)
    for edge in result.get("edges", ()):
        points = list(map(point, edge["pos"].split()))
        tip = points.pop(0) if edge["pos"].startswith("e,") else None
        layout.edges.append((scene.edges[int(edge["id"])], points, tip))
    return layout


def _column(scene: Scene, note: str) -> Layout:
    """One box under another, in the order of execution, with the longer edges as arcs on the right."""
    depth = max((len(box.clusters) for box in scene.boxes), default=0)
    widths = [box.width for box in scene.boxes] + [text_width(c.title) for box in scene.boxes for c in box.clusters]
    middle = max(widths, default=0) / 2 + (depth + 1) * _PADDING
    layout, y = Layout(2 * middle, note=note), 0.0
    tops: dict[Cluster, float] = {}
    for box, following in itertools.zip_longest(scene.boxes, scene.boxes[1:]):
        for cluster in box.clusters:
            if cluster not in tops:
                tops[cluster], y = y, y + LINE_HEIGHT + _PADDING
        layout.boxes[box] = middle, y + box.height / 2
        y += box.height
        for level, cluster in reversed(list(enumerate(box.clusters))):
            if following is None or cluster not in following.clusters:
                y += _PADDING
                layout.clusters[cluster] = (level * _PADDING, tops[cluster]), (2 * middle - level * _PADDING, y)
        y += _GAP
    layout.height = y

    order = {box: index for index, box in enumerate(scene.boxes)}
    for edge in scene.edges:
        start, end = layout.boxes[edge.tail][1], layout.boxes[edge.head][1]
        if (distance := order[edge.head] - order[edge.tail]) == 1:
            first, tip = (middle, start + edge.tail.height / 2), (middle, end - edge.head.height / 2)
            last = tip if edge.kind == "stem" else (middle, tip[1] - 6)
            points = [first, first, last, last]
        else:
            far = 2 * middle + 30 + 8 * min(distance, 30)
            tip = middle + edge.head.width / 2, end
            points = [(middle + edge.tail.width / 2, start), (far, start), (far, end), (tip[0] + 6, end)]
            layout.width = max(layout.width, far)
        layout.edges.append((edge, points, None if edge.kind == "stem" else tip))
    return layout


class Graphviz(HelperProcess):
    """Lays out graphs in a process of its own, since a layout cannot be interrupted and Graphviz aborts on some graphs.

    Starting the process takes longer than most layouts, so it stays until `close`.
    """

    def __init__(self, seconds: float = 5.0) -> None:
        super().__init__(str(Path(__file__).with_name("run_graphviz.py")))
        self.seconds = seconds

    def run(self, dot: str) -> bytes:
        """The layout as JSON. Raises `TimeoutError` after `seconds`, and another `OSError` if Graphviz fails."""
        key = dot, self.seconds
        with _answers_lock:
            answer = _answers.pop(key, None)
        answer = answer or self.ask(partial(marshal.dump, dot), marshal.load, self.seconds)
        with _answers_lock:
            _answers[key] = answer
            if len(_answers) > _MOST_REMEMBERED:
                _answers.popitem(last=False)
        return answer
