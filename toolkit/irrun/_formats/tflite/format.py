"""TFLite has no text form, so its text is a listing, with the numbers that LiteRT's messages use."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._graph.format import Located
from ..._graph.model import ABSENT, Function, Node, Region, Value, native
from ..._graph.program import Program
from ..._graph.types import TensorType
from ..._support.errors import IrrunError
from ..._support.files import replacing
from ..base import BaseFormat

_SHOWN = 100  # Characters of a name.


@dataclass(eq=False)
class TfliteFormat(BaseFormat):
    data: bytes
    functions: Collection[Function]
    indices: Mapping[str, int]

    name = "tflite"
    title = "TFLite"
    suffix = ".tflite"
    numbers_nodes = True
    is_binary = True
    names_entry = True

    def save(self, program: Program, path: Path) -> None:
        data = self.for_compiler(program)
        with replacing(path.expanduser()) as file:
            file.write(data)

    def for_compiler(self, program: Program) -> bytes:
        ours = program.entry
        if not any((ours.nodes, ours.inputs, ours.outputs) == (f.nodes, f.inputs, f.outputs) for f in self.functions):
            raise IrrunError("irrun writes a TFLite model back only as it was read, and this one has been changed.")
        return self.data

    def to_text(self, program: Program) -> str:
        return self.locate(program).text

    def locate(self, program: Program) -> Located:
        functions = dict.fromkeys(
            (program.entry, *(region for node in program.entry.walk() for region in node.regions))
        )
        return Located.of_lines(line for function in functions for line in self._function(program, function))

    def _function(self, program: Program, function: Function) -> Iterator[tuple[str, Node | None]]:
        yield f"subgraph {native(function)} {_quoted(function.name)} {{", None
        for value in function.inputs:
            yield f"  input {self._declared(value)}  // {_quoted(value.name)}", None
        used = [value for node in function.nodes for value in node.inputs] + list(function.outputs)
        for value in {value.name: value for value in used if value.name in program.constants}.values():
            yield f"  constant {self._declared(value)}  // {_quoted(value.name)}", None
        for node in function.nodes:
            results = ", ".join(map(self._declared, node.outputs)) + " = " * bool(node.outputs)
            options = ", ".join(f"{name}={_option(node, value)}" for name, value in node.attrs.items())
            op = repr(node.op.removeprefix("tflite."))[1:-1]
            line = f"  #{node.name.rpartition('#')[2]} {results}{op}({self._listed(node.inputs)})"
            line += f" {{{options}}}" * bool(options)
            yield line + (f"  // {_quoted(node.outputs[0].name)}" if node.outputs else ""), node
        yield f"  return {self._listed(function.outputs)}", None
        yield "}\n", None

    def _listed(self, values: Sequence[Value]) -> str:
        return ", ".join("none" if each is ABSENT else f"%{self.indices.get(each.name, each.name)}" for each in values)

    def _declared(self, value: Value) -> str:
        text = f"{self._listed([value])}: {value.type}"
        quantization = value.type.quantization if isinstance(value.type, TensorType) else None
        if quantization is None:
            return text
        if quantization.axis is not None:
            return f"{text}<{len(quantization.scales)} scales along axis {quantization.axis}>"
        return f"{text}<scale {quantization.scales[0]:.7g}, zero point {quantization.zero_points[0]}>"


def _quoted(name: str) -> str:
    return repr(name if len(name) <= _SHOWN else name[:_SHOWN] + "...")


def _option(node: Node, value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_option(node, item) for item in value)}]"
    return f"subgraph {native(node.regions[value.index])}" if isinstance(value, Region) else repr(value)
