"""`compare`: who is compared with whom, on which inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from ..._compilers.backend import tolerance_of, with_tolerance
from ..._compilers.registry import resolve
from ..._engine.devices.placement import resident
from ..._engine.executors import reference_name
from ..._engine.load import is_module, load
from ..._engine.store import parse_size
from ..._graph.program import Program, format_of, with_fixed_arguments
from ..._judge.replay import Replay
from ..._judge.rows import judged
from ..._judge.subjects import Engine
from ..._judge.tolerance import Tolerance, Tolerances, checked
from ..._support.errors import IrrunError
from .comparison import Comparison
from .findings import Bound, Findings, Sides
from .on_backend import Sought, on_backend
from .versus import versus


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
        return Comparison([compare_with_module(each, backend, overall, tolerances, memory) for each in bounds])
    programs = _programs(source, args, inputs, options)
    return compared(programs, backend, reference, overall, tolerances, memory)


def compared(
    programs: Sequence[Program],
    backend: Any,
    reference: Any,
    overall: Tolerance,
    tolerances: Mapping[str, Any] | None,
    memory: int | str | None = None,
    sought: Sought = None,
) -> Comparison:
    """`compare`, for programs that are loaded. A module as the `reference` is given as a `Bound` of the one program."""

    def side(choice: Any, group: Sequence[Program]) -> list[Findings]:
        if choice is None and format_of(group[0]).framework:
            return [_on_engine(each, Tolerances(each, overall, tolerances)) for each in group]
        chosen = with_tolerance(resolve(choice, group[0]), overall)
        own = Tolerances(group[0], tolerance_of(chosen), tolerances)
        return on_backend(group, chosen, own, memory, sought if choice is backend else None)

    if isinstance(reference, Bound):
        from .provenance import compare_with_module

        return Comparison([compare_with_module(reference, backend, overall, tolerances, memory)])
    found: list[Findings] = []
    for _, alike in groupby(programs, key=lambda program: program.entry):
        group = list(map(with_fixed_arguments, alike))
        if reference is None:
            found += side(backend, group)
        else:
            resolve(reference, group[0])  # A mistake in it should not cost the first comparison.
            found += map(versus, side(backend, group), side(reference, group))
    return Comparison(found)


def _on_engine(program: Program, tolerances: Tolerances) -> Findings:
    running = resident(program)
    replay = Replay(running, Engine(running))
    rows = list(judged(replay, tolerances))
    sides, owners = Sides("the engine", reference_name(program)), [node.name for node in program.nodes]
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
    """The program on other arguments. A module is exported again only if the earlier export does not take them."""
    if earlier is not None:
        try:
            return load(earlier, args, kwargs=options.get("kwargs"), device=options.get("device", "cpu"))
        except IrrunError:
            if not is_module(source):
                raise
    return load(source, args, **options)
