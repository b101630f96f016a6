"""Changing a value in the middle of a run."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._engine.devices.placement import step_on_host
from ..._engine.evaluator import InPlace, Path, Step
from ..._engine.trace import UnknownName
from ..._formats.inputs import spelled
from ..._graph import storage
from ..._graph.analysis import Dependencies
from ..._graph.model import Function, Node
from ..._graph.types import is_integer, type_of
from ..._support.errors import IrrunError, summarize
from .replay import Changes, Replay


def changes_with(
    replay: Replay, step: Step, function: Function, name: str, content: Any, index: Any
) -> tuple[Changes, Changes]:
    """The run's edits and overrides, with `name` set at `step`, which is one of `function`."""
    name = _local(name, [*function.producers, *(value.name for value in (*function.inputs, *function.captures))])
    old = _find(replay, step.path, name, function, step.node)
    new = changed(old, content, index, name)
    dependencies = Dependencies(function)
    if dependencies.base(name) in dependencies.writers and not _repeats_elements(old):
        new = InPlace(new)
    made_here = any(value.name == name for value in step.node.outputs)
    # Changes made further on were made to a run that no longer exists. An op ends after those inside it.
    now = (*step.path, math.inf if made_here else -1)
    edits = {path: dict(each) for path, each in replay.edits.items() if (*path, -1) <= now}
    overrides = {path: dict(each) for path, each in replay.overrides.items() if (*path, math.inf) <= now}
    changes = (overrides if made_here else edits).setdefault(step.path, {})
    changes.pop(name, None)  # Of two writes to one storage, the later must be made last.
    changes[name] = new
    return edits, overrides


def copies(values: Sequence[Any]) -> list[Any]:
    def copy(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(copy, value))
        return value.copy("K") if isinstance(value, np.ndarray) else value

    return list(map(copy, values))


def changed(old: Any, content: Any, index: Any, name: str) -> Any:
    if index is not None and not isinstance(old, np.ndarray):
        raise IrrunError(f"{name} is {type_of(old)}, and only a tensor takes an index.")
    try:
        part = old if index is None else old[index]
    except (IndexError, TypeError, ValueError) as error:
        raise IrrunError(f"{name} is {type_of(old)}, so it cannot take that index: {error}") from None
    if index is not None:
        part = np.asarray(part, old.dtype)
    if callable(content):
        try:
            content = content(*copies([part]))
        except IrrunError:
            raise
        except Exception as error:
            raise IrrunError(f"The new value of {name} cannot be computed: {summarize(error)}") from error
    if index is None:
        return _like(old, content, name)
    whole = old.copy("K")
    whole[index] = _like(part, content, f"That part of {name}")[()]
    return _like(old, whole, name)


def _find(replay: Replay, path: Path, name: str, function: Function, node: Node) -> Any:
    """The content of a value that can be changed at `node`."""
    position = function.nodes.index(node)
    defined = [*function.inputs, *function.captures]
    defined += [value for each in function.nodes[: position + 1] for value in each.outputs]
    needed = [*node.outputs, *function.outputs]
    needed += [value for each in function.nodes[position:] for value in each.reads]
    if name not in {value.name for value in defined}:
        entry = replay.program.entry
        if any(value.name == name for each in entry.walk() for value in (*each.reads, *each.outputs)):
            raise IrrunError(f"{name} does not exist at this op. Go to an op that makes or reads it first.")
        raise UnknownName.among(name, [value.name for value in defined], "value")
    if name not in {value.name for value in needed}:
        raise IrrunError(f"No op from here on reads {name}, so setting it would change nothing. Go back first.")

    *parent, here = path
    if parent:  # This pass through the region, nearest first: sizes may differ from one pass to the next.
        places = [*range(here, here - position - 1, -1), *range(here + 1, here - position + len(function.nodes))]
    else:
        places = [*range(here, -1, -1)]
    for place in filter(None, (replay.reached((*parent, place)) for place in places)):
        names = [value.name for value in (*place.node.reads, *(place.node.outputs if place.finished else ()))]
        if name in names and (step := replay.with_values(place.path) if place.finished else step_on_host(place)):
            return (step.inputs + step.outputs)[names.index(name)]
    given = dict(zip((value.name for value in replay.program.entry.inputs), replay.arguments, strict=True))
    if name not in given and name not in replay.program.constants:
        raise IrrunError(f"No op in here reads {name}. Go out, and set the value that it came from.")
    return given[name] if name in given else replay.program.constants[name]


def _local(name: str, known: Sequence[str]) -> str:
    """Inside the function `@f`, its value `@f/%0` is also `%0`, as the text has it."""
    short = {each.rpartition("/")[2]: each for each in known if each.startswith("@")} | {each: each for each in known}
    return short.get(spelled(name, short), name)


def _repeats_elements(array: np.ndarray) -> bool:
    """As after `expand`: its elements cannot each be given a value in place."""
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))


def _like(old: Any, new: Any, name: str) -> Any:
    """`new` in the dtype and layout of the value that it replaces. A single number fills the tensor."""
    if hasattr(new, "detach"):
        from ..._graph.torch_tensors import to_numpy

        (new,) = to_numpy([new])
    try:
        if isinstance(old, tuple | list):
            if not isinstance(new, tuple | list) or (isinstance(old, tuple) and len(new) != len(old)):
                raise ValueError
            if isinstance(old, list):  # A sequence's length and sizes are not part of its type.
                return [_as_item(old[0] if old else item, item) for item in new]
            return type(old)(_like(*pair, f"{name}[{index}]") for index, pair in enumerate(zip(old, new, strict=True)))
        if old is None:
            raise IrrunError(f"{name} is a token or an omitted value, so it has nothing to set.")
        if not isinstance(old, np.ndarray):
            return type(old)(new)
        array = np.asarray(new)
        is_text = array.dtype.kind in "OSU"
        if is_text != (old.dtype.kind in "OSU") or (array.ndim and array.shape != old.shape):
            raise ValueError
        if array.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in array.flat):
            raise ValueError
        if is_integer(old.dtype) and array.dtype.kind == "f" and not np.isfinite(array).all():
            raise IrrunError(f"{name} is {type_of(old)}, which holds no NaN or infinity.")
        result = np.empty_like(old, dtype=object if is_text else None)
        result[...] = array
    except (TypeError, ValueError, OverflowError):
        raise IrrunError(f"{name} is {type_of(old)}, so it cannot be set to {type_of(new)}.") from None
    return storage.adopt(result)


def _as_item(example: Any, item: Any) -> Any:
    return np.array(item, example.dtype) if isinstance(example, np.ndarray) else item
