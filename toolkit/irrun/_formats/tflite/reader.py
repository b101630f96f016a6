"""Read a TFLite flatbuffer into programs, one for each signature."""

from __future__ import annotations

import itertools
import math
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..._graph.constant import Constant, Constants
from ..._graph.model import ABSENT, Function, Node, Origin, Region, Value, map_attribute
from ..._graph.program import Program
from ..._graph.types import Dim, OpaqueType, Quantization, TensorType, dtype_named
from ..._support.errors import IrrunError, summarize
from ..._support.limits import MAX_NESTING, MAX_OPS, MAX_RANK
from ..source import Document, Names
from .format import TfliteFormat
from .schema import OMITTED, PACKED_BITS, members, option_name, schema

_CALLS = ("CALL", "STABLEHLO_COMPOSITE")
_REARRANGING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS", "TRANSPOSE")
_TORCH_SCOPE = re.compile(r".*\.(_*[A-Za-z0-9]+)_(.+)")  # litert-torch's `torch.nn.modules.fold.Fold_fold`.

# The generated classes do not say which of their integers are members of which enumeration.
_ENUMERATIONS = {
    "algorithm": "RngAlgorithm",
    "combiner": "CombinerType",
    "compare_type": "StablehloComparisonType",
    "comparison_direction": "StablehloComparisonDirection",
    "composite_attributes_format": "CustomOptionsFormat",
    "fused_activation_function": "ActivationFunctionType",
    "kernel_type": "LSTMKernelType",
    "mode": "MirrorPadMode",
    "precision_config": "StablehloPrecisionConfig",
    "reduce_function": "ReduceWindowFunction",
    "type": "LSHProjectionType",
    "weights_format": "FullyConnectedOptionsWeightsFormat",
    **dict.fromkeys(("idx_out_type", "in_data_type", "out_data_type", "out_type", "output_type"), "TensorType"),
    **dict.fromkeys(("key_dtype", "quantized_bias_type", "value_dtype"), "TensorType"),
}
_SUBGRAPHS = re.compile(r"subgraph|\w+_subgraph_ind(ex|ices)|called_computations")
_FLEXIBLE_BYTES, _FLEXIBLE_ITEMS = 1 << 14, 500  # Larger options are payloads, of no use to someone reading.


def read_binary(data: bytes, path: Path | None) -> Document:
    """Read a model. Only the values of constants are left for later, so that damage is found at once."""
    root, failure = schema().Model, f"Cannot load {path or 'the TFLite model'}"
    try:
        flat, model = Flat(data), root.GetRootAs(data)
        subgraphs = Subgraphs(flat, model)
        functions = [subgraphs.function(index) for index in range(len(subgraphs.names))]
        signatures = {
            flat.text(signature.SignatureKey()): entry_of(functions, signature.SubgraphIndex(), "subgraph")
            for signature in flat.tables(model.SignatureDefsLength(), model.SignatureDefs)
        }
        primary = entry_of(functions, 0, "subgraph")
    except IrrunError as error:
        raise IrrunError(f"{failure}: {error}.") from error
    except (ValueError, TypeError, IndexError, OverflowError, struct.error) as error:
        raise IrrunError(f"{failure}: it is a TFLite model that is cut short or damaged ({error}).") from error

    # LiteRT runs the first subgraph unless it is asked for a signature.
    entries = sorted(filter(None, signatures), key=lambda key: signatures[key] is not primary)
    if not entries or signatures[entries[0]] is not primary:
        entries = list(dict.fromkeys((primary.name, *entries)))
    named = {function.name: function for function in functions} | signatures
    format = TfliteFormat(data, primary, subgraphs.constants, subgraphs.indices)

    def build(name: str) -> Program:
        entry = replace(named[name], name=name)
        used = (value.name for value in entry.captures)
        return Program(entry, Constants({each: subgraphs.constants[each] for each in used}), format)

    return Document(entries, list(filter(None, named)), build)


class Subgraphs:
    """Turns a model's subgraphs into `Function`s.

    `indices` has each value's number among the tensors of its subgraph, which is how LiteRT's messages name it.
    """

    def __init__(self, flat: Flat, model: Any) -> None:
        self.flat, self.value_names = flat, Names()
        self.constants: dict[str, Constant] = {}
        self.indices: dict[str, int] = {}
        self.buffers = [
            flat.span(buffer.DataAsNumpy(), buffer.Offset(), buffer.Size())
            for buffer in flat.tables(model.BuffersLength(), model.Buffers)
        ]
        self._ops = [self._op(code) for code in flat.tables(model.OperatorCodesLength(), model.OperatorCodes)]
        self._tables = list(flat.tables(model.SubgraphsLength(), model.Subgraphs))
        if sum(table.OperatorsLength() for table in self._tables) > MAX_OPS:
            raise ValueError(f"it claims more than the limit of {MAX_OPS:,} ops")
        names = Names()
        self.names = [names.fresh(flat.text(each.Name()) or f"subgraph{i}") for i, each in enumerate(self._tables)]
        self._functions: dict[int, Function] = {}
        self._heights: dict[Function, int] = {}

    def function(self, index: int, callers: tuple[int, ...] = ()) -> Function:
        table = entry_of(self._tables, index, "subgraph")
        if index in callers:
            raise IrrunError(f"the subgraph {self.names[index]} calls itself, and irrun does not read recursion")
        if index not in self._functions and len(callers) <= MAX_NESTING:
            function = self._functions[index] = self._read(table, (*callers, index))
            below = (self._heights[region] + 1 for node in function.nodes for region in node.regions)
            self._heights[function] = max(below, default=0)
        if len(callers) > MAX_NESTING or self._heights[self._functions[index]] > MAX_NESTING:
            raise IrrunError(f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
        return self._functions[index]

    def _op(self, code: Any) -> tuple[str, int]:
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())  # Old files have only the second.
        name = members("BuiltinOperator").get(number, f"BUILTIN_{number}")
        return (self.flat.text(code.CustomCode()) or name) if name == "CUSTOM" else name, code.Version()

    def _read(self, table: Any, stack: tuple[int, ...]) -> Function:
        flat, name = self.flat, self.names[stack[-1]]
        scope = _Scope(self, table)
        inputs = tuple(map(scope.define, flat.numbers(table.InputsAsNumpy())))
        prefix = f"{name}/" if stack[-1] else ""
        operators = flat.tables(table.OperatorsLength(), table.Operators)
        nodes = tuple(self._node(each, f"{prefix}#{number}", scope, stack) for number, each in enumerate(operators))
        outputs = tuple(map(scope.use, flat.numbers(table.OutputsAsNumpy())))
        return Function(name, inputs, nodes, outputs, _native=stack[-1])

    def _node(self, operator: Any, name: str, scope: _Scope, stack: tuple[int, ...]) -> Node:
        self.flat.charge(len(name))
        op, version = entry_of(self._ops, operator.OpcodeIndex(), "operator code")
        regions: list[Function] = []

        def region_for(index: int) -> Region:
            regions.append(self.function(index, stack))
            return Region(len(regions) - 1)

        attrs = read_options(self.flat, operator, region_for)
        operands, results = self.flat.numbers(operator.InputsAsNumpy()), self.flat.numbers(operator.OutputsAsNumpy())
        inputs = tuple(map(scope.use, operands))
        undefined = [index for index, value in zip(operands, inputs, strict=True) if value.name in scope.undefined]
        outputs = tuple(scope.define(index) for index in results if index != OMITTED)
        problems = [f"Tensor {index} has no data, and no earlier op writes it." for index in undefined]
        return Node(
            f"tflite.{op}",
            name,
            inputs,
            outputs,
            attrs,
            tuple(regions),
            role="wrapper" if op in _CALLS and regions else "op",
            origin=_origin(outputs[0].name) if outputs else Origin(),
            problems=(*problems, *_lost_elements(op, inputs, outputs)),
            opset=version,
            _native=operator,
        )


def _lost_elements(op: str, inputs: Sequence[Value], outputs: Sequence[Value]) -> Iterator[str]:
    """What is wrong with an op that only rearranges, if its types have different numbers of elements."""
    if op not in _REARRANGING:
        return
    types = [value.type for value in (*inputs[:1], *outputs[:1]) if isinstance(value.type, TensorType)]
    sizes = [[size for size in each.shape if isinstance(size, int)] for each in types]
    counts = [math.prod(each) for each, known in zip(sizes, types, strict=True) if len(each) == len(known.shape)]
    if len(set(counts)) == 2:
        yield f"It turns {counts[0]:,} elements into {counts[1]:,}: {types[0]} into {types[1]}."


class _Scope:
    """The value that each tensor of one subgraph holds so far."""

    def __init__(self, owner: Subgraphs, table: Any) -> None:
        self._owner, flat = owner, owner.flat
        # All are named before any region is read, so that it is the inner names that give way.
        self._tensors = [
            (tensor, owner.value_names.fresh(flat.text(tensor.Name()) or f"tensor{index}"), read_type(flat, tensor))
            for index, tensor in enumerate(flat.tables(table.TensorsLength(), table.Tensors))
        ]
        self._values = {OMITTED: ABSENT}
        self.undefined: set[str] = set()

    def define(self, index: int) -> Value:
        _, name, declared = entry_of(self._tensors, index, "tensor")
        if index in self._values:  # It is written again.
            self._owner.flat.charge(len(name))
            name = self._owner.value_names.fresh(name)
        value = self._values[index] = Value(name, declared)
        self._owner.indices[value.name] = index
        return value

    def use(self, index: int) -> Value:
        if index not in self._values:
            value, tensor = self.define(index), self._tensors[index][0]
            declared = value.type if isinstance(value.type, TensorType) else TensorType("object", ())
            number = tensor.Buffer()  # 0 stands for none.
            stored = entry_of(self._owner.buffers, number, "buffer") if number else np.empty(0, np.uint8)
            constant = read_constant(value.name, declared, tensor, stored) if declared is value.type else None
            if constant is None:
                self.undefined.add(value.name)
            self._owner.constants[value.name] = constant or unreadable(value.name, declared, "it has no data")
        return self._values[index]


def entry_of(entries: list[Any], index: int, kind: str) -> Any:
    if not 0 <= index < len(entries):
        raise ValueError(f"it refers to {kind} {index}, and has {len(entries)}")
    return entries[index]


def _origin(tensor_name: str) -> Origin:
    """Converters name a tensor by the scopes of the ops that were fused into its own, separated by `;`."""
    scopes = tensor_name.partition(";")[0][:1000].split("/")
    modules = [_TORCH_SCOPE.fullmatch(scope) for scope in scopes[1:]]
    if matched := [module for module in modules if module]:
        return Origin(".".join(module[2] for module in matched), matched[-1][1])
    return Origin(".".join(scopes[:-1]))  # TensorFlow's last scope is the op itself.


def read_options(flat: Flat, operator: Any, region_for: Callable[[int], Region]) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for options in (
        schema().BuiltinOptionsCreator(operator.BuiltinOptionsType(), operator.BuiltinOptions()),
        schema().BuiltinOptions2Creator(operator.BuiltinOptions2Type(), operator.BuiltinOptions2()),
    ):
        for field, value in vars(options).items() if options else ():
            if value is not None:
                name = option_name(field)
                attrs[name] = _attribute(flat, name, value, region_for)
    custom = flat.span(
        operator.CustomOptionsAsNumpy(), operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize()
    )
    return attrs | {"custom_options": _flexible(flat, custom)} if custom.size else attrs


def _attribute(flat: Flat, name: str, value: Any, region_for: Callable[[int], Region]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype == np.uint8:
            return _flexible(flat, value)
        value = flat.numbers(value)
    if isinstance(value, bytes):
        return flat.text(value)
    if _SUBGRAPHS.fullmatch(name):
        return map_attribute(value, region_for)
    # StableHLO's ops have a `padding` too, which lists amounts.
    enumeration = "Padding" if name == "padding" and isinstance(value, int) else _ENUMERATIONS.get(name)
    return map_attribute(value, lambda code: members(enumeration).get(code, code)) if enumeration else value


def _flexible(flat: Flat, stored: np.ndarray) -> Any:
    """By custom a FlexBuffers map, but an op may keep any bytes there."""
    from flatbuffers import flexbuffers

    if stored.size <= _FLEXIBLE_BYTES:
        items = itertools.count()
        try:
            root = flexbuffers.GetRoot(stored.tobytes())
            if root.IsMap:
                return _decoded(flat, root, items)
        except Exception:  # It verifies nothing, so bytes of another kind fail in any way at all.
            pass
        finally:
            flat.charge(stored.size + next(items))
    return f"<{stored.size:,} bytes>"


def _decoded(flat: Flat, reference: Any, items: Iterator[int]) -> Any:
    if next(items) > _FLEXIBLE_ITEMS:
        raise ValueError("too many items")
    if reference.IsMap:
        entries = reference.AsMap
        keys, values = entries.Keys, entries.Values
        return {
            _decoded(flat, keys[index], items): _decoded(flat, values[index], items) for index in range(len(values))
        }
    for kind in ("FixedTypedVector", "TypedVector", "Vector"):
        if getattr(reference, f"Is{kind}"):
            vector = getattr(reference, f"As{kind}")
            return tuple(_decoded(flat, vector[index], items) for index in range(len(vector)))
    value = reference.Value
    if isinstance(value, str | bytes):
        flat.charge(len(value))
    return f"<{len(value):,} bytes>" if isinstance(value, bytes) else value


def read_type(flat: Flat, tensor: Any) -> TensorType | OpaqueType:
    kind = members("TensorType").get(tensor.Type(), f"type {tensor.Type()}").lower()
    try:
        dtype = dtype_named("object" if kind == "string" else kind).name
    except TypeError:  # A resource, a variant, or a type of a later release.
        return OpaqueType(kind)
    shape, signature = flat.numbers(tensor.ShapeAsNumpy()), flat.numbers(tensor.ShapeSignatureAsNumpy())
    if len(shape) > MAX_RANK:
        raise ValueError(f"a tensor has rank {len(shape):,}, and the limit is {MAX_RANK}")
    declared = signature if len(signature) == len(shape) else shape
    sizes = [
        Dim(hint=size if size >= 0 else None) if min(size, each) < 0 else size
        for size, each in zip(shape, declared, strict=True)
    ]
    return TensorType(dtype, tuple(sizes), quantization=_quantization(flat, tensor.Quantization()))


def _quantization(flat: Flat, parameters: Any) -> Quantization | None:
    if parameters is None or not (scales := flat.numbers(parameters.ScaleAsNumpy())):
        return None
    zero_points = flat.numbers(parameters.ZeroPointAsNumpy()) or (0,)
    zero_points *= len(scales) if len(zero_points) == 1 else 1
    return Quantization("float32", scales, zero_points, parameters.QuantizedDimension() if len(scales) > 1 else None)


def read_constant(name: str, declared: TensorType, tensor: Any, stored: np.ndarray) -> Constant | None:
    """The value that a tensor has before any op runs, if it has one."""
    shape = tuple(size.hint or 0 if isinstance(size, Dim) else size for size in declared.shape)
    if tensor.Sparsity() is not None:
        return unreadable(name, declared, "it is stored sparsely, which irrun does not decode")
    if tensor.ExternalBuffer():
        return unreadable(name, declared, "it is stored outside the model's file")
    if stored.size or tensor.IsVariable() or 0 in declared.shape:
        return Constant(declared, partial(_decode, name, declared.dtype, shape, stored))
    return None


def unreadable(name: str, declared: TensorType, cause: str) -> Constant:
    def refuse() -> np.ndarray:
        raise IrrunError(f"Cannot read the tensor {name}: {cause}.")

    return Constant(declared, refuse)


def _decode(name: str, dtype: str, shape: tuple[int, ...], stored: np.ndarray) -> np.ndarray:
    count = math.prod(shape)
    try:
        if not stored.size:  # A variable starts as zeros.
            return np.broadcast_to(np.zeros((), dtype_named(dtype)), shape)
        if dtype == "object":
            return _strings(stored).reshape(shape)
        bits = PACKED_BITS.get(dtype, 8 * dtype_named(dtype).itemsize)
        size = -(-count * bits // 8)
        if stored.size < size:
            raise ValueError(f"its buffer has {stored.size:,} bytes of the {size:,} that it needs")
        if bits >= 8:
            return stored[:size].view(dtype_named(dtype)).reshape(shape)
        fields = (stored[:size, None] >> np.arange(0, 8, bits, dtype=np.uint8)) & (2**bits - 1)
        return fields.reshape(-1)[:count].view(dtype_named(dtype)).reshape(shape)
    except (ValueError, IndexError) as error:
        raise IrrunError(f"Cannot read the tensor {name}: {summarize(error)}") from error


def _strings(stored: np.ndarray) -> np.ndarray:
    """A count, where each string starts and where the last one ends, then the bytes."""
    count = int(stored[:4].view("<u4")[0])
    bounds = stored[4 : 4 * count + 8].view("<u4").tolist()
    if len(bounds) != count + 1 or bounds != sorted(bounds) or bounds[-1] > stored.size:
        raise ValueError("its strings lie outside its buffer")
    strings = [stored[start:end].tobytes().decode(errors="replace") for start, end in itertools.pairwise(bounds)]
    return np.array(strings, object)


class Flat:
    """Reads a flatbuffer's tables through LiteRT's schema, whose accessors verify nothing.

    Meters what is read. Offsets may lead to one table many times, so a small file can describe an endless model.
    """

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = 8 * len(data) + (1 << 16)

    def charge(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise ValueError("it describes far more than a file of its size can hold")

    def tables(self, count: int, table_at: Callable[[int], Any]) -> Iterator[Any]:
        if 4 * count > len(self.data):
            raise ValueError(f"a list of {count:,} entries does not fit in it")
        self.charge(32 * count)
        return map(table_at, range(count))

    def numbers(self, vector: Any) -> tuple[Any, ...]:
        """The numbers in a vector. An accessor gives 0 for one that is absent."""
        if not isinstance(vector, np.ndarray):
            return ()
        self.charge(vector.nbytes)
        return tuple(vector.tolist())

    def text(self, raw: bytes | None) -> str:
        if not raw:
            return ""
        self.charge(len(raw))
        if self.data.endswith(raw) and raw[-1]:  # A whole string has a NUL after it.
            raise ValueError("it ends within a name")
        return raw.decode(errors="replace")

    def span(self, inline: Any, offset: int, size: int) -> np.ndarray:
        """Bytes in a vector, or past the flatbuffer, where a model of over 2 GB keeps them. Never a copy."""
        if offset <= 1:  # The converter's placeholder is 1.
            return inline if isinstance(inline, np.ndarray) else np.empty(0, np.uint8)
        if offset + size > len(self.data):
            raise ValueError(f"it has {len(self.data):,} bytes, but a buffer ends at {offset + size:,}")
        return np.frombuffer(self.data, np.uint8, size, offset)
