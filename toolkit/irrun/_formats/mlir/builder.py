"""From the tree of a module to the graph of one of its functions, and of those that it calls."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from ..._graph.constant import Constant
from ..._graph.model import ABSENT, Function, Node, Origin, Value
from ..._graph.types import TensorType, dtype_named, flattened
from ..._support.limits import MAX_NESTING
from ..source import Names, Partial, Renamed, listed
from . import torch_values, verify
from .jax_origins import JaxOrigins
from .module import Definition, Module
from .parser import Resource, integers
from .tree import UNKNOWN, Argument, Attribute, Block, Op, Signature, Spelled, Use

_TERMINATOR = re.compile(r".*(?:return|return_v\d|yield|terminator|\.condition|\.yield\.\w+)")
_CALLEES = {
    "call": "callee",
    "composite": "decomposition",
    "custom_call": "called_computations",
    "run_parallel": "programs",
}

Scope = ChainMap[str, Value]

_CONSTANTS = frozenset(
    ("stablehlo.constant", "mhlo.constant", "chlo.constant", "arith.constant", "util.unfoldable_constant")
)
_RANDOM = re.compile(
    r"(?:stablehlo|mhlo)\.rng|onnx\.(?:Random\w+|Bernoulli|Multinomial)"
    r"|torch\.(?:valsem\.)?aten\.(?:rand|bernoulli|uniform|normal|multinomial|exponential|poisson).*"
)
_HLO = ("stablehlo.", "chlo.", "mhlo.", "check.", "interpreter.")
_LONGEST_CODE = 200

_LONGEST_LIST = 1 << 16
# These were `dense<...>` tensors until 2024. `padding`, `replica_groups` and a few others still are.
_ARRAYS = frozenset(
    """base_dilations broadcast_dimensions broadcast_sizes dimensions edge_padding_high edge_padding_low fft_length
    interior_padding known_expanding_dimensions known_nonexpanding_dimensions lhs_dilation limit_indices permutation
    rhs_dilation slice_sizes start_indices strides window_dilations window_dimensions window_reversal
    window_strides""".split()  # noqa: SIM905
)

_ONNX_PREFIX = "torch.onnx."
_UNINITIALISED = ("torch.aten.empty", "torch.aten.new_empty")


@dataclass(eq=False)
class Body:
    """What a `Function` was read from. `whole` is that function: any other that carries this has been edited."""

    definition: Definition  # For a region, the function that it is in.
    is_region: bool
    terminator: Op | None
    blocks: Sequence[Block]
    whole: Function | None = None


@dataclass
class _Unit:
    """The state of the function being built."""

    definition: Definition
    prefix: str
    reserved: set[str]  # Names of its top level, which a region must leave to it even where it comes first.
    undefined: dict[str, Value] = field(default_factory=dict)


class Builder:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.types: dict[str, Spelled] = {}  # Each value's, by its name in the graph.
        self.notes: list[str] = []
        self.functions: dict[Definition, Function | None] = {}  # None while one is being built.
        self._guessed: set[str] = set()
        self._unique = Names().fresh
        self._heights: dict[Function, int] = {}
        self._depth = 0
        self._origins = JaxOrigins(module, module.jax_call is not None)

    def function(self, definition: Definition, prefix: str = "") -> Function:
        top = {name for block in definition.blocks for op in block.ops for name in op.results}
        unit = _Unit(definition, prefix, top | {name.removesuffix("#0") for name in top})
        self.functions[definition] = None
        function = self._body(unit, definition.name, definition.blocks, ChainMap(), definition.op, is_region=False)
        self.functions[definition] = function
        return function

    def _body(
        self, unit: _Unit, name: str, blocks: Sequence[Block], outer: Scope, holder: Op | None, *, is_region: bool
    ) -> Function:
        self._depth += 1
        scope = outer.new_child()
        arguments = [each for each in blocks[0].arguments if each.name] if blocks else []
        if holder and holder.form == "loose":
            arguments = list({each.name: each for each in arguments if each.name not in outer}.values())
        inputs = [self._define(unit, scope, each.name, each.type, is_region) for each in arguments]
        if self.module.jax_call and not (is_region or unit.prefix):
            inputs = [self._named(scope, *pair) for pair in zip(inputs, arguments, strict=True)]
        last = blocks[-1].ops[-1] if blocks and blocks[-1].ops else None
        terminator = (
            last if last and not last.results and not last.regions and _TERMINATOR.fullmatch(last.name) else None
        )
        nodes = []
        for block in blocks:
            if block is not blocks[0]:
                nodes.append(self._block_start(unit, scope, block, is_region))
            nodes += [self._node(unit, scope, op, is_region) for op in block.ops if op is not terminator]
        if terminator:
            outputs, problems, _ = self._operands(unit, scope, terminator)
            signature = None if is_region or holder is None else holder.get("function_type")
            if isinstance(signature, Signature) and terminator.name in ("func.return", "util.return"):
                problems += verify.returned(name, self._trusted(outputs), signature.results)
            self._blame(nodes, outputs, problems, terminator)
        else:
            outputs = () if is_region else _unused(nodes)
            if holder and holder.name == "func.func" and holder.form != "cut" and len(blocks) == 1:
                self.notes.append(f"@{name} has no return, so the values that nothing uses are its results.")
        if not is_region:
            inputs += unit.undefined.values()
        if "torch" in self.module.parser.dialects:
            inputs = torch_values.with_symbols(inputs, nodes)
            nodes = torch_values.with_effects(inputs, nodes, outputs, self.types)
        body = Body(unit.definition, is_region, terminator, blocks)
        function = body.whole = Function(name, tuple(inputs), tuple(nodes), tuple(outputs), body)
        self._depth -= 1
        self._heights[function] = 1 + max((self._heights[r] for node in nodes for r in node.regions), default=0)
        if not is_region and unit.undefined:
            became = f"{listed(list(unit.undefined))} became input(s)."
            undefined = f"@{name} uses values that it does not define: {became}"
            self.notes.append(undefined if holder else Partial(f"This is an excerpt: {became}"))
        elif holder is None and terminator is None and outputs:
            self.notes.append(Partial("This is an excerpt: the values that nothing uses are its results."))
        return function

    def _named(self, scope: Scope, value: Value, argument: Argument) -> Value:
        """An input of a JAX function under its path in the arguments, which its location has."""
        if path := self.module.locations.resolve(argument.location).name:
            value = scope.maps[0][argument.name] = Value(Renamed.of(self._unique(path), argument.name), value.type)
            self.types[value.name] = argument.type
        return value

    def _block_start(self, unit: _Unit, scope: Scope, block: Block, is_region: bool) -> Node:
        outputs = tuple(self._define(unit, scope, each.name, each.type, is_region) for each in block.arguments)
        refusal = "irrun does not run branches between blocks."
        return Node("builtin.block", self._unique(unit.prefix + block.label), (), outputs, refusal=refusal)

    def _node(self, unit: _Unit, scope: Scope, op: Op, is_region: bool) -> Node:
        inputs, problems, refusal = self._operands(unit, scope, op)
        name, attrs, opset = transcribe(self.module, op, unit.definition.op)
        self._limit_nesting(op, 1 if op.regions else 0)
        regions = [
            self._body(unit, f"region {index}", blocks, scope, op, is_region=True)
            for index, blocks in enumerate(op.regions)
        ]
        kind = op.name.partition(".")[2]
        if kind in _CALLEES:
            callees = op.get(_CALLEES[kind], op.symbols[:1] if kind == "call" else ())
            symbols = list(flattened([callees]))
            for symbol in dict.fromkeys(symbols) if kind == "run_parallel" else symbols:
                callee = self._callee(unit, op, str(symbol), problems)
                if isinstance(callee, str):
                    refusal = refusal or callee
                else:
                    regions.append(callee)
        outputs = self._results(unit, scope, op, inputs, problems, is_region)
        if op.form == "cut":
            refusal = "The text ends inside this op."
        elif op.form == "loose" and kind != "call" and not op.name.startswith("sdy."):
            refusal = refusal or f"It has no kernel for {op.name} in this syntax. The program can still be drawn."
        unstable, role = nature_of(name)
        node = Node(
            name,
            self._node_name(unit, op, outputs, is_region) or self._unique(unit.prefix + name.rpartition(".")[2]),
            inputs,
            outputs,
            attrs,
            tuple(regions),
            unstable=unstable,
            role=role,
            origin=self._origins.completed(origin_of(self.module, op), op, unit.definition),
            refusal=refusal,
            opset=opset,
            _native=op,
        )
        if op.form in ("custom", "generic") and not refusal:
            problems += verify.problems(node)
        return replace(node, problems=tuple(problems)) if problems else node

    def _operands(self, unit: _Unit, scope: Scope, op: Op) -> tuple[tuple[Value, ...], list[str], str]:
        """With what is wrong about them, and why the op cannot run on them."""
        problems, refusal = [], ""
        uses, types = op.operands, op.operand_types
        if op.form == "loose" and (op.regions or unit.definition.op):  # The rest are names that it introduces.
            uses = [use for use in uses if _find(scope, use) or use.name in unit.undefined]
        if types is not None and len(types) != len(uses):
            problems.append(f"It has {len(uses)} operand(s), but types for {len(types)}.")
            types = None
        values = []
        for index, use in enumerate(uses):
            value, type = _find(scope, use) or unit.undefined.get(use.name), types[index] if types else UNKNOWN
            if value is None and (unit.prefix or use.name in unit.reserved or f"{use.name}#0" in unit.reserved):
                value, refusal = ABSENT, f"Nothing defines {use.name} before this use."
                problems += [refusal] * (len(unit.definition.blocks) == 1)
            elif value is None:
                value = unit.undefined[use.name] = self._define(unit, ChainMap(), use.name, type, False)
                problems += [f"Nothing defines {use.name}."] * (unit.definition.op is not None)
            elif type is not UNKNOWN and value.name not in self._guessed and not verify.same(value.type, type.type):
                problems.append(f"It takes {use.name} as {type.text}, but that is {self.types[value.name].text}.")
            values.append(value)
        return tuple(values), problems, refusal

    def _results(
        self, unit: _Unit, scope: Scope, op: Op, inputs: Sequence[Value], problems: list[str], is_region: bool
    ) -> tuple[Value, ...]:
        names, types = list(op.results), list(op.result_types)
        is_guess = op.form in ("guessed", "loose", "cut")
        if not is_guess and not names:  # Results need not be named.
            names = [f"%unnamed{op.start}.{index}" for index in range(len(types))]
        elif not is_guess and len(names) != len(types):
            problems.append(f"It names {len(names)} result(s), but has types for {len(types)}.")
        if is_guess and not op.regions and not op.name.startswith(("arith.", "math.", "sdy.", "complex.")):
            operands = {self.types[value.name] for value in inputs if value.name}
            has_arrow = self.module.source.text.find("->", op.start, op.end) >= 0
            types = [UNKNOWN if type in operands and not has_arrow else type for type in types]  # As in `memref.load`.
        types += [UNKNOWN] * (len(names) - len(types))
        problems += [f"It defines {name} again." for name in op.results for each in scope.maps if name in each]
        pairs = zip(names, types, strict=False)
        outputs = tuple(self._define(unit, scope, name, type, is_region) for name, type in pairs)
        if is_guess:
            self._guessed.update(value.name for value in outputs)
        return outputs

    def _define(self, unit: _Unit, scope: Scope, name: str, type: Spelled, is_region: bool) -> Value:
        value = scope.maps[0][name] = Value(
            self._unique(unit.prefix + name, is_region and name in unit.reserved), type.type
        )
        self.types[value.name] = type
        if type is UNKNOWN:
            self._guessed.add(value.name)
        return value

    def _node_name(self, unit: _Unit, op: Op, outputs: Sequence[Value], is_region: bool) -> str:
        """The op of `%3#0` and `%3#1` is `%3`, which a value in another region may be too."""
        if op.results and op.results[0].endswith("#0"):
            name = op.results[0].removesuffix("#0")
            return self._unique(unit.prefix + name, is_region and name in unit.reserved)
        return outputs[0].name if outputs else ""

    def _callee(self, unit: _Unit, op: Op, symbol: str, problems: list[str]) -> Function | str:
        """The function, or why there is none to run."""
        definition = self.module.callee(unit.definition, symbol)
        if definition is None:
            if symbol not in self.module.declared and unit.definition.op and not op.name.endswith("custom_call"):
                problems.append(f"It calls @{symbol}, which the text does not have.")
            return f"The text does not hold the body of @{symbol}."
        if definition not in self.functions:
            self._limit_nesting(op, 1)
            self.function(definition, f"@{symbol}/")
        function = self.functions[definition]
        if function is None:
            return f"@{symbol} calls itself, and irrun does not run recursion."
        self._limit_nesting(op, self._heights[function])
        return function

    def _limit_nesting(self, op: Op, more: int) -> None:
        if self._depth + more > MAX_NESTING:
            self.module.parser.refuse(f"regions and calls nest deeper than irrun's limit of {MAX_NESTING}", op.start)

    def _trusted(self, values: Sequence[Value]) -> list[Spelled | None]:
        return [None if not value.name or value.name in self._guessed else self.types[value.name] for value in values]

    def _blame(self, nodes: list[Node], outputs: Sequence[Value], problems: Sequence[Any], terminator: Op) -> None:
        """A terminator is no node, so its problems go to the node that makes the value, or else the last one."""
        if not problems:
            return
        producers = {value.name: position for position, node in enumerate(nodes) for value in node.outputs}
        line = self.module.source.line_at(terminator.start)
        for problem in problems:
            index, text = (
                problem if isinstance(problem, tuple) else (None, f"In line {line}, {terminator.name}: {problem}")
            )
            position = len(nodes) - 1 if index is None else producers.get(outputs[index].name, -1)
            if position < 0:
                self.notes.append(text)
            else:
                nodes[position] = replace(nodes[position], problems=(*nodes[position].problems, text))


def _find(scope: Scope, use: Use) -> Value | None:
    """`%0` and `%0#0` are the same value."""
    for names in scope.maps:
        if found := names.get(use.name):
            return found
    return scope.get(use.name.removesuffix("#0") if "#" in use.name else f"{use.name}#0")


def _unused(nodes: Sequence[Node]) -> tuple[Value, ...]:
    """The results of a function that has no return."""
    used = {value.name for node in nodes for value in node.reads}
    computed = [node for node in nodes if node.role != "constant"] or nodes
    return tuple(value for node in computed for value in node.outputs if value.name not in used)


def transcribe(module: Module, op: Op, function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The op's name, attributes and ONNX opset."""
    resources = module.parser.resources
    attrs = {
        name: value.constant(resources) if isinstance(value, Resource) else value
        for name, (value, _) in op.attrs.items()
    }
    if op.name.startswith(_HLO):
        return op.name, _flattened(attrs), None
    if op.name == "sdy.manual_computation":
        attrs["mesh"] = module.mesh_in(f"{attrs.get('in_shardings')} {attrs.get('out_shardings')}")
    if op.name == "torch.operator":
        return _torch_operator(op, attrs, function)
    if op.name in ("torch.vtensor.literal", "torch.tensor.literal"):
        return op.name, _with_declared_sign(op, attrs), None
    if op.name in _CONSTANTS and isinstance(number := op.get("value"), int | float) and op.result_types:
        attrs["value"] = _scalar(number, op.result_types[0])
    return op.name, attrs, None


def origin_of(module: Module, op: Op) -> Origin:
    source, scope = module.source, ""
    if op.location:
        place = module.locations.resolve(op.location)
        scope = place.module
        if place.file:
            return Origin(scope, file=place.file, line=place.line)
    code = source.text[op.start : min(op.end, op.start + _LONGEST_CODE)]
    first = code.partition("\n")[0]
    code = first if op.end <= op.start + len(first) else f"{first} ..."
    return Origin(scope, file=source.file, line=source.line_at(op.start), code=code)


@lru_cache(maxsize=4096)
def nature_of(op: str) -> tuple[Any, Any]:
    """A node's `unstable` and `role`."""
    unstable = "random" if _RANDOM.fullmatch(op) else "uninitialised" if op.startswith(_UNINITIALISED) else None
    if op in _CONSTANTS or op.startswith("torch.constant.") or op in ("onnx.Constant", "torch.vtensor.literal"):
        return unstable, "constant"
    return unstable, "wrapper" if op.partition(".")[2] == "call" else "op"


def _scalar(value: float, type: Spelled) -> Any:
    if not isinstance(type.type, TensorType) or type.type.shape:
        return value
    wide = np.array(value % (1 << 64), np.uint64) if isinstance(value, int) else np.array(value)
    return Constant.of(wide.astype(dtype_named(type.type.dtype)))


def _flattened(attrs: dict[str, Any]) -> dict[str, Any]:
    """Structs of dimension numbers give their fields, and lists written as tensors become tuples."""
    flat = {}
    for name, value in attrs.items():
        if name.endswith("dimension_numbers") and isinstance(value, dict):
            flat.update(value)
        else:
            flat[name] = _as_list(value) if name != "value" else value
    return flat


def upgrades(op: Op) -> dict[str, Attribute]:
    """Today's form of each attribute that is in the older syntax. MHLO has kept that."""
    if op.name.startswith("mhlo."):
        return {}
    found = {}
    for name in _ARRAYS.intersection(op.attrs):
        constant = op.attrs[name].value
        if (values := _as_list(constant)) is not constant and len(constant.type.shape) <= 1:
            values = values if isinstance(values, tuple) else (values,)
            found[name] = integers(values, "i1" if constant.type.dtype == "bool" else "i64")
    return found


def _as_list(value: Any) -> Any:
    if not isinstance(value, Constant) or value.missing or not value.type.dtype.startswith(("int", "uint", "bool")):
        return value
    if math.prod(size or 1 for size in value.type.shape if isinstance(size, int)) > _LONGEST_LIST:
        return value
    return _tuples(value.array.tolist())


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _torch_operator(op: Op, attrs: dict[str, Any], function: Op | None) -> tuple[str, dict[str, Any], int | None]:
    """The name, attributes and opset of the node for a `torch.operator`."""
    name = attrs.pop("name", None)
    if not isinstance(name, str):
        return op.name, attrs, None
    if not name.startswith("onnx."):
        return name, attrs, None
    opset = attrs.get("torch.onnx_meta.version") or (function and function.get("torch.onnx_meta.opset_version"))
    attrs = {key.removeprefix(_ONNX_PREFIX): value for key, value in attrs.items() if key.startswith(_ONNX_PREFIX)}
    if name == "onnx.Constant":
        attrs = _with_declared_sign(op, attrs)
    return name, attrs, opset if isinstance(opset, int) else None


def _with_declared_sign(op: Op, attrs: dict[str, Any]) -> dict[str, Any]:
    """A constant of `ui8` may hold a signless `tensor<4xi8>`, which is read as signed."""
    value, dtype = attrs.get("value"), getattr(op.result_types[0].type, "dtype", None) if op.result_types else None
    if not isinstance(value, Constant) or dtype != f"u{value.type.dtype}":
        return attrs
    decode = None if value.missing else lambda: value.array.view(dtype_named(dtype))
    return {**attrs, "value": Constant(TensorType(dtype, value.type.shape), decode, str(op.start))}
