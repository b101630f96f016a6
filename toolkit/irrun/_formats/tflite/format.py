"""TFLite has no text form, so its text is a listing, with the numbers that LiteRT's messages use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.format import Located
from ..._graph.model import ABSENT, Function, Node, Region, Value, native
from ..._graph.program import Program, derive, held_arguments
from ..._graph.types import TensorType, dtype_named, iinfo, is_float
from ..._support.errors import IrrunError
from ..._support.files import replacing
from ..base import BaseFormat
from ..hollow import Hollow
from .hollow import TfliteHollow
from .schema import schema
from .writer import DEQUANTIZE, QUANTIZE, write

_SHOWN = 100  # Characters of a name.


@dataclass(eq=False)
class TfliteFormat(BaseFormat):
    data: bytes
    primary: Function  # The subgraph that LiteRT runs.
    constants: Mapping[str, Constant]
    indices: Mapping[str, int]

    name = "tflite"
    title = "TFLite"
    suffix = ".tflite"
    numbers_nodes = True
    is_binary = True
    names_entry = True
    narrows = True
    runs_on_stored_integers = True

    def flatten_args(self, program: Program, args: Any, kwargs: Mapping[str, Any] | None) -> list[Any]:
        """Those of the model that was converted serve too: the converter narrows integers, and quantizes floats."""
        given = super().flatten_args(program, args, kwargs)
        return [_as_converted(each, value) for each, value in zip(given, program.entry.inputs, strict=True)]

    def with_real_ends(self, program: Program) -> Program:
        entry, args = program.entry, held_arguments(program)
        inputs, outputs = tuple(map(_real, entry.inputs)), tuple(map(_real, entry.outputs))
        if (inputs, outputs) == (entry.inputs, entry.outputs):
            return program

        def conversions(op: str, sources: Sequence[Value], results: Sequence[Value]) -> list[Node]:
            pairs = dict.fromkeys(zip(sources, results, strict=True))
            return [Node(op, f"{old.name}/{op}", (old,), (new,)) for old, new in pairs if old != new]

        first, last = conversions(QUANTIZE, inputs, entry.inputs), conversions(DEQUANTIZE, entry.outputs, outputs)
        reals = args and map(_as_real, args, entry.inputs)
        entry = replace(entry, inputs=inputs, nodes=(*first, *entry.nodes, *last), outputs=outputs)
        return derive(program, entry=entry, args=reals)

    def save(self, program: Program, path: Path) -> None:
        data = self.for_compiler(program)
        with replacing(path.expanduser()) as file:
            file.write(data)

    def for_compiler(self, program: Program) -> bytes:
        ours, read = program.entry, self.primary
        entries = getattr(program.constants, "entries", {})
        has_own_constants = all(entries.get(each.name) is self.constants.get(each.name) for each in read.captures)
        if has_own_constants and (ours.nodes, ours.inputs, ours.outputs) == (read.nodes, read.inputs, read.outputs):
            return self.data
        return write(program, schema().Model.GetRootAs(self.data))[0]

    def hollow(self, program: Program, *, clean: bool) -> Hollow:
        try:
            found = TfliteHollow(program, schema().Model.GetRootAs(self.data))
            found.pieces({})
        except IrrunError:  # It has an op or a tensor that can be written only as it was read.
            return super().hollow(program, clean=clean)
        return found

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


def _real(value: Value) -> Value:
    if isinstance(value.type, TensorType) and value.type.quantization and value.type.quantization.axis is None:
        return Value(f"{value.name}/real", TensorType("float32", value.type.shape))
    return value


def _as_real(stored: Any, value: Value) -> Any:
    how = getattr(value.type, "quantization", None)
    return stored if _real(value) is value or how is None else (stored.astype("f") - how.zero_points[0]) * how.scales[0]


def _as_converted(given: Any, value: Value) -> Any:
    if not isinstance(given, np.ndarray) or not isinstance(value.type, TensorType):
        return given
    if (how := value.type.quantization) and how.axis is None and is_float(given.dtype):
        steps, limits = np.rint(given / np.float32(how.scales[0])), iinfo(dtype_named(value.type.dtype))
        return np.asarray(np.clip(steps + how.zero_points[0], limits.min, limits.max)).astype(value.type.dtype)
    fits = given.dtype == np.int64 and value.type.dtype == "int32" and np.array_equal(given, given.astype(np.int32))
    return given.astype(np.int32) if fits else given


def _quoted(name: str) -> str:
    return repr(name if len(name) <= _SHOWN else name[:_SHOWN] + "...")


def _option(node: Node, value: Any) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(_option(node, item) for item in value)}]"
    return f"subgraph {native(node.regions[value.index])}" if isinstance(value, Region) else repr(value)
