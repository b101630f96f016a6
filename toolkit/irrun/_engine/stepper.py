"""`step`: a run that can be walked op by op, backwards too, and whose values can be changed on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import IrrunError, RunError
from .._formats.inputs import arguments_of
from .._formats.load import load
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Function, Node
from .._graph.program import Program
from .._graph.types import type_of
from .evaluator import Evaluator, InPlace, Path, Step
from .executors import engine_for
from .trace import UnknownName, spelled, warn_of_stand_ins


class Stepper:
    """Stands on one op, which has been executed: `inputs` and `outputs` are its values.

    Each move returns the new `node`. Past the last op `node` is None, `done` is true, and `outputs` are the program's.
    """

    def __init__(self, program: Program) -> None:
        self.program = program
        self._edits: dict[Path, dict[str, Any]] = {}
        self._overrides: dict[Path, dict[str, Any]] = {}
        self._path: Path = (0,)
        self._moved = False
        self._restart()
        self._at(self._path)

    @property
    def node(self) -> Node | None:
        step = self._at(self._path)
        return step.node if step else None

    @property
    def inputs(self) -> list[Any]:
        """The current op's operands, as they were before it ran."""
        step = self._at(self._path)
        return _copies(step.inputs if step else arguments_of(self.program))

    @property
    def outputs(self) -> list[Any]:
        step = self._at(self._path)
        return _copies(step.outputs if step else self._evaluator.outputs)

    @property
    def done(self) -> bool:
        return self.node is None

    @property
    def depth(self) -> int:
        """How many branches and loop bodies the current op is inside."""
        return len(self._path) - 1

    def next(self) -> Node | None:
        """Go to the next op, over any branch or loop."""
        return self._go(self._following(self._path))

    def back(self) -> Node | None:
        """Go to the previous op, or from the start of a branch or loop to the op that holds it."""
        *parent, position = self._path
        return self._go((*parent, position - 1) if position else tuple(parent) or (0,))

    def into(self) -> Node | None:
        """Enter the current op's branch or loop; where it has none, as `next`."""
        return self._go(self._deeper(self._path))

    def out(self) -> Node | None:
        """Return to the op that holds this branch or loop; outside any, run to the end."""
        return self._go(self._path[:-1] or (len(self.program.nodes),))

    def run_until(self, target: str | Callable[[Any], Any]) -> Node | None:
        """Go on to the next op that matches, also inside branches and loops, or else to the end.

        `target` is the name of a node, a value or an op, or a predicate. A predicate gets a record with the op's
        `name`, `op`, `origin`, `node`, `inputs` and `outputs`.
        """
        matches = self._matcher(target) if isinstance(target, str) else target
        if not callable(matches):
            raise IrrunError(f"run_until takes a name or a function, not a {type(target).__name__}.")
        here = self._at(self._path)
        is_here = here is not None and not self.depth and here.name in (target, f"%{target}")
        path = self._deeper(self._path) if self._moved and not is_here else self._path
        while (step := self._at(path)) is not None and not matches(step):
            self._go(path)  # If the next op fails, this is where the user is left.
            path = self._deeper(path)
        return self._go(path)

    def set(self, name: str, array: Any) -> None:
        """Replace a value from here on. If the current op reads it, the op is executed again.

        Where the program changes the value's storage in place, so does this, and its views see the change.
        """
        step = self._at(self._path)
        if step is None:
            raise IrrunError("The program has ended. Go back before changing a value.")
        function = self._function()
        name = spelled(name, {*function.producers, *(value.name for value in (*function.inputs, *function.captures))})
        old = self._find(name, function, step.node)
        new = _like(old, array, name)
        dependencies = Dependencies(function)
        if dependencies.base(name) in dependencies.writers and not _repeats_elements(old):
            new = InPlace(new)
        made_here = any(value.name == name for value in step.node.outputs)
        before = self._edits, self._overrides
        # Changes made further on were made to a run that no longer exists. An op ends after those inside it.
        now = (*self._path, math.inf if made_here else -1)
        self._edits = {path: dict(each) for path, each in self._edits.items() if (*path, -1) <= now}
        self._overrides = {path: dict(each) for path, each in self._overrides.items() if (*path, math.inf) <= now}
        changes = (self._overrides if made_here else self._edits).setdefault(self._path, {})
        changes.pop(name, None)  # Of two writes to one storage, the later must be made last.
        changes[name] = new
        try:
            self._restart()
            self._at(self._path)
        except RunError:
            self._edits, self._overrides = before
            self._restart()
            raise

    def __repr__(self) -> str:
        return f"<Stepper at {self.node.describe() if self.node else 'the end'}>"

    def _restart(self) -> None:
        self._evaluator = Evaluator(self.program, engine_for(self.program), True, self._edits, self._overrides)
        self._pending = self._evaluator.steps(arguments_of(self.program))
        self._steps: list[Step] = []

    def _at(self, path: Path) -> Step | None:
        """The step at `path`, running as far as that needs."""
        try:
            while len(self._steps) <= path[0] and (step := next(self._pending, None)):
                self._steps.append(step)
        except BaseException:
            self._restart()  # A generator that has raised cannot go on.
            raise
        found, siblings = None, tuple(self._steps[path[0] : path[0] + 1])
        for position in (0, *path[1:]):
            if position >= len(siblings):
                return None
            found = siblings[position]
            siblings = found.children
        return found

    def _go(self, path: Path) -> Node | None:
        self._at(path)
        self._path, self._moved = path, True
        return self.node

    def _following(self, path: Path) -> Path:
        *parent, position = path
        if not parent:
            return (min(position + 1, len(self.program.nodes)),)
        return (*parent, position + 1) if self._at((*parent, position + 1)) else self._following(tuple(parent))

    def _deeper(self, path: Path) -> Path:
        step = self._at(path)
        return (*path, 0) if step and step.children else self._following(path)

    def _matcher(self, name: str) -> Callable[[Step], bool]:
        def names(node: Node) -> list[str]:
            return [node.name, node.op, *(value.name for value in node.outputs)]

        known = [each for node in self.program.entry.walk() for each in names(node)]
        name = spelled(name, known)
        if name not in known:
            raise UnknownName.among(name, list(dict.fromkeys(known)), "node, value or op")
        return lambda step: name in names(step.node)

    def _function(self) -> Function:
        """The one that holds the current op."""
        holder = self._at(self._path[:-1]) if self.depth else None
        return next(f for f in holder.node.regions if self.node in f.nodes) if holder else self.program.entry

    def _find(self, name: str, function: Function, node: Node) -> Any:
        """The content of a value that can be changed at `node`."""
        position = function.nodes.index(node)
        defined = [*function.inputs, *function.captures]
        defined += [value for each in function.nodes[: position + 1] for value in each.outputs]
        needed = [*node.outputs, *function.outputs]
        needed += [value for each in function.nodes[position:] for value in each.reads]
        if name not in {value.name for value in defined}:
            entry = self.program.entry
            if any(value.name == name for each in entry.walk() for value in (*each.reads, *each.outputs)):
                raise IrrunError(f"{name} does not exist at this op. Go to an op that makes or reads it first.")
            raise UnknownName.among(name, [value.name for value in defined], "value")
        if name not in {value.name for value in needed}:
            raise IrrunError(f"No op from here on reads {name}, so setting it would change nothing. Go back first.")

        *parent, here = self._path
        if parent:  # This pass through the region, nearest first: sizes may differ from one pass to the next.
            places = [*range(here, here - position - 1, -1), *range(here + 1, here - position + len(function.nodes))]
        else:
            places = [*range(here, -1, -1)]
        for step in filter(None, (self._at((*parent, place)) for place in places)):
            for value, content in zip((*step.node.reads, *step.node.outputs), step.inputs + step.outputs, strict=True):
                if value.name == name:
                    return content
        given = dict(zip((value.name for value in self.program.entry.inputs), arguments_of(self.program), strict=True))
        if name not in (known := {**self.program.constants, **given}):
            raise IrrunError(f"No op in here reads {name}. Go out, and set the value that it came from.")
        return known[name]


def step(source: Any, args: Any = None, *, device: str = "cpu", **options: Any) -> Stepper:
    """Start stepping through `source` on irrun's own engine, at its first op. `options` are those of `load`."""
    program = load(source, args, device=device, **options)
    warn_of_stand_ins(program)
    return Stepper(program)


def _copies(values: Sequence[Any]) -> list[Any]:
    return [value.copy("K") if isinstance(value, np.ndarray) else value for value in values]


def _repeats_elements(array: np.ndarray) -> bool:
    """As after `expand`: its elements cannot each be given a value in place."""
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True))


def _like(old: Any, new: Any, name: str) -> Any:
    """`new` in the dtype and layout of the value that it replaces. A single number fills the tensor."""
    if hasattr(new, "detach"):
        from .._formats.aten.tensors import to_numpy

        (new,) = to_numpy([new])
    try:
        if not isinstance(old, np.ndarray):
            return type(old)(new)
        array = np.asarray(new)
        if array.dtype.kind in "OSU" or (array.ndim and array.shape != old.shape):
            raise ValueError
        result = np.empty_like(old)
        result[...] = array
    except (TypeError, ValueError):
        raise IrrunError(f"{name} is {type_of(old)}, so it cannot be set to {type_of(new)}.") from None
    return storage.adopt(result)
