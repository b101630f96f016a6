"""The tensors of an op as heatmaps, each beside the reference that a comparison holds for it.

Numbers are given as text or as shades, so that none is rounded on its way to a browser.
"""

from __future__ import annotations

import io
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, takewhile
from typing import TYPE_CHECKING, Any

import numpy as np

from .._engine.executors import reference_name
from .._graph.analysis import Dependencies
from .._graph.checks import is_check
from .._graph.model import ABSENT, Node, Value
from .._graph.types import OpaqueType, leaves, type_of
from .._support.errors import IrrunError
from .._support.text import count, one_line
from .._views.heatmaps.elements import brief, is_text, tensors_within
from .._views.heatmaps.field import Field, Index, Window
from .._views.heatmaps.inspection import Inspection, View
from .._views.heatmaps.scale import BEYOND, INFINITE, NAN, SHADES
from .stepping import Inspected, Side, Stop

if TYPE_CHECKING:
    from .._verbs.compare.comparison import Comparison, Tensors

_MOST_ITEMS = 500
_AGAINST = ("isolated", "accumulated", "nothing")
_MOST_NUMBERS = 600


@dataclass(frozen=True, eq=False)
class Choice:
    """`content` is the engine's, or None where it has none. `value` is what the tensor is, or is item `number` of."""

    place: Inspected
    value: Value
    label: str
    content: Any
    number: int = 0


@dataclass(frozen=True, eq=False)
class Shown:
    """A tensor and its reference, once both are known. `wanted` is the op whose reference has yet to be fetched."""

    actual: Any = None
    expected: Any = None
    titles: dict[str, str] = field(default_factory=lambda: _titles("irrun's engine"))
    note: str = ""
    compared: bool = False
    wanted: Node | None = None
    choices: Sequence[Choice] = ()
    chosen: Choice | None = None
    inspection: Inspection | None = None


class TensorView:
    """Keeps the user's slice and choice of reference from op to op. With `given`, it shows those tensors alone.

    `look` says what there is to show, and the other methods take that. Only `look` must not run twice at once.
    """

    def __init__(self, given: Inspection | None = None) -> None:
        self.against = "isolated"
        self.view: View | None = None  # None until the user changes it: the slice of the worst element.
        self._given = given
        self._references: References | None = None
        self._last = Shown()

    def compare_with(self, against: str) -> None:
        if against not in _AGAINST:
            raise IrrunError(f"The reference is one of {', '.join(_AGAINST)}, not {against!r}.")
        self.against = against

    def look(self, stop: Stop | None, inspected: Inspected, comparison: Comparison | None) -> Shown:
        """What to show of one value at a stop. It runs nothing."""
        if self._given is not None:
            return Shown(titles=_titles("actual", "expected"), inspection=self._given)
        if stop is None:
            return Shown()
        sides: tuple[Side, ...] = ("outputs", "inputs")
        choices = [each for side in sides for each in _choices(side, stop.values(side), getattr(stop, side))]
        chosen = _nearest(choices, inspected)
        if not self._references or self._references.comparison is not comparison:
            self._references = None if comparison is None else References(comparison)
        if chosen is None:
            shown = Shown(note=stop.reason or "This op has no tensors.")
        elif stop.node and is_check(stop.node) and len(stop.inputs or ()) == 2 == len(choices):
            (other,) = (each for each in choices if each is not chosen)
            shown = Shown(chosen.content, other.content, _titles(chosen.value.name, other.value.name))
        else:
            shown = self._beside_reference(chosen, stop)
        inspection = self._last.inspection  # It holds the statistics, which are slow to compute.
        if self._last.actual is not shown.actual or self._last.expected is not shown.expected:
            inspection = None if shown.actual is None else Inspection(shown.actual, shown.expected)
        self._last = replace(shown, choices=choices, chosen=chosen, inspection=inspection)
        return self._last

    def place(self, choice: int) -> Inspected | None:
        """The value that one of the last `choices` stands for."""
        choices = self._last.choices
        return choices[choice].place if 0 <= choice < len(choices) else None

    def fetch(self, shown: Shown) -> bool:
        """Get the reference that it lacks, which runs the program again. Return whether to look again."""
        if shown.wanted is None or (references := self._references) is None:
            return False
        references.fetch(shown.wanted)
        return True

    def picture(self, shown: Shown, height: int, width: int) -> dict[str, Any]:
        seen = shown.inspection
        head = {
            "choices": [[each.place.side, each.label] for each in shown.choices],
            "chosen": shown.choices.index(shown.chosen) if shown.chosen else None,
            "against": self.against if shown.compared else None,
            "pending": shown.wanted is not None,
        }
        if seen is None or not seen.actual.size:
            return {**head, "note": "", "empty": "The tensor is empty." if seen else shown.note or "It has no value."}
        note = " ".join(filter(None, (shown.note, seen.note)))
        return {**head, "note": note, **_heatmaps(seen, self._view_of(seen), shown.titles, height, width)}

    def still(self) -> tuple[str, list[tuple[str, bytes, str]]] | None:
        """The given tensors as a caption, and a title, a PNG and a range for each map."""
        seen = self._given
        return None if seen is None else _still(seen, self._view_of(seen), _titles("actual", "expected"))

    def probe(self, shown: Shown, key: str, row: int, column: int, height: int, width: int) -> dict[str, Any] | None:
        """The element that gives a cell its colour."""
        if (seen := shown.inspection) is None or key not in seen.fields or not seen.actual.size:
            return None
        view = self._view_of(seen)
        index = seen.fields[key].worst(cell := view.cell(view.window(height, width), row, column))
        return None if index is None else {**_reading(seen, index), "among": math.prod(map(len, cell))}

    def move(self, shown: Shown, change: Callable[[View, tuple[int, ...] | None], View]) -> bool:
        """Change the slice, by a function of that and of the worst element. Return whether there was one."""
        if (seen := shown.inspection) is None or not seen.actual.size:
            return False
        self.view = change(self._view_of(seen), seen.worst)
        return True

    def _view_of(self, seen: Inspection) -> View:
        """The user's slice lasts while the shape does, so that one element can be followed from op to op."""
        view = self.view
        return view if view and view.shape == seen.actual.shape else View.of(seen.actual.shape, seen.worst)

    def _beside_reference(self, chosen: Choice, stop: Stop) -> Shown:
        alone = Shown(chosen.content, note=stop.reason if chosen.content is None else "")
        if (references := self._references) is None:
            return alone
        if isinstance(place := references.locate(chosen, stop.node), str):
            return replace(alone, note=alone.note or place)
        (node, number), alone = place, replace(alone, compared=True)
        if self.against == "nothing":
            return alone
        if (held := references.held(node)) is None:
            return replace(alone, wanted=node)
        if isinstance(held, str) or number >= len(held):
            return replace(alone, note=held if isinstance(held, str) else "The comparison did not see this value.")
        actual, isolated, accumulated = held[number]
        if stop.edited:  # The comparison knows nothing of the edit, so it has no reference on these inputs.
            note = "A value was edited, so the reference is that of the unedited run."
            return Shown(chosen.content, accumulated, _titles("edited", references.reference), note)
        if actual is None:
            return replace(alone, note=f"The comparison has no value from {references.subject} here.")
        expected = isolated if self.against == "isolated" else accumulated
        return Shown(actual, expected, _titles(references.subject, references.reference), compared=True)


def _titles(subject: str, reference: str = "") -> dict[str, str]:
    return {"actual": subject, "expected": reference, "difference": "difference"}


def _choices(side: Side, values: Sequence[Value], contents: Sequence[Any] | None) -> Iterator[Choice]:
    for index, value in enumerate(values):
        if value.name == ABSENT.name:
            continue
        if contents is None or index >= len(contents):
            yield Choice(Inspected(side, index), value, f"{value.name}  {value.type}", None)
            continue
        for number, (path, content) in enumerate(islice(tensors_within(contents[index]), _MOST_ITEMS)):
            name = value.name + "".join(f"[{key!r}]" for key in path)
            yield Choice(Inspected(side, index, path), value, f"{name}  {type_of(content)}", content, number)


def _nearest(among: Sequence[Choice], wanted: Inspected) -> Choice | None:
    """The choice for a value. A tuple stands for its first tensor, and no result for the first operand."""
    same = [each for each in among if (each.place.side, each.place.index) == (wanted.side, wanted.index)]
    inside = [each for each in same if each.place.item[: len(wanted.item)] == wanted.item]
    return next(iter(inside or same or among), None)


class References:
    """Fetches an op's tensors from a comparison, which replays the program for them, and keeps the last few."""

    def __init__(self, comparison: Comparison) -> None:
        from .._verbs.compare.comparison import findings_of  # It loads pandas.

        self.comparison = comparison
        findings = findings_of(comparison)
        self.subject = findings.sides.title or findings.sides.subject
        replayed = findings.replay.program if findings.replay else comparison.program
        self.reference = reference_name(replayed)
        self._foreign = findings.counterparts is not None
        self._fetched: Mapping[Node, list[Tensors] | str] = {}

    def locate(self, choice: Choice, current: Node | None) -> tuple[Node, int] | str:
        """The op that made the tensor, and its place among that op's; or why the comparison does not have it.

        A reference that belongs to another value would show differences that are not there, so doubt means none.
        """
        node = current if choice.place.side == "outputs" and current else self._maker(choice.value, current)
        if isinstance(node, str):
            return node
        if node not in self._positions and self._judged[node.name] != 1:
            return (
                "The op is in a loop, a branch or a function with several callers, so no one reference belongs to it."
            )
        if self._foreign and len(node.outputs) > 1:  # Its counterpart in the module may order its results otherwise.
            return ""
        earlier = takewhile(lambda value: value.name != choice.value.name, node.outputs)
        types = list(leaves(value.type for value in earlier if value.name != ABSENT.name))
        if any(isinstance(each, OpaqueType) for each in types) or isinstance(choice.content, tuple | list):
            return ""
        return node, len(types) + choice.number

    def held(self, node: Node) -> list[Tensors] | str | None:
        """Its tensors, or why there are none; None until they are fetched."""
        return self._fetched.get(node)

    def fetch(self, node: Node) -> None:
        if node not in self._fetched:
            found: list[Tensors] | str
            try:
                found = self.comparison.tensors(node.name)
            except Exception as error:  # The engine's value is still worth showing.
                found = f"No reference: {one_line(error)}"
            self._fetched = dict([*self._fetched.items(), (node, found)][-3:])

    def _maker(self, value: Value, current: Node | None) -> Node | str:
        entry = self.comparison.program.entry
        if value.name not in entry.producers or not (current is None or current in self._positions):
            return ""
        made, now = entry.producers[value.name], self._positions.get(current, len(entry.nodes))
        if any(made < each < now for each in self._dependencies.writers.get(self._dependencies.base(value.name), ())):
            return "It has been written to since it was made. The op that wrote it has its reference."
        return entry.nodes[made]

    @cached_property
    def _positions(self) -> dict[Node | None, int]:
        return {node: position for position, node in enumerate(self.comparison.program.nodes)}

    @cached_property
    def _judged(self) -> Counter[str]:
        return Counter(self.comparison.expanded["name"])

    @cached_property
    def _dependencies(self) -> Dependencies:
        return Dependencies(self.comparison.program.entry)


def _heatmaps(seen: Inspection, view: View, titles: Mapping[str, str], height: int, width: int) -> dict[str, Any]:
    window = view.window(height, width)
    drawn = {"rows": view.rows, "columns": view.columns}
    return {
        "type": str(type_of(seen.actual)),
        "shape": list(view.shape),
        **{name: _axis(axis, window) for name, axis in drawn.items()},
        "others": [_slider(seen, view, axis) for axis in view.others if view.shape[axis] > 1],
        "maps": [_map(seen, key, titles[key], view, height, width) for key in seen.fields],
        "pooled": math.prod(span.step for span in window),
        "zoomed": view.zoomed,
        "finding": _finding(seen),
        "worst": _worst(seen, view, window),
    }


def _reading(seen: Inspection, index: Index) -> dict[str, Any]:
    return {"index": list(index), "values": seen.values_at(index)}


def _finding(seen: Inspection) -> str:
    size = seen.actual.size
    if "difference" not in seen.fields:
        kind = "the lengths of strings" if is_text(seen.actual) else "magnitudes" * (seen.actual.dtype.kind == "c")
        return count(size, "value") + f"; colours show {kind}" * bool(kind)
    differing = seen.fields["difference"].statistics.nonzero
    if size == 1:
        return "The values differ" if differing else "The values are the same"
    return f"{differing:,} of {size:,} differ{'s' * (differing == 1)}" if differing else f"All {size:,} are the same"


def _axis(axis: int | None, window: Window) -> dict[str, Any]:
    span = range(1) if axis is None else window[axis]
    return {"axis": axis, "start": span.start, "stop": span.stop, "step": span.step, "cells": len(span)}


def _slider(seen: Inspection, view: View, axis: int) -> dict[str, Any]:
    start, stop = view.spans[axis]
    strip = seen.scales[seen.telling].shades(seen.strip(axis))
    return {"axis": axis, "index": start if stop - start == 1 else None, "strip": strip.tobytes()}


def _map(seen: Inspection, key: str, title: str, view: View, height: int, width: int) -> dict[str, Any]:
    field, scale, histogram = seen.fields[key], seen.scales[key], seen.histograms[key]
    tile, facts, window = seen.tile(key, view, height, width), field.statistics, view.window(height, width)
    texts = None
    if tile.size <= _MOST_NUMBERS and all(span.step == 1 for span in window):
        cells = (view.cell(window, *place) for place in np.ndindex(tile.shape))
        texts = [field.text(tuple(span.start for span in cell)) for cell in cells]
    along = np.linspace(0, 1, 97)
    ramp = np.clip(scale.low * (1 - along) + scale.high * along, scale.low, scale.high)
    return {
        "key": key,
        "title": title,
        "shades": scale.shades(tile).tobytes(),
        "texts": texts,
        "range": _range(field),
        "ends": _ends(scale.low, scale.high),
        "ramp": scale.shades(ramp).tobytes(),
        "side": -1 if facts.low < scale.low else 1,
        "histogram": histogram.counts,
        "counts": {"nan": facts.nans, "above": facts.above, "below": facts.below, "beyond": histogram.beyond},
    }


def _ends(low: float, high: float) -> list[str]:
    digits = next((digits for digits in range(3, 8) if brief(low, digits) != brief(high, digits)), 3)
    return [brief(low, digits), brief(high, digits)]


def _range(field: Field) -> str:
    facts = field.statistics
    if math.isnan(facts.low):
        return "no finite value"
    low, high = field.extremes or (brief(facts.low, 5), brief(facts.high, 5))
    return f"min {low}, max {high}, mean {brief(facts.mean, 5)}"


def _worst(seen: Inspection, view: View, window: Window) -> dict[str, Any]:
    index = seen.worst
    assert index is not None
    facts = seen.fields[seen.telling].statistics
    odd = facts.nans + facts.above + facts.below
    what = "worst" if seen.telling == "difference" or odd else "largest"
    cell = [
        0 if axis is None else (index[axis] - window[axis].start) // window[axis].step
        for axis in (view.rows, view.columns)
    ]
    in_slice = all(view.spans[axis][0] <= index[axis] < view.spans[axis][1] for axis in view.others)
    where = "" if view.holds(index) else "outside this region" if in_slice else "in another slice"
    return {**_reading(seen, index), "what": what, "where": where, "cell": None if where else cell}


def _still(seen: Inspection, view: View, titles: Mapping[str, str]) -> tuple[str, list[tuple[str, bytes, str]]]:
    """For where no script runs: a caption, and for each map its title, a PNG and its range in words."""
    if seen.worst is None:
        return "The tensor is empty.", []
    values = ", ".join(f"{titles[key]} {text}" for key, text in seen.values_at(seen.worst).items())
    maps = []
    for key, each in seen.fields.items():
        facts, image = each.statistics, _png(seen.scales[key].shades(seen.tile(key, view, 60, 80)))
        odd = {"NaN (purple)": facts.nans, "+inf (black)": facts.above, "-inf (grey)": facts.below}
        words = ", ".join([_range(each), *(f"{number:,} {kind}" for kind, number in odd.items() if number)])
        maps.append((titles[key], image, words))
    return f"{_finding(seen)}. At {list(seen.worst)}: {values}. {seen.note}", maps


def _png(shades: np.ndarray) -> bytes:
    from PIL import Image

    share = np.minimum(np.abs(shades.astype(float)) / SHADES, 1)[..., None]
    colours = 246 + (np.where(shades[..., None] < 0, (11, 99, 206), (213, 94, 0)) - 246) * share
    marks = {NAN: (131, 36, 179), INFINITE: 0, -INFINITE: 130, BEYOND: (110, 50, 10), -BEYOND: (20, 55, 105)}
    for shade, colour in marks.items():
        colours[shades == shade] = colour
    rows, columns = shades.shape
    size = (min(240, 30 * columns), min(180, 30 * rows))
    Image.fromarray(colours.astype(np.uint8)).resize(size, Image.Resampling.NEAREST).save(file := io.BytesIO(), "PNG")
    return file.getvalue()
