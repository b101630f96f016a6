"""Past IREE's `flow` phase the engine runs nothing, so each dispatch is compiled alone to see which goes wrong."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from ..._engine.evaluator import Evaluator, Step
from ..._engine.executors import engine_for
from ..._formats.mlir.format import MlirFormat
from ..._graph.model import Function
from ..._graph.program import Program, arguments_of, derive, format_of
from ..._judge.outcome import failure_of, first_line
from ..._support.errors import IrrunError
from ..._support.text import count
from ..backend import for_format
from .found import FoundPass
from .live import Live

_RIGHT = (
    "The program is right after every pass through `flow`, so the dispatches were still right when they were formed."
)
_MOST = 200  # Compiles.


def wrong_dispatch(live: Live, program: Program | None) -> FoundPass:
    """`program` is the last dump, which the engine finds right. Each executable is tried on its first values."""
    tried = untried = 0
    for name, alone in _dispatches(program) if program else ():
        try:
            with live.session.variant(for_format(live.session.backend, alone.format), alone) as session:
                outcome = session.check(alone) if tried < _MOST else None
        except IrrunError:
            live.session.token.check()
            outcome = None
        if outcome is not None and failure_of(outcome) and outcome.stage == live.outcome.stage:
            fault = f"Compiled alone, @{name} fails on the values that it gets: {first_line(outcome)}"
            return FoundPass(None, f"{_RIGHT} {fault}", live.outcome, alone, suspects=(name,))
        tried, untried = tried + bool(outcome), untried + (not outcome)
    gap = f", and {untried} more could not be judged so" * bool(untried)
    rest = "" if untried else " That leaves how they are scheduled, their buffers and the runtime."
    return live.unnamed(f"{_RIGHT} Compiled alone, {count(tried, 'executable')} gave right results{gap}.{rest}")


def _dispatches(program: Program) -> Iterator[tuple[str, Program]]:
    """Each executable's name, and a program of its first dispatch alone."""
    seen = set()
    for outer in Evaluator(program, engine_for(program)).steps(arguments_of(program)):
        for step in outer.walk():
            if step.op == "flow.dispatch" and (symbol := step.node.attrs["symbol"]) not in seen:
                seen.add(symbol)
                yield symbol[-1], _alone(program, step)


def _alone(program: Program, step: Step) -> Program:
    """Its tensors become inputs. Sizes stay constants, as a function of IREE's takes no `index`."""
    given = {value.name: (value, content) for value, content in zip(step.node.inputs, step.inputs, strict=False)}
    tensors = [(value, content) for value, content in given.values() if not _is_scalar(program, value.name)]
    constants = {name: content for name, (_, content) in given.items() if _is_scalar(program, name)}
    entry: Function = replace(
        program.entry, inputs=tuple(value for value, _ in tensors), nodes=(step.node,), outputs=step.node.outputs
    )
    return derive(program, entry=entry, constants=constants, args=[content for _, content in tensors])


def _is_scalar(program: Program, name: str) -> bool:
    return not cast(MlirFormat, format_of(program)).types[name].text.startswith("tensor")
