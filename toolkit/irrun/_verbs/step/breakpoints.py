"""Breakpoints, and whether a step meets one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._engine.evaluator import Step
from ..._engine.places import Directory, names_of
from ..._engine.trace import UnknownName
from ..._graph.checks import checks_itself
from ..._graph.model import Node, Origin
from ..._graph.ops import info
from ..._graph.program import Program
from ..._graph.types import flattened, is_inexact, leaves
from ..._support.errors import IrrunError, summarize
from ..._support.text import count
from .expressions import compiled, evaluate, read_only
from .replay import Replay

# What is wrong with each op, by the entry node that it is or lies in, and its own name: a function's other callers may
# be right.
Faults = Mapping[tuple[str, str], str]

_MOVING = ("expand", "reshape", "cast")
_NAMES = ("name", "op", "node", "origin", "inputs", "outputs", "iteration")


@dataclass(frozen=True, eq=False, repr=False)
class Execution:
    """One run of an op, as a condition sees it. Its arrays are read-only, and `iteration` is None outside a loop."""

    node: Node
    inputs: tuple[Any, ...]
    outputs: tuple[Any, ...]
    iteration: int | None

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def op(self) -> str:
        return self.node.op

    @property
    def origin(self) -> Origin:
        return self.node.origin

    def __repr__(self) -> str:
        return f"<Execution of {self.node.describe()}>"


def execution_of(step: Step, iteration: int | None) -> Execution:
    return Execution(step.node, read_only(step.inputs), read_only(step.outputs), iteration)


Predicate = Callable[[Execution], Any]


@dataclass(frozen=True, repr=False)
class Breakpoint:
    """Stops at an op of which all that is given holds. `Stepper.add_breakpoint` says what each part means."""

    node: str | None = None
    op: str | None = None
    nan: bool = False
    mismatch: Any = False
    condition: str | Predicate | None = None
    enabled: bool = field(default=True, compare=False)

    def __str__(self) -> str:
        condition = self.condition
        if callable(condition):
            condition = f"{getattr(condition, '__name__', type(condition).__name__)}(step)"
        parts = [
            self.node and f"at {self.node}",
            self.op and f"at every {self.op}",
            self.nan and "on a new NaN or infinity",
            self.mismatch is not False and "on a mismatch",
            condition and f"if {condition}",
        ]
        return " ".join(part for part in parts if part)

    def __repr__(self) -> str:
        return f"<Breakpoint {self}{'' if self.enabled else ', off'}>"


def checked(point: Breakpoint, directory: Directory) -> Breakpoint:
    """The breakpoint with its names as the program spells them. Raises for one that could never stop."""
    node, op, condition = point.node, point.op, point.condition
    if point == Breakpoint():
        raise IrrunError("A breakpoint needs one of node=, op=, nan=, mismatch= and condition=.")
    if node is not None:
        node = directory.known(node) if isinstance(node, str) else directory.node(node).name
    if op is not None and not (isinstance(op, str) and any(_is_kind(each, op) for each in directory.ops)):
        raise UnknownName.among(
            op, [*directory.ops, *{each.split(".")[1] for each in directory.ops if "." in each}], "op"
        )
    if not isinstance(point.mismatch, bool) and not hasattr(point.mismatch, "first_mismatch"):
        raise IrrunError(f"mismatch= takes True or a Comparison, not a {type(point.mismatch).__name__}.")
    if isinstance(condition, str):
        compiled(condition)
    elif condition is not None and not callable(condition):
        raise IrrunError(f"A condition is a function or an expression, not a {type(condition).__name__}.")
    return replace(point, node=node, nan=bool(point.nan))


def _is_kind(op: str, wanted: str) -> bool:
    """Whether the user's word means the op: `aten.add.Tensor` is also `aten.add` and `add`."""
    return f".{wanted.lower()}." in f".{op.lower()}."


def faults_in(comparison: Any) -> Faults:
    """The ops that a comparison blames, each with the reason."""
    from ..._judge.rows import FAULTS

    faults: dict[tuple[str, str], str] = {}
    for table in (comparison.table.assign(call=""), comparison.expanded):
        rows = table[table["verdict"].isin(FAULTS)][["call", "name", "verdict", "note"]].to_numpy()
        faults |= {(call or name, name): note or verdict for call, name, verdict, note in rows}
    first = comparison.first_mismatch
    if first is not None and all(name != first.name for _, name in faults):  # The tables list the loop that holds it.
        directory = Directory(comparison.program)
        owners = [comparison.program.nodes[each].name for each in directory.positions(directory.holders(first))]
        for owner in [each for each in owners if (each, each) in faults] or owners:
            faults[owner, first.name] = faults.get((owner, owner), "the comparison blames it")
    return faults


class Tests:
    """Puts the steps of one program to breakpoints. `faults` gives what `mismatch=True` stands for."""

    def __init__(self, program: Program) -> None:
        self.faults: Callable[[], Faults] = lambda: self._own_faults
        self._program = program

    def of(self, point: Breakpoint, replay: Replay) -> Callable[[Step, int | None], str]:
        """A function of a step and its iteration, which says why it stops there, or nothing."""
        faults: Faults = {}
        if point.mismatch is not False:
            faults = self.faults() if point.mismatch is True else faults_in(point.mismatch)

        def reason(step: Step, iteration: int | None) -> str:
            if (point.node and point.node not in names_of(step.node)) or (point.op and not _is_kind(step.op, point.op)):
                return ""
            why = f"Breakpoint {point}."
            if point.mismatch is not False and not (why := _mismatch(step, faults, replay)):
                return ""
            if not point.nan and point.condition is None:
                return why
            full = replay.with_values(step.path) if step.finished else None
            if full is None or (point.nan and not (why := self._not_finite(full))):
                return ""
            return why if point.condition is None or _holds(point.condition, execution_of(full, iteration)) else ""

        return reason

    @cached_property
    def _own_faults(self) -> Faults:
        from ..compare.verb import compare

        return {} if checks_itself(self._program) else faults_in(compare(self._program))

    @cached_property
    def _literals(self) -> set[str]:
        """The values that the text spells out, also when broadcast. JAX writes NaNs that it seldom selects."""
        found: set[str] = set()
        for node in self._program.entry.walk():
            if node.role == "constant" or (info(node).name in _MOVING and node.inputs and node.inputs[0].name in found):
                found.update(value.name for value in node.outputs)
        return found

    @cached_property
    def _given(self) -> set[str]:
        return {*self._literals, *self._program.constants, *(value.name for value in self._program.entry.inputs)}

    def _not_finite(self, step: Step) -> str:
        """Why the step is the origin of a NaN or an infinity. One in the inputs goes to the first op to pass it on."""
        node = step.node
        if node.unstable == "uninitialised" or all(value.name in self._literals for value in node.outputs):
            return ""
        if nans := _count(np.isnan, step.outputs):
            tainted = [v.name for v, x in zip(node.reads, step.inputs, strict=True) if _count(np.isnan, [x])]
            if tainted:
                is_first = self._given.issuperset(tainted)
                return f"{node.name} passes on NaN from {tainted[0]}." if is_first else ""
            return "" if step.children else f"{node.name} makes NaN in {count(nans, 'element')}."
        infinities = 0 if step.children else _count(np.isinf, step.outputs)
        if infinities and not _count(lambda x: ~np.isfinite(x), step.inputs) and not _names_infinity(node):
            return f"{node.name} makes infinity in {count(infinities, 'element')}."
        return ""


def _count(test: Callable[[Any], Any], values: Iterable[Any]) -> int:
    numbers = (each for each in flattened(values) if isinstance(each, np.ndarray | np.generic | float | complex))
    with np.errstate(invalid="ignore"):
        return sum(int(np.count_nonzero(test(array))) for array in map(np.asarray, numbers) if is_inexact(array.dtype))


def _names_infinity(node: Node) -> bool:
    """Whether an attribute is infinite, as in `masked_fill(mask, -inf)`: such an infinity is meant."""
    return bool(_count(np.isinf, (getattr(each, "array", each) for each in leaves(node.attrs.values()))))


def _mismatch(step: Step, faults: Faults, replay: Replay) -> str:
    if failed := next((check for check in step.checks if check.node is step.node and not check.passed), None):
        return f"The check fails: {failed.message}"
    owner = replay.steps[step.path[0]].name
    if (owner, step.name) not in faults:
        return ""
    if any((owner, inner.name) in faults for child in step.children for inner in child.walk()):
        return ""  # The stop is at the op inside.
    return f"{step.name} is at fault: {faults[owner, step.name]}"


def _holds(condition: str | Predicate, step: Execution) -> bool:
    try:
        if isinstance(condition, str):
            names = {name: getattr(step, name) for name in _NAMES}
            output = step.outputs[0] if step.outputs else np.empty(0)
            answer = evaluate(condition, {**names, "output": output})
        else:
            answer = condition(step)
        if isinstance(answer, np.ndarray) and answer.size != 1:
            raise ValueError(f"it gives {answer.size:,} values and not one; add .any() or .all()")
        return bool(answer)
    except Exception as error:
        point = Breakpoint(condition=condition)
        raise IrrunError(f"The breakpoint `{point}` failed at {step.node.describe()}\n{summarize(error)}") from error
