"""Which executors serve a format."""

from __future__ import annotations

from .._graph.program import Program
from .._support.errors import IrrunError
from .devices.placement import executing, is_resident
from .evaluator import Executor
from .witness import Lenient, Precise


def engine_for(program: Program) -> Executor:
    """irrun's own kernels."""
    if program.format == "aten":
        from .._dialects.aten.executor import AtenEngine

        return executing(program, AtenEngine())
    if program.format == "tflite":
        raise IrrunError("A TFLite model can be loaded and drawn, but irrun's engine does not run it.")
    from .dialects import DialectEngine

    return executing(program, DialectEngine(program))


def reference_for(program: Program, *, precise: bool = False, seed: int = 0) -> Executor:
    """What defines the right answer: eager PyTorch, or for IR the engine.

    `precise` computes in float64; `seed` varies uninitialised values.
    """
    if program.format == "aten":
        from .._dialects.aten.eager import Eager, require_cuda

        if is_resident(program):
            require_cuda(program._placement.device.torch_name)
        return executing(program, Eager(precise, seed))
    return Precise(engine_for(program)) if precise else Lenient(engine_for(program))


def reference_name(program: Program) -> str:
    return "eager PyTorch" if program.format == "aten" else "irrun's engine"
