"""An inspection, ready to draw. Numbers are given as text or as shades, so that none is rounded on the way."""

from __future__ import annotations

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._graph.types import type_of
from .._support.text import count
from .._views.heatmaps.elements import brief, is_text
from .._views.heatmaps.field import Field, Index, Window
from .._views.heatmaps.inspection import Inspection
from .._views.heatmaps.scale import BEYOND, INFINITE, NAN, SHADES
from .._views.heatmaps.view import View

_MOST_NUMBERS = 600


def picture(seen: Inspection, view: View, titles: Mapping[str, str], height: int, width: int) -> dict[str, Any]:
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
        "finding": finding(seen),
        "worst": _worst(seen, view, window),
    }


def reading(seen: Inspection, index: Index) -> dict[str, Any]:
    return {"index": list(index), "values": seen.values_at(index)}


def finding(seen: Inspection) -> str:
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
    return {**reading(seen, index), "what": what, "where": where, "cell": None if where else cell}


def still(seen: Inspection, view: View, titles: Mapping[str, str]) -> tuple[str, list[tuple[str, bytes, str]]]:
    """For where no script runs: a caption, and for each map its title, a PNG and its range in words."""
    if seen.worst is None:
        return "The tensor is empty.", []
    values = ", ".join(f"{titles[key]} {text}" for key, text in seen.values_at(seen.worst).items())
    maps = []
    for key, field in seen.fields.items():
        facts, image = field.statistics, _png(seen.scales[key].shades(seen.tile(key, view, 60, 80)))
        odd = {"NaN (purple)": facts.nans, "+inf (black)": facts.above, "-inf (grey)": facts.below}
        words = ", ".join([_range(field), *(f"{number:,} {kind}" for kind, number in odd.items() if number)])
        maps.append((titles[key], image, words))
    return f"{finding(seen)}. At {list(seen.worst)}: {values}. {seen.note}", maps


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
