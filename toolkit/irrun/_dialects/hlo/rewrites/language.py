"""Write formulas as HLO."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any

from ...._formats.hlo.literals import spell_literal
from ...._formats.hlo.shapes import spell
from ...._formats.hlo.syntax import CALLEES
from ...._graph.model import Node, Region, map_attribute, native
from ...._graph.program import Program
from ...._graph.types import TensorType, TupleType, Type, leaves
from ...stablehlo.rewrites.language import Language, in_order
from ...stablehlo.rewrites.tensor import Body, Op, Tensor, only_if, packed, parameter, unpacked
from ..attributes import TRANSLATIONS
from ..executor import config_of

# They place an instruction among the others of its file. Splicing gives them to whatever takes its place.
_OF_THE_FILE = ("metadata", "sharding", "control-predecessors", "origin", "original_value")


class _Hlo(Language):
    def ops_named(self, name: str) -> list[str]:
        if name == "*":
            return ["hlo.*"]
        if name.startswith("custom_call."):
            return ["hlo.custom-call"]
        return [f"hlo.{opcode}" for opcode, (restated, _) in TRANSLATIONS.items() if restated == name]

    def restated(self, node: Node) -> tuple[str, Mapping[str, Any]]:
        opcode = node.op.removeprefix("hlo.")
        if opcode == "custom-call":
            return f"custom_call.{node.attrs.get('custom_call_target')}", config_of(node)
        if opcode not in TRANSLATIONS:
            return opcode.replace("-", "_"), node.attrs
        name, translate = TRANSLATIONS[opcode]
        return name, translate(node.attrs)

    def can_spell(self, program: Program, node: Node) -> bool:
        """A tuple that gives the program's results has been taken apart, and so has lost any nesting."""
        whole, shape = self.tuple_of(node), native(node).shape
        return not (whole and shape) or list(map(_depth, whole.items)) == [_depth(each.type) for each in shape.items]

    def can_copy(self, program: Program, node: Node) -> bool:
        """A bitcast hangs on layouts, and the parts of an asynchronous op must follow each other."""
        return node.op != "hlo.bitcast" and not node.op.endswith(("-start", "-update", "-done"))

    def tuple_of(self, node: Node) -> TupleType | None:
        if [value.name for value in node.outputs] != [node.name] and "#" in node.outputs[0].name:
            return TupleType(tuple(value.type for value in node.outputs))
        first = node.outputs[0].type
        return first if isinstance(first, TupleType) else None

    def text(self, function: Body, program: Program) -> str:
        writer = _Writer()
        writer.computation(function, "ENTRY main")
        return "\n\n".join(["HloModule rewritten", *writer.computations]) + "\n"


HLO = _Hlo()


def _depth(type: Type) -> int:
    return 1 + max(map(_depth, type.items), default=0) if isinstance(type, TupleType) else 0


class _Writer:
    def __init__(self) -> None:
        self.computations: list[str] = []
        self.numbers = count()

    def computation(self, body: Body, head: str = "") -> str:
        """Write it after those that it calls, and give its name."""
        outputs = body.outputs if len(body.outputs) == 1 else (packed(body.outputs),)
        lines = _Lines(self)
        names = {each: lines.add(each.type, f"parameter({index})") for index, each in enumerate(body.inputs)}
        for op in in_order(Body(body.inputs, outputs)):
            names.update(zip(op.results, lines.results(op, [names[each] for each in op.operands]), strict=True))
        head = head or f"body{next(self.numbers)}"
        self.computations.append(f"{head} {{\n{lines.text(names[outputs[0]])}}}")
        return head


class _Lines:
    """The instructions of one computation. None is written twice."""

    def __init__(self, writer: _Writer) -> None:
        self._writer = writer
        self._names: dict[str, str] = {}  # By the text after the name.

    def add(self, type: Type, call: str) -> str:
        return self._names.setdefault(f"{spell(type)} {call}", f"v{next(self._writer.numbers)}")

    def text(self, root: str) -> str:
        return "".join(f"  {'ROOT ' * (name == root)}{name} = {text}\n" for text, name in self._names.items())

    def results(self, op: Op, operands: list[str]) -> list[str]:
        """HLO has a tuple where StableHLO has several results, and in what a loop or a barrier takes."""
        if op.name == "constant":
            return [self._constant(Tensor(op))]
        if len(op.types) == 1:
            return [self.add(op.types[0], self._call(op, operands))]
        whole = TupleType(op.types)
        if op.name in ("while", "optimization_barrier"):
            operands = [self.add(whole, f"tuple({', '.join(operands)})")]
        name = self.add(whole, self._call(op, operands))
        return [self.add(type, f"get-tuple-element({name}), index={index}") for index, type in enumerate(op.types)]

    def _constant(self, x: Tensor) -> str:
        value = x.op.attrs["value"]
        name = self.add(TensorType(x.dtype, value.shape), f"constant({spell_literal(value)})")
        return name if value.shape == x.shape else self.add(x.type, f"broadcast({name}), dimensions={{}}")

    def _call(self, op: Op, operands: Sequence[str]) -> str:
        bodies = map(_on_a_tuple, op.bodies) if op.name == "while" else op.bodies
        callees = [self._writer.computation(body) for body in bodies]
        if op.source:
            opcode, attributes = native(op.source).opcode, _copied(op.source, callees)
        else:
            only_if(op.name != "dynamic_broadcast_in_dim")
            opcode, spelled = _SPELLINGS.get(op.name, (op.name.replace("_", "-"), lambda _: {}))
            keys = ("condition", "body") if op.name == "while" else ("to_apply",)
            attributes = {**spelled(op), **dict(zip(keys, callees, strict=False))}
        return f"{opcode}({', '.join(operands)})" + "".join(f", {key}={text}" for key, text in attributes.items())


def _on_a_tuple(body: Body) -> Body:
    whole = parameter(TupleType(tuple(each.type for each in body.inputs)))
    known = dict(zip(body.inputs, unpacked(whole), strict=True))
    for op in in_order(body):
        copy = Op(op.name, tuple(known[each] for each in op.operands), op.types, op.attrs, op.bodies, op.source)
        known.update(zip(op.results, copy.results, strict=True))
    return Body((whole,), tuple(known[each] for each in body.outputs))


def _copied(node: Node, callees: Sequence[str]) -> dict[str, str]:
    def callee(region: Region) -> str:
        return callees[region.index]

    texts = {key: each.text for key, each in native(node).attributes.items() if key not in _OF_THE_FILE}
    for key in texts.keys() & CALLEES:
        called = map_attribute(node.attrs[key], callee)
        texts[key] = called if isinstance(called, str) else _list(leaves(called))
    return texts


def _list(items: Iterable[Any]) -> str:
    return f"{{{','.join(map(str, items))}}}"


def _listed(key: str, attribute: str) -> Callable[[Op], Mapping[str, Any]]:
    return lambda op: {key: _list(op.attrs[attribute])}


def _dimension(op: Op) -> dict[str, str]:
    return {"dimensions": _list([op.attrs["dimension"]])}


def _slice(op: Op) -> dict[str, str]:
    axes = zip(op.attrs["start_indices"], op.attrs["limit_indices"], op.attrs["strides"], strict=True)
    return {"slice": _list(f"[{start}:{limit}{f':{step}' * (step != 1)}]" for start, limit, step in axes)}


def _pad(op: Op) -> dict[str, str]:
    axes = zip(op.attrs["edge_padding_low"], op.attrs["edge_padding_high"], strict=True)
    return {"padding": "x".join(f"{low}_{high}" for low, high in axes)}


def _window(**fields: Sequence[int]) -> str:
    return "{" + " ".join(f"{key}={'x'.join(map(str, values))}" for key, values in fields.items() if values) + "}"


def _reduce_window(op: Op) -> dict[str, str]:
    return {"window": _window(size=op.attrs["window_dimensions"], stride=op.attrs["window_strides"])}


def _convolution(op: Op) -> dict[str, str]:
    size = op.operands[1].shape[:-2]
    spatial = "".join(map(str, range(len(size))))
    window = _window(size=size, stride=op.attrs["window_strides"], rhs_dilate=op.attrs["rhs_dilation"])
    return {"window": window, "dim_labels": f"b{spatial}f_{spatial}io->b{spatial}f"}


def _matmul(op: Op) -> dict[str, str]:
    rank = op.operands[0].ndim
    return {
        **({"lhs_batch_dims": "{0}", "rhs_batch_dims": "{0}"} if rank == 3 else {}),
        "lhs_contracting_dims": _list([rank - 1]),
        "rhs_contracting_dims": _list([rank - 2]),
        "operand_precision": "{highest,highest}",
    }


def _take(op: Op) -> dict[str, str]:
    row = op.operands[0].shape[1:]
    return {
        "offset_dims": _list(range(1, 1 + len(row))),
        "collapsed_slice_dims": "{0}",
        "start_index_map": "{0}",
        "index_vector_dim": "1",
        "slice_sizes": _list([1, *row]),
    }


def _put(op: Op) -> dict[str, str]:
    return {
        "update_window_dims": "{}",
        "inserted_window_dims": "{0}",
        "scatter_dims_to_operand_dims": "{0}",
        "index_vector_dim": "1",
    }


# The opcode and the attributes of each op that differs from StableHLO's in more than its dashes.
_SPELLINGS: dict[str, tuple[str, Callable[[Op], Mapping[str, Any]]]] = {
    "iota": ("iota", lambda op: op.attrs),
    "get_tuple_element": ("get-tuple-element", lambda op: op.attrs),
    "compare": ("compare", lambda op: {"direction": op.attrs["comparison_direction"]}),
    "transpose": ("transpose", _listed("dimensions", "permutation")),
    "broadcast_in_dim": ("broadcast", _listed("dimensions", "broadcast_dimensions")),
    "dynamic_slice": ("dynamic-slice", _listed("dynamic_slice_sizes", "slice_sizes")),
    "reduce": ("reduce", _listed("dimensions", "dimensions")),
    "concatenate": ("concatenate", _dimension),
    "sort": ("sort", lambda op: {**_dimension(op), "is_stable": "true"}),
    "optimization_barrier": ("opt-barrier", lambda _: {}),
    "slice": ("slice", _slice),
    "pad": ("pad", _pad),
    "reduce_window": ("reduce-window", _reduce_window),
    "convolution": ("convolution", _convolution),
    "matmul": ("dot", _matmul),
    "take": ("gather", _take),
    "put": ("scatter", _put),
}
