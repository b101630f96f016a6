"""`step`: a run that can be walked op by op, backwards too, and whose values can be changed on the way."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .._errors import IrrunError, RunError
from .._formats.inputs import arguments_of, spelled
from .._formats.load import load
from .._graph import storage
from .._graph.analysis import Dependencies
from .._graph.model import Function, Node
from .._graph.program import Program
from .._graph.types import type_of
from .evaluator import Evaluator, InPlace, Path, Step
from .executors import engine_for
from .records import Window
from .trace import UnknownName, warn_of_stand_ins


class Stepper:
    """Stands on one op, which has been executed: `inputs` and `outputs` are its values.

    Each move returns the new `node`. Past the last op `node` is None, `done` is true, and `outputs` are the program's.
    A call or a loop that fails can be entered, and walked as far as the op that fails in it.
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
        step = self._with_values(self._path)
        return _copies(step.inputs if step else arguments_of(self.program))

    @property
    def outputs(self) -> list[Any]:
        step = self._with_values(self._path)
        if step and not step.finished:
            raise RunError(self._failure)
        return _copies(step.outputs if step else self._results)

    @property
    def done(self) -> bool:
        return self.node is None

    @property
    def depth(self) -> int:
        """How many calls, branches and loop bodies the current op is inside."""
        return len(self._path) - 1

    def next(self) -> Node | None:
        """Go to the next op, over any call, branch or loop."""
        path = self._following(self._path)
        if (step := self._at(path)) and not step.finished:
            raise RunError(self._failure)
        return self._go(path)

    def back(self) -> Node | None:
        """Go to the previous op, or from the start of a call, branch or loop to the op that holds it."""
        *parent, position = self._path
        return self._go((*parent, position - 1) if position else tuple(parent) or (0,))

    def into(self) -> Node | None:
        """Enter the current op's call, branch or loop; where it has none, as `next`."""
        return self._go(self._deeper(self._path))

    def out(self) -> Node | None:
        """Return to the op that holds this call, branch or loop; outside any, run to the end."""
        return self._go(self._path[:-1] or (len(self.program.nodes),))

    def run_until(self, target: str | Callable[[Any], Any]) -> Node | None:
        """Go on to the next op that matches, also inside calls, branches and loops, or else to the end.

        `target` is the name of a node, a value, an op or a called function, or a predicate. A predicate gets a record
        with the op's `name`, `op`, `origin`, `node`, `inputs` and `outputs`.
        """
        matches = self._matcher(target)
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
        name = _local(name, [*function.producers, *(value.name for value in (*function.inputs, *function.captures))])
        old = self._find(name, function, step.node)
        new = _like(old, array, name)
        dependencies = Dependencies(function)
        if dependencies.base(name) in dependencies.writers and not _repeats_elements(old):
            new = InPlace(new)
        made_here = any(value.name == name for value in step.node.outputs)
        before, failed = (self._edits, self._overrides), self._within_failure()
        # Changes made further on were made to a run that no longer exists. An op ends after those inside it.
        now = (*self._path, math.inf if made_here else -1)
        self._edits = {path: dict(each) for path, each in self._edits.items() if (*path, -1) <= now}
        self._overrides = {path: dict(each) for path, each in self._overrides.items() if (*path, math.inf) <= now}
        changes = (self._overrides if made_here else self._edits).setdefault(self._path, {})
        changes.pop(name, None)  # Of two writes to one storage, the later must be made last.
        changes[name] = new
        try:
            self._restart(self._path)
            self._at(self._path)
            if self._within_failure() and not failed:
                raise RunError(self._failure)
        except RunError:
            self._edits, self._overrides = before
            self._restart()
            raise

    def __repr__(self) -> str:
        return f"<Stepper at {self.node.describe() if self.node else 'the end'}>"

    def _restart(self, centre: Path | None = None) -> None:
        self._window = Window(centre if centre and centre[1:] else None)
        self._pending = self._run()
        self._steps: list[Step] = []
        self._results: list[Any] = []
        self._failure = ""

    def _run(self) -> Iterator[Step]:
        """The entry function's steps. If one fails, it is the last."""
        evaluator = Evaluator(self.program, engine_for(self.program), self._window.keep, self._edits, self._overrides)
        try:
            yield from evaluator.steps(arguments_of(self.program))
            self._results = evaluator.outputs
        except RunError as error:
            if evaluator.unfinished is None:
                raise
            self._failure = str(error)
            yield evaluator.unfinished

    def _reached(self, path: Path) -> Step | None:
        """The step at `path`, failed or not, running as far as that needs. An inner one comes without its values."""
        try:
            while len(self._steps) <= path[0] and (step := next(self._pending, None)):
                self._steps.append(step)
        except BaseException:
            self._restart()  # A generator that has raised cannot go on.
            raise
        found = None
        siblings: Sequence[Step] = self._steps
        for position in path:
            if position >= len(siblings):
                return None
            found = siblings[position]
            siblings = found.children
        return found

    def _at(self, path: Path) -> Step | None:
        """As `_reached`, but an op that failed by itself, and all that follows it, cannot be stood on."""
        step = self._reached(path)
        beyond = step is None and self._failure and not path[1:]
        if beyond or (step and not step.finished and not step.children):
            raise RunError(self._failure)
        return step

    def _with_values(self, path: Path) -> Step | None:
        step = self._at(path)
        if step is None or not path[1:] or not step.finished:
            return step
        if self._window.recall(path) is None:
            self._restart(path)
            self._reached(path)
        return self._window.recall(path)

    def _within_failure(self) -> bool:
        step = self._reached(self._path[:1])
        return step is not None and not step.finished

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

    def _matcher(self, target: str | Callable[[Any], Any]) -> Callable[[Step], bool]:
        if callable(target):
            return lambda step: step.finished and bool(target(self._with_values(step.path)))
        if not isinstance(target, str):
            raise IrrunError(f"run_until takes a name or a function, not a {type(target).__name__}.")

        def names(node: Node) -> list[str]:
            callees = [region.name.removeprefix("@") for region in node.regions if node.role == "wrapper"]
            return [node.name, node.op, *(value.name for value in node.outputs), *(f"@{each}" for each in callees)]

        known = dict.fromkeys(each for node in self.program.entry.walk() for each in names(node))
        name = spelled(target, known)
        if name not in known:
            raise UnknownName.among(name, list(known), "node, value or op")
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
        for place in filter(None, (self._reached((*parent, place)) for place in places)):
            names = [value.name for value in (*place.node.reads, *(place.node.outputs if place.finished else ()))]
            if name in names and (step := self._with_values(place.path)):
                return (step.inputs + step.outputs)[names.index(name)]
        given = dict(zip((value.name for value in self.program.entry.inputs), arguments_of(self.program), strict=True))
        if name not in given and name not in self.program.constants:
            raise IrrunError(f"No op in here reads {name}. Go out, and set the value that it came from.")
        return given[name] if name in given else self.program.constants[name]


def step(source: Any, args: Any = None, *, device: str = "cpu", **options: Any) -> Stepper:
    """Start stepping through `source` on irrun's own engine, at its first op. `options` are those of `load`."""
    program = load(source, args, device=device, **options)
    warn_of_stand_ins(program)
    return Stepper(program)


def _copies(values: Sequence[Any]) -> list[Any]:
    def copy(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return type(value)(map(copy, value))
        return value.copy("K") if isinstance(value, np.ndarray) else value

    return list(map(copy, values))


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
        from .._formats.aten.tensors import to_numpy

        (new,) = to_numpy([new])
    try:
        if isinstance(old, tuple | list):
            if not isinstance(new, tuple | list) or (isinstance(old, tuple) and len(new) != len(old)):
                raise ValueError
            if isinstance(old, list):  # A sequence's length and sizes are not part of its type.
                return [_as_item(old[0] if old else item, item) for item in new]
            return tuple(_like(*pair, f"{name}[{index}]") for index, pair in enumerate(zip(old, new, strict=True)))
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
        result = np.empty_like(old, dtype=object if is_text else None)
        result[...] = array
    except (TypeError, ValueError, OverflowError):
        raise IrrunError(f"{name} is {type_of(old)}, so it cannot be set to {type_of(new)}.") from None
    return storage.adopt(result)


def _as_item(example: Any, item: Any) -> Any:
    return np.array(item, example.dtype) if isinstance(example, np.ndarray) else item
