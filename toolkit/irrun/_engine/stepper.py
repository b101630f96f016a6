"""`step`: a run that can be walked op by op, backwards too, and whose values can be changed on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import IrrunError, RunError
from .._formats.inputs import arguments_of
from .._formats.load import load
from .._graph import storage
from .._graph.model import Node, Value
from .._graph.program import Program
from .._graph.types import type_of
from .evaluator import Evaluator, Path, Step
from .executors import engine_for
from .trace import UnknownName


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
        return step and step.node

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

        `target` is the name of a node, a value or an op, or a predicate. A predicate gets a record with the op's `name`,
        `op`, `origin`, `node`, `inputs` and `outputs`.
        """
        matches = self._matcher(target) if isinstance(target, str) else target
        if not callable(matches):
            raise IrrunError(f"run_until takes a name or a function, not a {type(target).__name__}.")
        here = self._at(self._path)
        is_here = here is not None and not self.depth and here.name == target
        path = self._deeper(self._path) if self._moved and not is_here else self._path
        while (step := self._at(path)) is not None and not matches(step):
            self._go(path)  # If the next op fails, this is where the user is left.
            path = self._deeper(path)
        return self._go(path)

    def set(self, name: str, array: Any) -> None:
        """Replace a value from here on. If the current op reads it, the op is executed again."""
        step = self._at(self._path)
        if step is None:
            raise IrrunError("The program has ended. Go back before changing a value.")
        name, old = self._find(name)
        made_here = any(value.name == name for value in step.node.outputs)
        before = self._edits, self._overrides
        # Changes made further on were made to a run that no longer exists.
        self._edits, self._overrides = ({p: dict(v) for p, v in each.items() if p <= self._path} for each in before)
        (self._overrides if made_here else self._edits).setdefault(self._path, {})[name] = _like(old, array, name)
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
        if name not in known:
            raise UnknownName.among(name, list(dict.fromkeys(known)), "node, value or op")
        return lambda step: name in names(step.node)

    def _find(self, name: str) -> tuple[str, Any]:
        """The name and content of a value that exists at the current op."""
        *parent, position = self._path
        values: list[tuple[Value, Any]] = []
        for step in filter(None, (self._at((*parent, each)) for each in range(position + 1))):
            values += zip((*step.node.reads, *step.node.outputs), (*step.inputs, *step.outputs), strict=True)
        known = {value.name: content for value, content in values}
        if not parent:
            inputs = zip(self.program.entry.inputs, arguments_of(self.program), strict=True)
            known = {**self.program.constants, **{value.name: content for value, content in inputs}, **known}
        if name in known:
            return name, known[name]
        if any(value.name == name for node in self.program.entry.walk() for value in node.outputs):
            raise IrrunError(f"{name} does not exist at this op. Go to it first, with run_until({name!r}).")
        raise UnknownName.among(name, list(known), "value")


def step(source: Any, args: Any = None, *, device: str = "cpu", **options: Any) -> Stepper:
    """Start stepping through `source` on irrun's own engine, at its first op. `options` are those of `load`."""
    return Stepper(load(source, args, device=device, **options))


def _copies(values: Sequence[Any]) -> list[Any]:
    return [value.copy("K") if isinstance(value, np.ndarray) else value for value in values]


def _like(old: Any, new: Any, name: str) -> Any:
    """`new` in the dtype and layout of the value that it replaces. A single number fills the tensor."""
    if hasattr(new, "detach"):
        from .._formats.aten.tensors import to_numpy

        (new,) = to_numpy([new])
    try:
        if not isinstance(old, np.ndarray):
            return type(old)(new)
        array = np.asarray(new)
        if array.ndim and array.shape != old.shape:
            raise ValueError
        result = np.empty_like(old)
        result[...] = array
    except (TypeError, ValueError):
        raise IrrunError(f"{name} is {type_of(old)}, so it cannot be set to {type_of(new)}.") from None
    return storage.adopt(result)
