"""From the tree of a module to the graph of one of its functions, and of those that it calls."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ..._graph.constant import Constant, is_missing
from ..._graph.model import ABSENT, Function, Node, Operand, Origin, Value, read_node, read_value
from ..._graph.types import OpaqueType, TensorType, Type, dtype_named, flattened
from ..._support.limits import MAX_NESTING
from ..source import Names, Partial, Renamed, listed
from . import branches, clauses, torch_values, verify
from .jax_origins import JaxOrigins
from .linking import BUFFER_VIEW, DISPATCHES, LOADS, Links
from .module import Definition, Module
from .parser import integers
from .tensors import Resource
from .tree import INFERRED, UNKNOWN, Argument, Attribute, Block, Op, Scope, Signature, Spelled

_TERMINATOR = re.compile(r".*(?:return|return_v\d|yield|terminator|\.condition|\.yield\.\w+)")
_is_terminator = lru_cache(maxsize=4096)(_TERMINATOR.fullmatch)
_CALLEES = {
    "call": "callee",
    "composite": "decomposition",
    "custom_call": "called_computations",
    "run_parallel": "programs",
}

_CONSTANTS = frozenset(
    (
        *("stablehlo.constant", "mhlo.constant", "chlo.constant", "arith.constant", "util.unfoldable_constant"),
        *("flow.tensor.constant", "tosa.const", "tosa.const_shape"),
    )
)
_RANDOM = re.compile(
    r"(?:stablehlo|mhlo)\.rng|onnx\.(?:Random\w+|Bernoulli|Multinomial)"
    r"|torch\.(?:valsem\.)?aten\.(?:rand|bernoulli|uniform|normal|multinomial|exponential|poisson).*"
)
_HLO = ("stablehlo.", "chlo.", "mhlo.", "check.", "interpreter.")
_LINKED = ("flow.dispatch", *LOADS)
_ROOM_IN_BLOCKS = 16  # Levels of nesting that are left for the regions and calls in a function's blocks.
_LONGEST_CODE = 200
_GUESSES = frozenset(("guessed", "loose", "cut"))

_LONGEST_LIST = 1 << 16
# These were `dense<...>` tensors until 2024. `padding`, `replica_groups` and a few others still are.
_ARRAYS = frozenset(
    """base_dilations broadcast_dimensions broadcast_sizes dimensions edge_padding_high edge_padding_low fft_length
    interior_padding known_expanding_dimensions known_nonexpanding_dimensions lhs_dilation limit_indices permutation
    rhs_dilation slice_sizes start_indices strides window_dilations window_dimensions window_reversal
    window_strides""".split()  # noqa: SIM905
)

_ONNX_PREFIX = "torch.onnx."
_UNINITIALISED = ("torch.aten.empty", "torch.aten.new_empty", "tensor.empty", "flow.tensor.empty")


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
    origin: Callable[[Op], Origin]
    meanings: dict[int, _Meaning]
    undefined: dict[str, Value] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)  # Other names for a dispatch's arguments, with sizes tied on.

    @cached_property
    def _top(self) -> set[str]:
        return {name for block in self.definition.blocks for op in block.ops for name in op.results}

    def reserves(self, name: str) -> bool:
        """Whether it is a name of the top level, which a region must leave to that even where it comes first."""
        return name in self._top or f"{name}#0" in self._top


@dataclass(slots=True)
class _Meaning:
    """What the nodes of an op and of its repeats have in common."""

    name: str
    attrs: dict[str, Any]
    opset: int | None
    unstable: Any
    role: Any
    has_tensors: bool  # Each node has its own.
    callees: list[str]
    refusal: str
    types: list[Type] | None  # Those of its operands, as it declares them.
    result: Spelled | None  # Its type, where it has one result and its text alone tells that.
    is_verified: bool = False  # It has been seen to have no problems, with operands of those types.


class Builder:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.types: dict[str, Spelled] = {}  # Each value's, by its name in the graph.
        self.notes: list[str] = []
        self.functions: dict[Definition, Function | None] = {}  # None while one is being built.
        self._guessed: set[str] = set()
        self._names = Names(self.types)
        self._unique = self._names.fresh
        self._heights: dict[Function, int] = {}
        self._depth = 0
        self._links = Links(module)
        self._origins = JaxOrigins(module, module.jax_call is not None)
        self._meanings: dict[str, dict[int, _Meaning]] = {}  # By ONNX opset, and then by the `id` of the `attrs`.
        self.has_missing = False

    def function(self, definition: Definition, prefix: str = "") -> Function:
        opset = definition.op and definition.op.get("torch.onnx_meta.opset_version")
        origin = partial(_origin, self.module, self._origins, definition)
        unit = _Unit(definition, prefix, origin, self._meanings.setdefault(repr(opset), {}))
        self.functions[definition] = None
        function = self._body(unit, definition.name, list(definition.blocks), None, definition.op, is_region=False)
        self.functions[definition] = function
        return function

    def _body(
        self,
        unit: _Unit,
        name: str,
        blocks: Sequence[Block],
        outer: Scope[Value] | None,
        holder: Op | None,
        *,
        is_region: bool,
        bound: Sequence[Value] = (),
    ) -> Function:
        """`bound` are the operands that its arguments start as, where the text gives those no types."""
        self._depth += 1
        scope = Scope(outer)
        if holder and holder.name == "flow.dispatch.workgroups":  # Another may have had the same names.
            unit.tied.clear()
        arguments = [each for each in blocks[0].arguments if each.name] if blocks else []
        if holder and holder.form == "loose":
            arguments = list({each.name: each for each in arguments if not scope[each.name]}.values())
        types = [self._argument_type(unit, each, bound[at : at + 1], is_region) for at, each in enumerate(arguments)]
        inputs = [self._define(unit, scope, x.name, type, is_region) for x, type in zip(arguments, types, strict=True)]
        if self.module.jax_call and not (is_region or unit.prefix):
            inputs = [self._named(scope, *pair) for pair in zip(inputs, arguments, strict=True)]
        last = blocks[-1].ops[-1] if blocks and blocks[-1].ops else None
        terminator = last if last and not last.results and not last.regions and _is_terminator(last.name) else None
        nodes = []
        owned = branches.owned(blocks, _is_terminator, MAX_NESTING - self._depth - _ROOM_IN_BLOCKS)
        for block in () if owned else blocks:
            if block is not blocks[0]:
                nodes.append(self._block_start(unit, scope, block, is_region))
            nodes += [self._node(unit, scope, op, is_region) for op in block.ops if op is not terminator]
        if owned:
            nodes = self._block(unit, scope, blocks[0], owned, is_region)
            terminator = branches.first_return(blocks)
            returned = (terminator and terminator.operand_types) or ()
            outputs = tuple(self._define(unit, scope, f"%result{at}", x, is_region) for at, x in enumerate(returned))
            nodes[-1] = replace(nodes[-1], outputs=outputs, attrs={**nodes[-1].attrs, "is_outermost": True})
        elif holder and holder.name == "util.initializer" and not is_region:
            outputs = tuple(node.inputs[0] for node in nodes if node.op == "util.global.store" and node.inputs)
        elif written := [each.name for each, type in zip(arguments, types, strict=True) if _is_written(type)]:
            outputs = tuple(scope[name] or ABSENT for name in written)
        elif terminator:
            outputs, problems, _ = self._operands(unit, scope, terminator)
            signature = None if is_region or holder is None else holder.get("function_type")
            if isinstance(signature, Signature) and terminator.name in ("func.return", "util.return"):
                problems += verify.returned(name, self._trusted(outputs), signature.results)
            if problems:
                self._blame(nodes, outputs, problems, terminator)
        else:
            outputs = () if is_region else _unused(nodes)
            if holder and holder.name == "func.func" and holder.form != "cut" and len(blocks) == 1:
                self.notes.append(f"@{name} has no return, so the values that nothing uses are its results.")
        if not is_region:
            inputs += unit.undefined.values()
        if self.module.has_dialect("torch"):
            inputs = torch_values.with_symbols(inputs, nodes)
            nodes = torch_values.with_effects(inputs, nodes, outputs, self.types)
        body = Body(unit.definition, is_region, terminator, blocks)
        function = body.whole = Function(name, tuple(inputs), tuple(nodes), tuple(outputs), body)
        self._depth -= 1
        self._heights[function] = 1 + max([0, *[self._heights[each] for node in nodes for each in node.regions]])
        if not is_region and unit.undefined:
            became = f"{listed(list(unit.undefined))} became input(s)."
            undefined = f"@{name} uses values that it does not define: {became}"
            self.notes.append(undefined if holder else Partial(f"This is an excerpt: {became}"))
        elif holder is None and terminator is None and outputs:
            self.notes.append(Partial("This is an excerpt: the values that nothing uses are its results."))
        return function

    def _argument_type(self, unit: _Unit, argument: Argument, bound: Sequence[Value], is_region: bool) -> Spelled:
        if argument.type is INFERRED:
            return self.types.get(bound[0].name, UNKNOWN) if bound else UNKNOWN
        is_view = argument.type.text == BUFFER_VIEW and not is_region
        tensor = self._links.imported(unit.definition, argument.name) if is_view else None
        return Spelled(BUFFER_VIEW, tensor.type) if tensor else argument.type

    def _block(
        self, unit: _Unit, scope: Scope[Value], block: Block, owned: Mapping[Block, Sequence[Block]], is_region: bool
    ) -> list[Node]:
        """Its nodes. The last is its terminator, whose regions are the blocks that can be reached only through it."""
        nodes = [self._node(unit, scope, op, is_region) for op in block.ops]
        regions = []
        self._depth += 1
        for each in owned[block]:
            inner = Scope(scope)
            inputs = tuple(self._define(unit, inner, x.name, x.type, True) for x in each.arguments)
            own = self._block(unit, inner, each, owned, True)
            body = Body(unit.definition, True, None, [each])
            body.whole = Function(each.label, inputs, tuple(own), own[-1].outputs, body)
            self._heights[body.whole] = 1 + max([0, *(self._heights[x] for node in own for x in node.regions)])
            regions.append(body.whole)
        self._depth -= 1
        last, name = nodes[-1], self._unique(f"{unit.prefix}{block.label or '^bb0'}.exit")
        op = last.op if last.op in branches.BRANCHES else "cf.return"
        exit = Value(name, OpaqueType("!cf.exit"))
        return [*nodes[:-1], replace(last, op=op, outputs=(exit,), regions=tuple(regions))]

    def _named(self, scope: Scope[Value], value: Value, argument: Argument) -> Value:
        """An input of a JAX function under its path in the arguments, which its location has."""
        if path := self.module.locations.resolve(argument.location).name:
            value = scope[argument.name] = Value(Renamed.of(self._unique(path), argument.name), value.type)
            self.types[value.name] = argument.type
        return value

    def _block_start(self, unit: _Unit, scope: Scope[Value], block: Block, is_region: bool) -> Node:
        outputs = tuple(self._define(unit, scope, each.name, each.type, is_region) for each in block.arguments)
        refusal = "irrun does not run branches between blocks."
        return Node("builtin.block", self._unique(unit.prefix + block.label), (), outputs, refusal=refusal)

    def _node(self, unit: _Unit, scope: Scope[Value], op: Op, is_region: bool) -> Node:
        first = op.template.first if op.template else op
        meaning = unit.meanings.get(id(first.attrs)) or self._meaning(unit, first)
        values, types = [], []
        for name in op.operands:
            if value := scope[name]:
                values.append(value)
                types.append(value.type)
        inputs = tuple(values)
        is_as_declared = len(inputs) == len(op.operands) and meaning.types in (types, None)
        problems: list[str] = []
        refusal = ""
        if not is_as_declared:
            inputs, problems, refusal = self._operands(unit, scope, op)
        regions: tuple[Function, ...] = ()
        attrs, role = meaning.attrs, meaning.role
        if meaning.has_tensors:
            attrs = transcribe(self.module, op, unit.definition.op)[1] if op.template else attrs
        if op.regions or meaning.callees:
            bound = _among(inputs, attrs.get("bound", ()))
            regions, lacking = self._regions(unit, scope, op, meaning.callees, problems, bound)
            refusal = refusal or lacking
        elif "symbol" in attrs and op.name in _LINKED:
            attrs, regions, lacking = self._linked(op, attrs)
            refusal, role = refusal or lacking, "constant" if "value" in attrs else role
        if op.name in DISPATCHES and regions:
            types_taken = (self.types[value.name] for value in regions[0].inputs)
            attrs = {**attrs, "written": tuple(at for at, each in enumerate(types_taken) if _is_written(each))}
        if meaning.has_tensors or role == "constant":
            self.has_missing = self.has_missing or any(map(is_missing, attrs.values()))
        outputs: tuple[Value, ...]
        if is_store(op):
            outputs, lacking = self._stored(unit, scope, op, inputs, is_region)
            refusal = refusal or lacking
        elif meaning.result and (name := op.results[0]) not in scope and not (is_region and scope[name]):
            outputs = (self._define(unit, scope, name, meaning.result, is_region),)
        else:
            outputs = self._results(unit, scope, op, inputs, regions, problems, is_region)
        if op.name == "flow.dispatch.tie_shape":
            unit.tied.update(zip(op.results, op.operands, strict=False))
        if op.form in _GUESSES:
            self._guessed.update([value.name for value in outputs])
        node = read_node(
            meaning.name,
            outputs[0].name if len(op.results) == 1 else self._node_name(unit, op, outputs, is_region, meaning.name),
            inputs,
            outputs,
            attrs,
            regions,
            meaning.unstable,
            role,
            unit.origin(op) if self.module.jax_call else unit.origin,  # The files of a live function may yet change.
            (),
            meaning.refusal if op.form == "cut" else refusal or meaning.refusal,
            meaning.opset,
            op,
        )
        if not (meaning.is_verified and is_as_declared) and op.form in ("custom", "generic") and not refusal:
            problems += verify.problems(node)
            meaning.is_verified |= is_as_declared and meaning.types is not None and not (problems or op.regions)
        return replace(node, problems=tuple(problems)) if problems else node

    def _meaning(self, unit: _Unit, op: Op) -> _Meaning:
        name, attrs, opset = transcribe(self.module, op, unit.definition.op)
        kind, callees, refusal = op.name.partition(".")[2], [], ""
        if kind in _CALLEES:
            symbols = list(flattened([op.get(_CALLEES[kind], op.symbols[:1] if kind == "call" else ())]))
            callees = list(map(str, dict.fromkeys(symbols) if kind == "run_parallel" else symbols))
        if op.form == "cut":
            refusal = "The text ends inside this op."
        elif op.form == "loose" and kind != "call" and not op.name.startswith("sdy."):
            refusal = f"It has no kernel for {op.name} in this syntax. The program can still be drawn."
        has_tensors = any(isinstance(value, Constant) for value in attrs.values())
        self.has_missing = self.has_missing or any(map(is_missing, attrs.values()))
        is_single = len(op.results) == len(op.result_types) == 1 and not self._may_be_operands(op)
        is_single = is_single and op.result_types[0].text not in (BUFFER_VIEW, INFERRED.text)
        types = None if op.operand_types is None else [each.type for each in op.operand_types]
        result = op.result_types[0] if is_single else None
        meaning = _Meaning(name, attrs, opset, *nature_of(name), has_tensors, callees, refusal, types, result)
        unit.meanings[id(op.attrs)] = meaning
        return meaning

    def _regions(
        self,
        unit: _Unit,
        scope: Scope[Value],
        op: Op,
        callees: Sequence[str],
        problems: list[str],
        bound: Sequence[Value],
    ) -> tuple[tuple[Function, ...], str]:
        """Its own and then the functions that it calls, with why it cannot run if one of those is lacking."""
        self._limit_nesting(op, 1 if op.regions else 0)
        regions, refusal = [], ""
        for index, blocks in enumerate(op.regions):
            regions.append(self._body(unit, f"region {index}", blocks, scope, op, is_region=True, bound=bound))
        for symbol in callees:
            callee = self._callee(unit, op, symbol, problems)
            if isinstance(callee, str):
                refusal = refusal or callee
            else:
                regions.append(callee)
        return tuple(regions), refusal

    def _linked(self, op: Op, attrs: dict[str, Any]) -> tuple[dict[str, Any], tuple[Function, ...], str]:
        """A dispatch has its executable's function as a region. A global's load has its value, or its initializer."""
        path, type = attrs["symbol"], op.result_types[0].type if op.result_types else None
        found = self._links.initial(path[0], type) if op.name in LOADS else self._links.dispatched(path)
        if isinstance(found, Constant):
            return {**attrs, "value": found}, (), ""
        built = self._built(op, found, path[-1]) if isinstance(found, Definition) else found
        if isinstance(built, Function):
            return attrs, (built,), ""
        return attrs, (), built or f"The text does not hold the body of @{'::@'.join(path)}."

    def _stored(
        self, unit: _Unit, scope: Scope[Value], op: Op, inputs: Sequence[Value], is_region: bool
    ) -> tuple[tuple[Value, ...], str]:
        """A store into a dispatch's result gives the next value of that argument, under the same name."""
        name = unit.tied.get(op.operands[1], op.operands[1]) if len(inputs) > 1 else ""
        if name not in scope:
            return (), "irrun does not run a dispatch that stores its results inside a loop or a branch."
        stored = self._define(unit, scope, name, self.types[inputs[1].name], is_region)
        scope[op.operands[1]] = stored
        return (stored,), ""

    def _operands(self, unit: _Unit, scope: Scope[Value], op: Op) -> tuple[tuple[Value, ...], list[str], str]:
        """With what is wrong about them, and why the op cannot run on them."""
        problems, refusal = [], ""
        names, types = op.operands, op.operand_types
        if op.form == "loose" and (op.regions or unit.definition.op):  # The rest are names that it introduces.
            names = [name for name in names if scope[name] or scope[_twin(name)] or name in unit.undefined]
        if types is not None and len(types) != len(names):
            problems.append(f"It has {len(names)} operand(s), but types for {len(types)}.")
            types = None
        values = []
        for index, name in enumerate(names):
            value = scope[name] or scope[_twin(name)] or unit.undefined.get(name)
            type = types[index] if types else UNKNOWN
            if value is None and (unit.prefix or unit.reserves(name)):
                value, refusal = ABSENT, f"Nothing defines {name} before this use."
                problems += [refusal] * (len(unit.definition.blocks) == 1)
            elif value is None:
                value = unit.undefined[name] = self._define(unit, Scope(), name, type, False)
                problems += [f"Nothing defines {name}."] * (unit.definition.op is not None)
            elif type is not UNKNOWN and value.name not in self._guessed and not verify.same(value.type, type.type):
                problems.append(f"It takes {name} as {type.text}, but that is {self.types[value.name].text}.")
            values.append(value)
        return tuple(values), problems, refusal

    def _results(
        self,
        unit: _Unit,
        scope: Scope[Value],
        op: Op,
        inputs: Sequence[Value],
        regions: Sequence[Function],
        problems: list[str],
        is_region: bool,
    ) -> tuple[Value, ...]:
        names, types = op.results, [self._result_type(op, at, inputs, regions) for at in range(len(op.result_types))]
        is_guess = op.form in _GUESSES
        if self._may_be_operands(op):
            operands = [self.types[value.name] for value in inputs if value.name]
            types = [UNKNOWN if type in operands else type for type in types]
        if len(names) != len(types):
            if not is_guess and not names:  # Results need not be named.
                names = [f"%unnamed{op.start}.{index}" for index in range(len(types))]
            elif not is_guess:
                problems.append(f"It names {len(names)} result(s), but has types for {len(types)}.")
            types = [*types, *[UNKNOWN] * (len(names) - len(types))]
        for name in op.results:
            if name in scope or (is_region and scope[name]):
                problems.append(f"It defines {name} again.")
        pairs = zip(names, types, strict=False)
        return tuple([self._define(unit, scope, name, type, is_region) for name, type in pairs])

    def _result_type(self, op: Op, index: int, inputs: Sequence[Value], regions: Sequence[Function]) -> Spelled:
        """As it is written; but a buffer view has that of its tensor, and a tied result may leave it to its operand."""
        type = op.result_types[index]
        if type is INFERRED:
            tied = op.get("tied_operands", ())[index : index + 1]
            like = _among(inputs, [op.get("operands")[each] for each in tied if each >= 0])
            return self.types.get(like[0].name, UNKNOWN) if like else UNKNOWN
        if type.text == BUFFER_VIEW and op.name in ("hal.tensor.export", "util.call", "func.call"):
            held = regions[0].outputs[index : index + 1] if regions else inputs[:1]
            return Spelled(BUFFER_VIEW, held[0].type) if held and (regions or op.name == "hal.tensor.export") else type
        return type

    def _may_be_operands(self, op: Op) -> bool:
        """Whether the types that were taken for its results may be those of its operands, as in `memref.load`."""
        if op.form not in _GUESSES or op.regions or op.name.startswith(("arith.", "math.", "sdy.", "complex.")):
            return False
        return self.module.source.text.find("->", op.start, op.end) < 0

    def _define(self, unit: _Unit, scope: Scope[Value], name: str, type: Spelled, is_region: bool) -> Value:
        unique, is_reserved = unit.prefix + name, is_region and unit.reserves(name)
        if is_reserved or unique in self.types or unique in self._names.taken:
            unique = self._unique(unique, is_reserved)
        value = scope[name] = read_value(unique, type.type)
        self.types[unique] = type
        if type is UNKNOWN:
            self._guessed.add(unique)
        return value

    def _node_name(self, unit: _Unit, op: Op, outputs: Sequence[Value], is_region: bool, kind: str) -> str:
        """The op of `%3#0` and `%3#1` is `%3`, which a value in another region may be too."""
        if op.results and op.results[0].endswith("#0"):
            name = op.results[0].removesuffix("#0")
            return self._unique(unit.prefix + name, is_region and unit.reserves(name))
        return outputs[0].name if outputs else self._unique(unit.prefix + kind.rpartition(".")[2])

    def _callee(self, unit: _Unit, op: Op, symbol: str, problems: list[str]) -> Function | str:
        """The function, or why there is none to run."""
        definition = self.module.callee(unit.definition, symbol)
        if definition is None:
            if symbol not in self.module.declared and unit.definition.op and not op.name.endswith("custom_call"):
                problems.append(f"It calls @{symbol}, which the text does not have.")
            return f"The text does not hold the body of @{symbol}."
        return self._built(op, definition, symbol)

    def _built(self, op: Op, definition: Definition, symbol: str) -> Function | str:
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


def is_store(op: Op) -> bool:
    """Whether it writes a dispatch's result. Its node has an output, though it has none."""
    return op.name.endswith(".dispatch.tensor.store")


def _is_written(type: Spelled) -> bool:
    return ".dispatch.tensor<writeonly" in type.text or ".dispatch.tensor<readwrite" in type.text


def _among(inputs: Sequence[Value], operands: Any) -> list[Value]:
    return [inputs[each.index] for each in operands if isinstance(each, Operand) and each.index < len(inputs)]


def _twin(name: str) -> str:
    """`%0` and `%0#0` are the same value."""
    return name.removesuffix("#0") if "#" in name else f"{name}#0"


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
    if op.form == "generic" and clauses.is_covered(op.name) and not op.name.startswith(("arith.", "math.")):
        attrs = clauses.as_clauses(op, attrs, module.source.text)
    if op.name in _CONSTANTS and isinstance(number := op.get("value"), int | float) and op.result_types:
        attrs["value"] = _scalar(number, op.result_types[0])
    return op.name, attrs, None


def _origin(module: Module, origins: JaxOrigins, home: Definition, op: Op) -> Origin:
    return origins.completed(origin_of(module, op), op, home)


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
    return {**attrs, "value": Constant(TensorType(dtype, value.type.shape), decode, value.seed)}
