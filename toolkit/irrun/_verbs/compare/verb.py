"""`compare`: who is compared with whom, on which inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..._compilers.backend import tolerance_of, with_tolerance
from ..._compilers.own.workload import Workload, check_inputs
from ..._engine.devices.placement import resident
from ..._engine.executors import reference_name
from ..._engine.load import is_module
from ..._engine.loops import Loops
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

EAGER = "eager"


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
    backward: bool | None = None,
    memory: int | str | None = None,
    **options: Any,
) -> Comparison:
    """Compare a backend with the reference, op by op, and name the op at fault. `options` are those of `load`.

    Without `backend`, a PyTorch source runs on irrun's engine, and IR on its format's backend. The reference is eager
    PyTorch, or for IR the engine; `reference` names another backend, or the `nn.Module` that the IR came from, or is
    "eager" for a JAX function without `jit`.
    `rtol` and `atol` replace the rule that tells faults from rounding, and `tolerances` does so for single ops.
    `inputs` and `backward` are as for `check`. Past `memory`, such as "2GB", a backend's intermediates wait on disk.
    With `device="cuda"` the engine and eager PyTorch run on the GPU, and errors are measured there.
    """
    overall = checked(rtol, atol)
    if memory is not None:
        parse_size(memory)
    if is_module(reference):  # The arguments are then the module's, which the file may not take as they are.
        from .provenance import bind_each, compare_with_module

        check_inputs(args, inputs)
        if backward:
            raise IrrunError("A file is compared with its module forward only, so backward= does not apply.")
        bounds = bind_each(source, reference, args, inputs, options)
        return Comparison([compare_with_module(each, backend, overall, tolerances, memory) for each in bounds])
    workload = Workload(source, args, inputs, backward, options, backends=[] if backend is None else [backend])
    backend = workload.own_backend() if backend is None else backend
    reference = loaded_reference(reference, source, args, inputs, options)
    return compared(workload, workload.shown_on(backend), backend, reference, overall, tolerances, memory)


def loaded_reference(reference: Any, source: Any, args: Any, inputs: Any, options: Mapping[str, Any]) -> Any:
    """For "eager", the calls of a JAX function, or None for PyTorch, whose reference that is anyway."""
    if not (isinstance(reference, str) and reference == EAGER):
        return reference
    from .eager import eager_calls

    return eager_calls(source, args, inputs, options) or None


def compared(
    workload: Workload,
    programs: Sequence[Program],
    backend: Any,
    reference: Any,
    overall: Tolerance,
    tolerances: Mapping[str, Any] | None,
    memory: int | str | None = None,
    sought: Sought = None,
) -> Comparison:
    """`compare`, with the workload's `programs` as the rows. The `reference` is loaded, and a module is a `Bound`."""
    programs = list(map(with_fixed_arguments, programs))

    def side(choice: Any) -> list[Findings]:
        if choice is None and format_of(programs[0]).framework:
            found = [_on_engine(each, Tolerances(each, overall, tolerances)) for each in programs]
            if not (found[0].unknown or found[0].first_fault):
                found[0].unknown = workload.unfaithful("The engine", carries_state=False)
            return found
        chosen = with_tolerance(workload.backend(choice), overall)
        own = Tolerances(programs[0], tolerance_of(chosen), tolerances)
        with Loops().active():
            return on_backend(programs, chosen, own, memory, sought if choice is backend else None, workload=workload)

    if isinstance(reference, Bound):
        from .provenance import compare_with_module

        return Comparison([compare_with_module(reference, backend, overall, tolerances, memory)])
    if reference is None:
        return Comparison(side(backend))
    if isinstance(reference, list):
        from .eager import against_eager

        return against_eager(Comparison(side(backend)), reference, overall)
    workload.backend(reference)  # A mistake in it should not cost the first comparison.
    return Comparison(list(map(versus, side(backend), side(reference))))


def _on_engine(program: Program, tolerances: Tolerances) -> Findings:
    running = resident(program)
    replay = Replay(running, Engine(running))
    rows = list(judged(replay, tolerances))
    sides, owners = Sides("the engine", reference_name(program)), [node.name for node in program.nodes]
    unknown = next((f"{row.node.describe()} could not be compared: {row.note}." for row in rows if row.unchecked), "")
    return Findings(program, sides, rows, owners, replay, unknown=unknown)
