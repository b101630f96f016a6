"""Write formulas as StableHLO."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, cast

from ...._formats.mlir.elements import to_literal
from ...._formats.mlir.format import MlirFormat
from ...._formats.mlir.types import spell
from ...._formats.mlir.writer import Printer, results_head
from ...._graph.model import Node, Value, native, original_name
from ...._graph.ops import call_target
from ...._graph.program import Program, format_of
from ...._graph.types import TensorType
from ..executor import config_of
from ..ops import OPS
from .language import Language, in_order
from .tensor import Body, Op, Tensor

_DIALECTS = ("stablehlo", "mhlo", "chlo")


class _Mlir(Language):
    def ops_named(self, name: str) -> list[str]:
        name = "custom_call" if name.startswith("custom_call.") else name
        return [op for dialect in _DIALECTS if (op := f"{dialect}.{name}") in OPS or name == "*"]

    def restated(self, node: Node) -> tuple[str, Mapping[str, Any]]:
        if not node.op.endswith(".custom_call"):
            return node.op.partition(".")[2], node.attrs
        return f"custom_call.{call_target(node)}", config_of(node)

    def can_spell(self, program: Program, node: Node) -> bool:
        format = cast(MlirFormat, format_of(program))

        def is_all_said(value: Value) -> bool:
            written = format.types.get(original_name(value.name))
            if written is None or (isinstance(value.type, TensorType) and value.type.quantization):
                return True
            return "".join(format.module.parser.expand(written.text).split()) == "".join(spell(written.type).split())

        return all(map(is_all_said, (*node.inputs, *node.outputs)))

    def can_copy(self, program: Program, node: Node) -> bool:
        is_understood = node.op.partition(".")[0] in _DIALECTS and native(node).form in ("custom", "generic", "implied")
        has_plain_regions = all(native(each).is_region and native(each).terminator for each in node.regions)
        return is_understood and has_plain_regions and self.can_spell(program, node)

    def text(self, function: Body, program: Program) -> str:
        writer = _Writer(Printer(cast(MlirFormat, format_of(program)).module, stand_ins=False))
        arguments, lines = writer.block(function, "return")
        return f"func.func @main({arguments}) -> ({_types(function.outputs)}) {{\n{lines}}}\n"


MLIR = _Mlir()


class _Writer:
    def __init__(self, printer: Printer) -> None:
        self._printer, self._numbers = printer, count()

    def block(self, body: Body, terminator: str) -> tuple[str, str]:
        """The text of its arguments, and of its ops."""
        names = {each: f"%{next(self._numbers)}" for each in body.inputs}
        written: dict[str, list[str]] = {}  # The results of each op, by its text, so that none is written twice.
        for op in in_order(body):
            text = self._op(op, [names[each] for each in op.operands])
            if text not in written:
                name = f"%{next(self._numbers)}"
                written[text] = [f"{name}#{index}" for index in range(len(op.types))] if len(op.types) > 1 else [name]
            names.update(zip(op.results, written[text], strict=True))
        lines = [f"{results_head(results)} = {text}" for text, results in written.items()]
        lines.append(f"{terminator} {', '.join(names[each] for each in body.outputs)} : {_types(body.outputs)}")
        arguments = ", ".join(f"{names[each]}: {spell(each.type)}" for each in body.inputs)
        return arguments, textwrap.indent("\n".join(lines), "  ") + "\n"

    def _op(self, op: Op, operands: Sequence[str]) -> str:
        types = [spell(each.type) for each in op.operands], list(map(spell, op.types))
        if op.source:
            regions = list(self._regions(op, f"{op.source.op.partition('.')[0].replace('chlo', 'stablehlo')}.return"))
            copy = self._printer.generic(native(op.source), (), operands, types, regions)
            return self._printer.module.parser.expand(copy)
        listed, (takes, gives) = ", ".join(operands), map(", ".join, types)
        signature = f"({takes}) -> {gives if len(op.types) == 1 else f'({gives})'}"
        if op.name in _GENERIC:
            name, attributes = _GENERIC[op.name](op)
            bodies = f" ({', '.join(self._regions(op, 'stablehlo.return'))})" if op.bodies else ""
            return f'"stablehlo.{name}"({listed}){f" <{{{attributes}}}>" * bool(attributes)}{bodies} : {signature}'
        if op.name in _CUSTOM:
            return "stablehlo." + _CUSTOM[op.name].format(listed, type=gives, signature=signature, **_fields(op))
        is_uniform = len({*types[0], *types[1]}) == 1 and op.name not in ("reshape", "dynamic_update_slice", "select")
        return f"stablehlo.{op.name} {listed} : {gives if is_uniform else signature}"

    def _regions(self, op: Op, terminator: str) -> Iterator[str]:
        for body in op.bodies:
            arguments, lines = self.block(body, terminator)
            yield f"{{\n{f'^bb0({arguments}):' + chr(10) if arguments else ''}{lines}}}"


def _types(tensors: Sequence[Tensor]) -> str:
    return ", ".join(spell(each.type) for each in tensors)


def _fields(op: Op) -> dict[str, Any]:
    """What the templates of `_CUSTOM` name."""
    attrs = op.attrs
    if op.name == "constant":
        return {"literal": to_literal(attrs["value"]) if Tensor(op).size else ""}
    if op.name == "slice":
        axes = zip(attrs["start_indices"], attrs["limit_indices"], attrs["strides"], strict=True)
        return {"ranges": ", ".join(f"{start}:{limit}{f':{step}' * (step != 1)}" for start, limit, step in axes)}
    if op.name == "matmul":
        rank = op.operands[0].ndim
        return {"batching": "batching_dims = [0] x [0], " * (rank == 3), "lhs": rank - 1, "rhs": rank - 2}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in attrs.items()}


_CUSTOM = {
    "constant": "constant dense<{literal}> : {type}",
    "iota": "iota dim = {iota_dimension} : {type}",
    "compare": "compare {comparison_direction}, {} : {signature}",
    "transpose": "transpose {}, dims = {permutation} : {signature}",
    "broadcast_in_dim": "broadcast_in_dim {}, dims = {broadcast_dimensions} : {signature}",
    "dynamic_broadcast_in_dim": "dynamic_broadcast_in_dim {}, dims = {broadcast_dimensions} : {signature}",
    "get_dimension_size": "get_dimension_size {}, dim = {dimension} : {signature}",
    "concatenate": "concatenate {}, dim = {dimension} : {signature}",
    "slice": "slice {} [{ranges}] : {signature}",
    "dynamic_slice": "dynamic_slice {}, sizes = {slice_sizes} : {signature}",
    "pad": "pad {}, low = {edge_padding_low}, high = {edge_padding_high}, interior = {interior_padding} : {signature}",
    "matmul": (
        "dot_general {}, {batching}contracting_dims = [{lhs}] x [{rhs}], precision = [HIGHEST, HIGHEST] : {signature}"
    ),
    "optimization_barrier": "optimization_barrier {} : {type}",
    "tuple": "tuple {} : {type}",
    "get_tuple_element": "get_tuple_element {}[{index}] : {signature}",
}


def _array(values: Sequence[int]) -> str:
    return f"array<i64: {', '.join(map(str, values))}>" if values else "array<i64>"


def _arrays(op: Op) -> tuple[str, str]:
    return op.name, ", ".join(f"{name} = {_array(values)}" for name, values in op.attrs.items())


def _take(op: Op) -> tuple[str, str]:
    row = op.operands[0].shape[1:]
    offsets = f"offset_dims = {list(range(1, 1 + len(row)))}, " * bool(row)
    numbers = f"#stablehlo.gather<{offsets}collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>"
    return "gather", f"dimension_numbers = {numbers}, slice_sizes = {_array([1, *row])}"


def _put(op: Op) -> tuple[str, str]:
    numbers = "inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1"
    return "scatter", f"scatter_dimension_numbers = #stablehlo.scatter<{numbers}>"


def _convolution(op: Op) -> tuple[str, str]:
    spatial = ", ".join(map(str, range(op.operands[0].ndim - 2)))
    numbers = f"#stablehlo.conv<[b, {spatial}, f]x[{spatial}, i, o]->[b, {spatial}, f]>"
    groups = "batch_group_count = 1 : i64, feature_group_count = 1 : i64"
    return "convolution", f"dimension_numbers = {numbers}, {groups}, {_arrays(op)[1]}"


_GENERIC: dict[str, Callable[[Op], tuple[str, str]]] = {
    **dict.fromkeys(("reduce", "reduce_window", "while"), _arrays),
    "sort": lambda op: ("sort", f"dimension = {op.attrs['dimension']} : i64, is_stable = true"),
    "take": _take,
    "put": _put,
    "convolution": _convolution,
}
