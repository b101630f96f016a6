"""Who computes a program's nodes: irrun's engine, or the reference that defines the right answer."""

from __future__ import annotations

from .._dialects import dispatch
from .._formats.aten.onnx_mode import NO_VALUES, is_symbolic
from .._graph.program import Program, format_of, placement_of
from .devices.placement import executing, is_resident
from .evaluator import Executor
from .witness import Incomplete, Lenient, Precise


def engine_for(program: Program, seed: int = 0) -> Executor:
    """irrun's own kernels."""
    return executing(program, dispatch.engine(program, seed))


def reference_for(program: Program, *, precise: bool = False, seed: int = 0) -> Executor:
    """What defines the right answer: eager PyTorch, or for IR the engine.

    `precise` computes in float64; `seed` varies uninitialised values.
    """
    if format_of(program).framework:
        from .._dialects.aten.eager import Eager, require_cuda

        if is_resident(program):
            require_cuda(placement_of(program).device.torch_name)
        eager = executing(program, Eager(precise, seed))
        if any(map(is_symbolic, program.nodes)):
            return Incomplete(eager, name=eager.name, lacks=is_symbolic, reason=NO_VALUES)
        return eager
    return Precise(engine_for(program)) if precise else Lenient(engine_for(program, seed))


def reference_name(program: Program) -> str:
    return format_of(program).framework or dispatch.DialectEngine.name
