"""Read a `.pt2` archive without running anything that is in it.

`torch.export.load` unpickles, evaluates strings, imports modules and loads shared libraries, all as the file says. So
it sees the file only with `trusted=True`, and only if the file needs that. Otherwise each member is read and checked
here, and torch's deserializer gets the checked objects, never the bytes.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import json
import math
import re
import types
import typing
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import torch
from torch._export.serde import schema, serialize
from torch._export.serde.union import _Union

from ..._graph import storage
from ..._graph.program import Program
from ..._graph.torch_tensors import Bridge, dtype_name
from ..._graph.types import dtype_named
from ..._guest.fx import PYTHON_OPS, resolve
from ..._support.errors import IrrunError, summarize
from ..archive import Archive, Damaged, Unsafe
from ..source import quote
from . import helper
from .export import from_exported
from .expressions import is_guard, is_size_expression
from .pt2_zip import TorchArchive, unpickle
from .tracing import quietly

_COMPILED = "data/aotinductor/"
_BEFORE_2_8 = "serialized_exported_program.json"

MAX_NESTING = 100
_MAX_TERMS = 2000

_PYTHON_TARGETS = {f"{target.__module__}.{target.__name__}" for target in PYTHON_OPS.values()}
_NAMESPACES = ("aten", "prims", "quantized_decomposed", "torchvision")
_HIGHER_ORDER = {
    *("cond", "while_loop", "map_impl", "scan", "associative_scan", "flex_attention", "invoke_subgraph"),
    *("wrap_with_set_grad_enabled", "wrap_with_autocast"),
}
_CONTAINERS = ("builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict")
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f]")
_MODULE = re.compile(r"[^,;()\[\]]*,[^,;()\[\]]*,[^,;()\[\]]*")


def read_pt2(path: Path, trusted: bool, entry: str | None = None) -> Program:
    """Read the program in a `.pt2` archive. `entry` chooses, if it holds several."""
    return helper.call(_read_file, path, trusted, entry)


def _read_file(path: Path, trusted: bool, entry: str | None) -> Program:
    try:
        with path.open("rb") as file, quietly():
            try:
                return _read(TorchArchive(file), trusted, entry)
            except Unsafe:
                if not trusted:
                    raise
            return _read_with_torch(file, entry)
    except Unsafe as error:
        raise IrrunError(
            f"Refusing to load {path}: {error}. If you trust the file's author, pass trusted=True, "
            "which lets the file run code on this machine."
        ) from None
    except (Damaged, IrrunError) as error:
        raise IrrunError(f"Cannot load {path}: {str(error).rstrip('.')}.") from error
    except Exception as error:
        raise IrrunError(f"Cannot load {path}: it is damaged, or torch cannot read it: {_cause(error)}") from error


def _read(archive: Archive, trusted: bool, entry: str | None) -> Program:
    names = [match[1] for name in archive.members if (match := re.fullmatch(r"models/(.+)\.json", name))]
    if not names and _BEFORE_2_8 not in archive.members:
        raise Damaged(_what_else(archive))
    compiled = [name for name in archive.members if name.startswith(_COMPILED)]
    if compiled and not trusted:
        raise Unsafe(f"member {quote(compiled[0])} belongs to a compiled AOTInductor library")
    if "byteorder" in archive.members and archive.read("byteorder").tobytes() != b"little":
        raise Damaged("it was written on a big-endian machine")

    if names:
        model = _choose(names, entry)
        graph, examples = f"models/{model}.json", f"data/sample_inputs/{model}.pt"
        weights, constants = _tensors(archive, "weights", model), _tensors(archive, "constants", model)
    else:
        graph, examples = _BEFORE_2_8, "serialized_example_inputs.pt"
        weights, constants = (_pickled(archive, f"serialized_{part}.pt") for part in ("state_dict", "constants"))
    inputs = _pickled(archive, examples) if examples in archive.members else None
    with _reading(graph):
        checked = _parse_json(schema.ExportedProgram, archive.read(graph).tobytes())
        # Given bytes, the deserializer would unpickle them.
        state = dict(weights or {}), dict(constants or {}), tuple(inputs) if inputs else None
        exported = serialize.ExportedProgramDeserializer().deserialize(checked, *state)
    return from_exported(exported, entry if entry and entry in names else "main")


def _read_with_torch(file: BinaryIO, entry: str | None) -> Program:
    from torch.export.pt2_archive._package import load_pt2

    file.seek(0)
    if entry in (None, "forward", "main"):
        return from_exported(torch.export.load(file))
    programs = load_pt2(file).exported_programs
    return from_exported(programs[_choose(list(programs), entry)], entry if entry and entry in programs else "main")


def _choose(names: list[str], entry: str | None) -> str:
    if entry in names:
        return entry
    if len(names) == 1 or ("model" in names and entry is None):
        return "model" if "model" in names else names[0]
    raise Damaged(f"it holds the programs {quote(names)}. Choose one with entry=")


def _what_else(archive: Archive) -> str:
    if any(name.startswith(_COMPILED) for name in archive.members):
        return "it holds a compiled AOTInductor model and no graph. Save the ExportedProgram with torch.export.save"
    if "constants.pkl" in archive.members:
        return "it is a TorchScript archive. Pass the nn.Module that it was made from"
    if "data.pkl" in archive.members:
        return "it is a torch.save checkpoint, which holds no graph. Load it into its nn.Module and pass that"
    if archive.members and all(name.endswith(".npy") for name in archive.members):
        return "it is an .npz file of arrays. Pass it as args, after the model"
    return "it is a zip archive with no exported program in it"


def _tensors(archive: Archive, part: str, model: str) -> Any:
    """The weights or the constants, by name."""
    folder = f"data/{part}"
    if f"{folder}/{model}.pt" in archive.members:  # Torch 2.8.
        return _pickled(archive, f"{folder}/{model}.pt")
    with _reading(index := f"{folder}/{model}_{part}_config.json"):
        payloads = _parse_json(schema.PayloadConfig, archive.read(index).tobytes()).config
    bridge, tensors = Bridge(), {}
    contents: dict[tuple[str, bool], Any] = {}  # Tied weights name the same member.
    for name, payload in payloads.items():
        member, meta = f"{folder}/{payload.path_name}", payload.tensor_meta
        with _reading(member):
            if meta is None or (part == "constants" and not payload.path_name.startswith("tensor_")):
                raise Unsafe("it is a pickled object")
            if (key := (member, payload.use_pickle)) not in contents:
                content = archive.read(member)
                contents[key] = unpickle(content.tobytes()) if payload.use_pickle else content
            tensor = contents[key] if payload.use_pickle else bridge.to_torch(_view(contents[key], meta))
            tensors[name] = torch.nn.Parameter(tensor, requires_grad=False) if payload.is_param else tensor
    return tensors


def _view(memory: Any, meta: Any) -> Any:
    shape = serialize.deserialize_size(meta.sizes)
    if not memory.size and 0 not in shape:
        raise Damaged("it holds no data, as when a model is exported with fake or meta weights")
    dtype = dtype_named(dtype_name(serialize.deserialize_scalar_type(meta.dtype)))
    return storage.view(memory, dtype, shape, serialize.deserialize_stride(meta.strides), meta.storage_offset.as_int)


def _pickled(archive: Archive, member: str) -> Any:
    with _reading(member):
        return unpickle(archive.read(member).tobytes())


@contextlib.contextmanager
def _reading(member: str) -> Iterator[None]:
    """Name the member in whatever goes wrong."""
    try:
        yield
    except (Unsafe, Damaged) as error:
        if quote(member) in str(error):
            raise
        raise type(error)(f"in member {quote(member)}, {error}") from error
    except Exception as error:
        raise Damaged(f"member {quote(member)} is damaged, or torch cannot read it: {_cause(error)}") from error


def _cause(error: BaseException) -> str:
    while isinstance(error, serialize.SerializeError) and error.__cause__:  # Its own message is a dump of the node.
        error = error.__cause__
    return summarize(error)[:300]


def _parse_json(kind: type, content: bytes) -> Any:
    """A JSON member as one of torch's schema classes, with every string checked.

    Torch pastes names into Python source, evaluates sizes, looks up call targets by attribute, and imports modules that
    a pytree spec names. So a string must be a plain identifier unless `_RULES` says otherwise, which also covers the
    fields that a later torch adds.
    """
    return _convert(kind, _loads(content), _identifier, 0)


def _loads(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise Damaged(f"it is nested more than {MAX_NESTING} levels deep") from None


def _convert(kind: Any, data: Any, rule: Callable[[str], Any], depth: int) -> Any:
    if depth > MAX_NESTING:
        raise Damaged(f"it is nested more than {MAX_NESTING} levels deep")
    if kind is str and isinstance(data, str):
        return rule(data)
    if kind in (int, bool) and isinstance(data, int):
        return data
    if kind is float and isinstance(data, int | float | str):  # Infinities are written as strings.
        return float(data)
    if isinstance(kind, enum.EnumType):
        return kind(data)
    container, items = typing.get_origin(kind), typing.get_args(kind)
    if container in (typing.Union, types.UnionType):
        return None if data is None else _convert(items[0], data, rule, depth)
    if container is list and isinstance(data, list):
        return [_convert(items[0], item, rule, depth + 1) for item in data]
    if container is dict and isinstance(data, dict):
        return {key: _convert(items[1], item, rule, depth + 1) for key, item in data.items()}
    if dataclasses.is_dataclass(kind) and isinstance(data, dict):
        return _record(kind, data, depth)
    raise Damaged(f"it has {quote(data)} in place of a value of type {getattr(kind, '__name__', kind)}")


def _record(kind: Any, data: Mapping[str, Any], depth: int) -> Any:
    if kind is schema.Device:
        return schema.Device("cpu")  # So that a file written on a GPU opens anywhere.
    fields = {
        name: _convert(hint, data[name], rule, depth + 1)
        for name, (hint, rule) in _fields(kind).items()
        if name in data
    }
    if "metadata" in fields:
        fields["metadata"] = _origin(fields["metadata"])
    if kind is schema.NamedArgument and fields["name"] == "assert_msg":
        fields["arg"] = _message(fields["arg"])
    for symbol in fields.get("range_constraints", ()):
        if re.fullmatch(r"[a-z]+\W*[\d_]{7,}\s*", symbol):  # Torch counts up to a symbol's number, one by one.
            raise Damaged(f"{quote(symbol)} is not the name of a size")
    return kind.create(**fields) if issubclass(kind, _Union) else kind(**fields)


@cache
def _fields(kind: type) -> Mapping[str, tuple[Any, Callable[[str], Any]]]:
    hints = typing.get_type_hints(kind, vars(schema))
    return {field.name: (hints[field.name], _RULES.get(field.name, _identifier)) for field in dataclasses.fields(kind)}


def _origin(metadata: Mapping[str, str]) -> dict[str, str]:
    """The two entries that irrun shows. Torch resolves names in the others, and fails on a comma in a module's name."""
    modules = [item for item in metadata.get("nn_module_stack", "").split(";") if _MODULE.fullmatch(item)]
    # Compilers quote both in comments of the code that they generate, and a carriage return would end one.
    frames = _CONTROL.sub(" ", metadata.get("stack_trace", ""))
    return {"stack_trace": frames, "nn_module_stack": _CONTROL.sub(" ", ";".join(modules)).replace("\n", " ")}


def _message(argument: Any) -> Any:
    """Inductor pastes an assertion's message between the quotes of a C++ string, as it is."""
    if argument.type != "as_string":
        raise Damaged(f"it has an {argument.type} in place of an assertion's message")
    return schema.Argument.create(as_string=re.sub(r"[\\\x00-\x1f]", " ", argument.value).replace('"', "'"))


def _identifier(text: str) -> str:
    # Python would read a name that is not in this form as another.
    if text and not (text.isidentifier() and unicodedata.is_normalized("NFKC", text)):
        raise Unsafe(f"the name {quote(text)} is not a plain identifier, and would become part of generated code")
    return text


def _size(text: str) -> str:
    if not is_size_expression(text):
        raise Unsafe(f"the size {quote(text)} is more than plain arithmetic, and would be evaluated as Python")
    _terms(ast.parse(text, mode="eval").body)
    return text


def _terms(node: ast.expr) -> int:
    """How many the size has once torch has multiplied it out. A line of brackets can make billions."""
    match node:
        case ast.UnaryOp(_, operand):
            return _terms(operand)
        case ast.Call(ast.Name("Pow"), [base, exponent]):
            terms, _ = _terms(base), _terms(exponent)
            power = math.prod(max(int(each), 1) for each in re.findall(r"\b\d+", ast.unparse(exponent)))
            count = math.comb(terms + min(power, _MAX_TERMS) - 1, terms - 1)
        case ast.Call(ast.Name(name), operands):
            inner = list(map(_terms, operands))
            count = sum(inner) if name == "Add" else math.prod(inner) if name == "Mul" else 1
        case _:
            count = 1
    if count > _MAX_TERMS:
        raise Unsafe(f"the size {quote(ast.unparse(node))} is more than plain arithmetic: it has too many terms")
    return count


def _guard(text: str) -> str:
    if not is_guard(text):
        raise Unsafe(f"the guard {quote(text)} is more than arithmetic on sizes, and is meant to be run as Python")
    return text


@cache
def checked_target(text: str) -> str:
    if text in _PYTHON_TARGETS:
        return text
    match = re.fullmatch(r"torch\.ops\.((\w+)\.(\w+)(\.\w+)?)", text, re.ASCII)
    if match and match[2] == "higher_order" and match[3] in _HIGHER_ORDER and not match[4]:
        return text
    if match and match[2] in _NAMESPACES and match[4]:
        try:
            op = resolve(match[1])
        except LookupError:
            raise Damaged(f"torch {torch.__version__} has no op {match[1]}; import the library that has it") from None
        # Outside the dispatcher are TorchScript's built-ins, such as `aten.save`.
        if torch._C._dispatch_has_kernel(op.name()) and all(a.name != "filename" for a in op._schema.arguments):
            return text
    raise Unsafe(f"it calls {quote(text)}, which is not one of torch's tensor ops")


def _structure(text: str) -> str:
    """The pytree spec with a tuple for each class of the user's, which then need not be imported."""

    def plain(spec: Mapping[str, Any], depth: int) -> dict[str, Any]:
        if depth > MAX_NESTING:
            raise Damaged(f"it is nested more than {MAX_NESTING} levels deep")
        kind, context = spec["type"], spec["context"]
        if isinstance(context, dict) and context.get("default_factory_module", "builtins") != "builtins":
            raise Unsafe(f"its structure of arguments or results would import {quote(context)}")
        if kind in _CONTAINERS:
            context = json.dumps(json.loads(context, object_hook=refuse))
        elif kind is not None:
            kind, context = "builtins.tuple", "null"
        children = [plain(child, depth + 1) for child in spec["children_spec"]]
        return {"type": kind, "context": context, "children_spec": children}

    def refuse(record: Mapping[str, Any]) -> None:
        raise Unsafe(f"its structure of arguments or results would import {quote(record.get('fqn', record))}")

    protocol, spec = _loads(text)
    return json.dumps([protocol, plain(spec, 0)])


_TEXT = (
    *("as_string", "as_strings", "metadata", "torch_version", "fqn", "class_fqn", "field_names", "path_name"),
    *("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name"),
)
_RULES: Mapping[str, Callable[[str], str]] = {
    **dict.fromkeys(_TEXT, str),
    "expr_str": _size,
    "guards_code": _guard,
    "target": checked_target,
    "as_operator": checked_target,
    "in_spec": _structure,
    "out_spec": _structure,
}
