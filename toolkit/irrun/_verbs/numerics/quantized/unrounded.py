"""A float model, where there is only the quantized file: its ops on the numbers that its integers stand for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from ...._dialects.quantization import quantization_of
from ...._dialects.stablehlo.quantized import dequantize, expressed_value
from ...._graph.model import Function, Value
from ...._graph.ops import info
from ...._graph.program import Program, derive, format_of, held_arguments

UNROUNDED = "The float model is the quantized one without its roundings, so the error of its weights is not seen."


def is_quantized_by_types(program: Program) -> bool:
    values = (value for node in program.entry.walk() for value in (*node.inputs, *node.outputs))
    return format_of(program).runs_on_stored_integers and any(map(quantization_of, values))


def unrounded(program: Program) -> Program:
    """Its weights keep the rounding that they were stored with. It holds the real values of any arguments."""
    constants = {value.name: dequantize(program.constants[value.name], value.type) for value in program.entry.captures}
    args: Any = held_arguments(program)
    reals = args and [dequantize(each, value.type) for each, value in zip(args, program.entry.inputs, strict=True)]
    return derive(program, entry=_in_floats(program.entry), constants=constants, args=reals)


def _in_floats(function: Function) -> Function:
    same: dict[str, Value] = {}

    def real(values: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(same.get(value.name) or expressed_value(value) for value in values)

    nodes = []
    for node in function.nodes:
        if info(node).name in ("quantize", "dequantize") and any(map(quantization_of, (*node.inputs, *node.outputs))):
            (same[node.outputs[0].name],) = real(node.inputs)
        else:
            regions = tuple(map(_in_floats, node.regions))
            nodes.append(replace(node, inputs=real(node.inputs), outputs=real(node.outputs), regions=regions))
    return replace(function, inputs=real(function.inputs), nodes=tuple(nodes), outputs=real(function.outputs))
