"""`compare`: who is compared with whom, on which inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from ..._compilers.backend import resolve
from ..._engine.devices.placement import resident
from ..._engine.store import parse_size
from ..._formats.inputs import arguments_of
from ..._formats.load import is_module, load
from ..._graph.program import Program
from ..._judge.given import checked
from ..._judge.replay import Replay
from ..._judge.rows import judged
from ..._judge.subjects import Engine
from ..._judge.tolerance import Tolerance
from ..._runner.process import Poll
from ..._support.errors import IrrunError
from .comparison import Comparison
from .conclusion import Sought
from .findings import Findings, Sides
from .on_backend import on_backend
from .overrides import Tolerances
from .versus import versus

_BY_RULE = Tolerance()


def compare(
    source: Any,
    args: Any = None,
    *,
    backend: Any = None,
    reference: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    tolerances: Mapping[str, Any] | None = None,
    inputs: Sequence[Any] | None = None,
    memory: int | str | None = None,
    **options: Any,
) -> Comparison:
    """Compare a backend with the reference, op by op, and name the op at fault. `options` are those of `load`.

    Without `backend`, a PyTorch source runs on irrun's engine, and IR on its format's backend. The reference is eager
    PyTorch, or for IR the engine; `reference` names another backend, or the `nn.Module` that the IR came from.
    `rtol` and `atol` replace the rule that tells faults from rounding, and `tolerances` does so for single ops.
    `inputs` is a list of several `args`. Past `memory`, such as "2GB", a backend's intermediates wait on disk.
    With `device="cuda"` the engine and eager PyTorch run on the GPU, and errors are measured there.
    """
    overall = checked(rtol, atol)
    if memory is not None:
        parse_size(memory)
    if inputs is not None and (args is not None or not isinstance(inputs, list | tuple) or not inputs):
        raise IrrunError("inputs= is a list of several args, such as [(x,), (y,)], and takes the place of args.")
    if is_module(reference):  # The arguments are then the module's, which the file may not take as they are.
        from .provenance import bind_each, compare_with_module

        bounds = bind_each(source, reference, args, inputs, options)
        found = [compare_with_module(each, backend, overall, tolerances, memory, lambda: None) for each in bounds]
        return Comparison._of(found)
    programs = _programs(source, args, inputs, options)
    return compared(programs, backend, reference, overall, tolerances, memory)


def compared(
    programs: Sequence[Program],
    backend: Any = None,
    reference: Any = None,
    overall: Tolerance = _BY_RULE,
    tolerances: Mapping[str, Any] | None = None,
    memory: int | str | None = None,
    poll: Poll = lambda: None,
    sought: Sought = None,
) -> Comparison:
    """`poll` is called often, and raises to abandon the comparison."""

    def side(choice: Any, group: Sequence[Program]) -> list[Findings]:
        if choice is None and group[0].format == "aten":
            return [_on_engine(each, Tolerances(each, overall, tolerances), poll) for each in group]
        chosen = resolve(choice, group[0])._with_tolerance(overall)
        own = Tolerances(group[0], chosen._tolerance, tolerances)
        return on_backend(group, chosen, own, memory, poll, sought if choice is backend else None)

    found: list[Findings] = []
    for _, alike in groupby(programs, key=lambda program: program.entry):
        group = [replace(program, _args=arguments_of(program)) for program in alike]
        if is_module(reference):
            from .provenance import bind, compare_with_module

            bounds = (bind(program, reference, None, None) for program in group)
            found += (compare_with_module(each, backend, overall, tolerances, memory, poll) for each in bounds)
        elif reference is None:
            found += side(backend, group)
        else:
            resolve(reference, group[0])  # A mistake in it should not cost the first comparison.
            found += map(versus, side(backend, group), side(reference, group))
    return Comparison._of(found)


def _on_engine(program: Program, tolerances: Tolerances, poll: Poll) -> Findings:
    running = resident(program)
    replay, rows = Replay(running, Engine(running)), []
    for row in judged(replay, tolerances):
        poll()
        rows.append(row)
    sides, owners = Sides("the engine", "eager PyTorch"), [node.name for node in program.nodes]
    unknown = next((f"{row.node.describe()} could not be compared: {row.note}." for row in rows if row.unchecked), "")
    return Findings(program, sides, rows, owners, replay, unknown=unknown)


def _programs(source: Any, args: Any, inputs: Sequence[Any] | None, options: Mapping[str, Any]) -> list[Program]:
    if inputs is None:
        return [load(source, args, **options)]
    programs: list[Program] = []
    for index, each in enumerate(inputs):
        try:
            programs.append(_loaded(source, each, programs[-1] if programs else None, options))
        except IrrunError as error:
            raise IrrunError(f"inputs[{index}]: {error}") from error
    return programs


def _loaded(source: Any, args: Any, earlier: Program | None, options: Mapping[str, Any]) -> Program:
    """A module is exported again only for arguments that the earlier export does not take."""
    if earlier is not None:
        try:
            return load(earlier, args, kwargs=options.get("kwargs"), device=options.get("device", "cpu"))
        except IrrunError:
            if not is_module(source):
                raise
    return load(source, args, **options)
