"""Which executors serve a format."""

from __future__ import annotations

from .._errors import IrrunError
from .._graph.program import Program
from .evaluator import Executor


def engine_for(program: Program) -> Executor:
    """irrun's own kernels."""
    if program.format == "aten":
        from .aten.executor import AtenEngine

        return AtenEngine()
    if program.format == "tflite":
        raise IrrunError("A TFLite model can be loaded and drawn, but irrun's engine does not run it.")
    from .dialects import DialectEngine

    return DialectEngine(program)


def reference_for(program: Program, *, precise: bool = False, seed: int = 0) -> Executor:
    """What defines the right answer. `precise` computes in float64; `seed` varies random and uninitialised values."""
    if program.format == "aten":
        from .aten.eager import Eager

        return Eager(precise, seed)
    raise IrrunError(f"There is no reference for {program.format} programs.")
