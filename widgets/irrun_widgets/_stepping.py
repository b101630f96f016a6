"""The debugger's stepper, and the pane that describes the op it stands on."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from irrun import Node, Program, Stepper
from irrun._draw.text import shorten
from irrun._engine.evaluator import Step
from irrun._errors import RunError
from irrun._graph.model import Operand, Region, Value
from irrun._graph.types import is_float, is_narrow, type_of

_MOST_VALUES = 24
_ALL, _FIRST = 8, 4  # A tensor of up to `_ALL` elements is shown whole.


class WatchedStepper(Stepper):
    """Makes every move through `watch`, so that the view also follows a move made in a cell."""

    def __init__(self, program: Program, watch: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
        self._watch = watch
        with contextlib.suppress(RunError):  # The graph and the search are of use even if the first op cannot run.
            super().__init__(program)

    def next(self) -> Node | None:
        with self._watch():
            return super().next()

    def back(self) -> Node | None:
        with self._watch():
            return super().back()

    def into(self) -> Node | None:
        with self._watch():
            return super().into()

    def out(self) -> Node | None:
        with self._watch():
            return super().out()

    def run_until(self, target: str | Callable[[Any], Any]) -> Node | None:
        with self._watch():
            return super().run_until(target)

    def set(self, name: str, array: Any) -> None:
        with self._watch():
            super().set(name, array)


def go_to(stepper: Stepper, node: Node | None) -> bool:
    """Move to the first execution of `node`, or for None to the end. False if these inputs never reach it."""
    for position, outer in enumerate(stepper.program.nodes):
        if outer is node or any(inner is node for region in outer.regions for inner in region.walk()):
            step = stepper._at((position,))
            assert step is not None
            path = next((each.path for each in step.walk() if each.node is node), None)
            stepper._go(path or step.path)
            return path is not None
    stepper._go((len(stepper.program.nodes),))
    return True


def describe_current(stepper: Stepper) -> dict[str, Any]:
    step = stepper._at(stepper._path)  # `stepper.inputs` would copy every weight.
    if step is None:
        outputs = _rows(stepper.program.entry.outputs, stepper.outputs)
        return {"title": "End of the program", "outputs": outputs, "moves": ["back"] * bool(stepper.program.nodes)}
    moves = {"back": stepper._path != (0,), "next": True, "into": bool(step.children), "out": True}
    return {
        **describe(step.node),
        "inputs": _rows(step.node.reads, step.inputs),
        "outputs": _rows(step.node.outputs, step.outputs),
        "note": _note(stepper, step),
        "moves": [move for move, possible in moves.items() if possible],
    }


def describe(node: Node) -> dict[str, Any]:
    """What can be said of an op without running it."""
    origin = node.origin
    attributes = {key: _attribute(value) for key, value in node.attrs.items()}
    module = f"{origin.module} ({origin.module_type})" if origin.module and origin.module_type else origin.module
    return {
        "title": node.op,
        "name": node.name,
        "module": module or origin.module_type,
        "location": origin.location,
        "code": origin.code,
        "attributes": ", ".join(shorten(f"{key}={text}") for key, text in attributes.items() if text),
        "moves": ["back", "next", "out"],
    }


def _attribute(value: Any) -> str:
    """Nothing for one that only stands for operands or regions, which are shown by themselves."""
    if isinstance(value, tuple):
        items = list(map(_attribute, value))
        return f"[{', '.join(item or '·' for item in items)}]" if any(items) or not items else ""
    return "" if isinstance(value, Operand | Region) else str(value)


def _note(stepper: Stepper, step: Step) -> str:
    notes = []
    if holder := stepper.depth and stepper._at(step.path[:-1]):
        visits = [each for each in holder.children if each.node is step.node]
        turn = f", iteration {visits.index(step) + 1} of {len(visits)}" if len(visits) > 1 else ""
        notes.append(f"Inside {holder.name}{turn}.")
    if written := ", ".join(step.node.inputs[index].name for index in step.node.writes):
        notes.append(f"Writes {written} in place; the inputs are shown as they were before.")
    if step.how == "delegated":
        notes.append("Delegated: the engine has no kernel of its own for this op.")
    return " ".join(notes)


def _rows(values: Sequence[Value], contents: Sequence[Any]) -> list[dict[str, str]]:
    shown = zip(values[:_MOST_VALUES], contents, strict=False)
    rows = [{"name": value.name, "type": str(type_of(content)), **summarize(content)} for value, content in shown]
    return rows + [{"name": f"and {len(values) - len(rows)} more"}] * (len(values) > len(rows))


def summarize(content: Any) -> dict[str, str]:
    """Text, because JavaScript's numbers hold neither a 64-bit integer nor, in JSON, a NaN."""
    if not isinstance(content, np.ndarray):
        return {"first": str(content)}
    array = content.astype(np.float32) if is_narrow(content.dtype) else content
    shown = array.size if array.size <= _ALL else _FIRST
    first = ", ".join(map(_number, array.flat[:shown].tolist())) + ", …" * (array.size > shown)
    summary = {"first": first or "empty"}
    if array.dtype.kind == "c" or is_float(array.dtype):
        counts = {"NaN": int(np.isnan(array).sum()), "infinite": int(np.isinf(array).sum())}
        if any(counts.values()):
            summary["warning"] = ", ".join(f"{count:,} {kind}" for kind, count in counts.items() if count)
            array = array[np.isfinite(array)]
    if content.size > _ALL and array.size:
        summary["range"] = _range(array)
    return summary


def _range(array: np.ndarray) -> str:
    if array.dtype.kind == "b":
        return f"{int(array.sum()):,} of {array.size:,} true"
    if array.dtype.kind == "c":
        return f"magnitude: {_range(np.abs(array))}"
    with np.errstate(all="ignore"):
        mean = float(array.mean(dtype=np.float64))
    return f"min {_number(array.min().item())}  max {_number(array.max().item())}  mean {_number(mean)}"


def _number(number: Any) -> str:
    return f"{number:.4g}" if isinstance(number, float | complex) else str(number)
